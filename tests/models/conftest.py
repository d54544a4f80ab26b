import hashlib
import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import huggingface_hub
import numpy as np
import pytest
import soundfile


@pytest.fixture
def noises(tmp_path):
    """Writes one file of noise per duration in seconds."""

    def write(*durations, rate=16_000):
        paths = [tmp_path / f"noise{index}-{seconds}.wav" for index, seconds in enumerate(durations)]
        for index, (path, seconds) in enumerate(zip(paths, durations, strict=True)):
            samples = np.random.default_rng(index).normal(0.02, 0.1, round(seconds * rate))
            soundfile.write(path, samples, rate, subtype="FLOAT")
        return paths

    return write


@pytest.fixture
def trap(tmp_path):
    """An object whose pickle makes a file when it is loaded, and that file."""
    witness = tmp_path / "code ran"

    class Trap:
        def __reduce__(self):
            return open, (str(witness), "w")

    return Trap(), witness


class HubHandler(BaseHTTPRequestHandler):
    """The Hub's answers about a repository, its tree and its files, from the folder `server.root`."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        for part, (status, message) in self.server.refusals.items():
            if part in path:
                self.server.refused.append(path)
                return self.answer(status, b"", {"X-Error-Message": message})
        if not (repository := self.server.root / owner / name).is_dir():
            return self.answer(401, b"", {"X-Error-Code": "RepoNotFound"})
        files = {str(file.relative_to(repository)): file.read_bytes() for file in repository.rglob("*.*")}
        hashes = {name: hashlib.sha1(content).hexdigest() for name, content in sorted(files.items())}
        commit = hashlib.sha1(json.dumps(hashes).encode()).hexdigest()
        if rest in ([], ["revision", "main"], ["revision", commit]):
            return self.answer(200, json.dumps({"id": f"{owner}/{name}", "sha": commit}).encode())
        if rest[1] not in ("main", commit):
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if rest[0] == "tree":
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": hashes[name]} for name in files]
            return self.answer(200, json.dumps(tree).encode())
        if (file := "/".join(rest[2:])) not in files:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            self.server.downloads.append(Path(file))
        self.answer(200, files[file], {"X-Repo-Commit": commit, "ETag": f'"{hashes[file]}"'})

    do_HEAD = do_GET

    def answer(self, status, content, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)


@pytest.fixture
def hub(serve, tmp_path, monkeypatch):
    """A stand-in for the Hub, for the real client. `refusals` maps a part of a URL to a status and a message."""
    server = serve(HubHandler)
    server.root, server.downloads, server.refusals, server.refused = tmp_path / "hub", [], {}, []
    constants = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        # The client reads these from the environment, and a very large one overflows on a new connection.
        "HF_HUB_ETAG_TIMEOUT": huggingface_hub.constants.DEFAULT_ETAG_TIMEOUT,
        "HF_HUB_DOWNLOAD_TIMEOUT": huggingface_hub.constants.DEFAULT_DOWNLOAD_TIMEOUT,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in constants.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    # The client waits between its retries.
    monkeypatch.setattr(huggingface_hub.utils._http, "time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.chdir(tmp_path)
    # Its connections are shared, and read the proxy settings when they are made.
    huggingface_hub.close_session()
    yield server
    huggingface_hub.close_session()
