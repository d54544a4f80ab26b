"""Every request goes to a server that these tests start on loopback."""

import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from ostinato.datamodules import downloads, parallel
from ostinato.datamodules.publishers import RELEASES
from ostinato.locks import exclusive
from ostinato.probes.brain import fsaverage
from ostinato.progress import Progress

LARGE = bytes(range(256)) * 2_000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        if name not in server.files:
            return self.send_error(404)
        if server.refusals:
            status, retry_after = server.refusals.pop(0)
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            return self.end_headers()
        content = server.files[name]
        tag = f'"{hashlib.md5(content).hexdigest()}"'
        ranged = server.ranges and "Range" in self.headers and self.headers.get("If-Range", tag) == tag
        start = int(self.headers["Range"][6:-1]) if ranged else 0
        server.starts.append(start)
        self.send_response(416 if start >= len(content) else 206 if ranged else 200)
        self.send_header("Content-Length", str(len(content[start:])))
        self.send_header("Content-Type", "text/html" if content.startswith(b"<html>") else "application/octet-stream")
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(content[start : server.drops.pop(0) if server.drops else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "RETRY_SECONDS", (0,))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.drops, server.ranges = {}, [], [], True
        server.refusals = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(cli, server):
    return lambda *arguments: cli("download", *arguments, "--mirror", f"http://127.0.0.1:{server.server_port}")


@pytest.fixture
def publish(server, monkeypatch):
    """Serves content as a subset, under its real name, and makes its checksum the published one."""

    def serve(name, subset, content):
        remote = RELEASES[name].subsets[subset]
        server.files[remote.url.rpartition("/")[2]] = content
        if remote.checksum:
            algorithm = remote.checksum.partition(":")[0]
            checksum = f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
            monkeypatch.setitem(RELEASES[name].subsets, subset, remote._replace(checksum=checksum))

    return serve


def tarred(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def next_step(printed):
    return printed.splitlines()[-1].removeprefix("Next: ostinato ").split()


def test_librispeech_from_download_to_shards(publish, download, server, sound, cli):
    for speaker, part in enumerate(RELEASES["librispeech"].default):
        members = {f"LibriSpeech/{part}/{speaker}/1/{speaker}-1-0000.flac": sound(f"{part}.flac").read_bytes()}
        publish("librispeech", part, tarred(members | {"LibriSpeech/LICENSE.TXT": b"CC"}, "w:gz"))
    printed = download("librispeech")
    assert printed.count("checksum verified") == 3
    assert "3 clips" in cli(*next_step(printed))
    assert download("librispeech").count("already there") == len(server.starts) == 3


def test_fma_from_download_to_shards(publish, download, sound, cli):
    table = ",set,track,track\n,subset,genre_top,license\ntrack_id,,,\n2,small,Pop,CC\n"
    publish("fma", "metadata", zipped("fma_metadata/tracks.csv", table))
    publish("fma", "small", zipped("fma_small/000/000002.mp3", sound("a.mp3").read_bytes()))
    assert ": 1 clip," in cli(*next_step(download("fma", "--subset", "small")))
    assert sorted(path.name for path in Path("data/fma").glob("[!.]*")) == ["fma_metadata", "fma_small"]


@pytest.fixture
def tracks(publish):
    """Publishes FMA's metadata as a zip of four files, and returns what they hold."""
    contents = {f"fma_metadata/{number}.csv": LARGE[number:100_000] for number in range(4)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    publish("fma", "metadata", buffer.getvalue())
    return contents


def test_unpacking_a_zip_goes_on_from_where_it_stopped(tracks, download, monkeypatch):
    opened, real_open = [], zipfile.ZipFile.open

    def open_until_the_disk_is_full(archive, member, *arguments, **keywords):
        opened.append(member.filename)
        if full and member.filename.endswith("3.csv"):
            raise OSError(28, "No space left on device")
        return real_open(archive, member, *arguments, **keywords)

    monkeypatch.setattr(zipfile.ZipFile, "open", open_until_the_disk_is_full)
    monkeypatch.setattr(downloads, "cores", lambda: 1)
    full = True
    with pytest.raises(SystemExit, match="No space left"):
        download("fma", "--subset", "metadata")
    assert not Path("data/fma/fma_metadata").exists()
    # A power cut can leave a file with the right size and the wrong content.
    (damaged,) = Path("data/fma").rglob("1.csv")
    damaged.write_bytes(bytes(damaged.stat().st_size))
    full = False
    opened.clear()
    download("fma", "--subset", "metadata")
    assert opened == ["fma_metadata/1.csv", "fma_metadata/3.csv"]
    assert {name: Path("data/fma", name).read_bytes() for name in tracks} == tracks
    assert not list(Path("data/fma").glob(".partial*"))


def test_unpacking_a_zip_shows_its_progress_and_uses_several_cores(tracks, download, monkeypatch):
    bars, together, real_open = [], threading.Barrier(2, timeout=10), zipfile.ZipFile.open

    def open_in_pairs(*arguments, **keywords):
        together.wait()
        return real_open(*arguments, **keywords)

    monkeypatch.setattr(zipfile.ZipFile, "open", open_in_pairs)
    monkeypatch.setattr(downloads, "cores", lambda: 2)
    monkeypatch.setattr(parallel, "Progress", lambda *given: bars.append(Progress(*given)) or bars[0])
    download("fma", "--subset", "metadata")
    assert bars[0].done == bars[0].total == sum(map(len, tracks.values()))


@pytest.mark.parametrize(
    "content", [zipped("a", LARGE).replace(b"BZh", b"???"), zipped("../a", "")], ids=["damaged", "outside"]
)
def test_a_bad_zip_leaves_nothing(publish, download, content):
    publish("fma", "metadata", content)
    with pytest.raises(SystemExit, match="can't be unpacked"):
        download("fma", "--subset", "metadata")
    assert not [*Path("data/fma").glob("[!.]*"), *Path("data/fma").glob(".partial*")]


def test_the_fmri_release_lands_where_the_message_says(publish, download):
    publish("fmri", "data", tarred({"./._data": b"", "data/neural/a.npy": b"a", "data/stimuli/b.wav": b"b"}))
    assert "brain.data=data/fmri " in download("fmri")
    assert Path("data/fmri/data/neural/a.npy").read_bytes() == b"a"
    publish("fmri", "surface", tarred({fsaverage.MAPPING_FILE: b"m"}))
    download("fmri", "--subset", "surface")
    assert fsaverage.find_mapping("data/fmri").read_bytes() == b"m"


@pytest.fixture
def labels(publish, download):
    publish("audioset", "ontology", LARGE)
    return lambda: download("audioset", "--subset", "ontology") and Path("data/audioset/ontology.json").read_bytes()


def test_dropped_connections_are_resumed(labels, server):
    server.drops = [140_000, 280_000, 420_000]
    assert labels() == LARGE
    assert server.starts == sorted(set(server.starts))
    assert len(server.starts) == 4


@pytest.fixture
def delays(monkeypatch):
    """The seconds that each retry would have waited."""
    recorded = []
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=recorded.append))
    return recorded


@pytest.mark.parametrize(
    ("status", "retry_after", "expected_delay"),
    [
        (429, "7", 7),
        (429, None, 60),
        (429, "soon", 60),
        (429, "Fri, 01 Jan 2100 00:00:00 GMT", 3600),
        (503, "9", 9),
        (408, None, 0),
    ],
)
def test_a_busy_server_is_retried_after_its_delay(labels, server, delays, status, retry_after, expected_delay):
    server.refusals = [(status, retry_after)]
    assert labels() == LARGE
    assert delays == [expected_delay]


def test_a_server_that_stays_busy_ends_the_download(labels, server, delays):
    server.refusals = [(429, "1")] * 2
    with pytest.raises(SystemExit, match=r"429.*repeat the command"):
        labels()
    assert delays == [1]


@pytest.mark.parametrize("change", ["nothing", "the file", "no ranges", "all fetched"])
def test_repeating_the_command_resumes(labels, publish, server, change):
    server.drops = [140_000, 0]
    with pytest.raises(SystemExit, match="goes on from where it stopped"):
        labels()
    assert not Path("data/audioset/ontology.json").exists()
    expected = LARGE[::-1] if change == "the file" else LARGE
    publish("audioset", "ontology", expected)
    server.ranges = change != "no ranges"
    if change == "all fetched":
        Path("data/audioset/ontology.json.part").write_bytes(LARGE)
    assert labels() == expected
    assert (server.starts[-1] > 0) == (change in ("nothing", "all fetched"))


def test_a_wrong_checksum_is_discarded(download, server):
    server.files["fma_metadata.zip"] = zipped("fma_metadata/tracks.csv", "")
    with pytest.raises(SystemExit, match="instead of the publisher's f0df49ff"):
        download("fma")
    assert not list(Path("data/fma").glob("[!.]*"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "404"),
        (b"<html>Log in</html>", "web page"),
        (tarred({"data/a": LARGE})[:9_000], "can't be unpacked"),
        (tarred({"data/a": b"", "../outside": b""}), "points outside"),
    ],
    ids=["missing", "page", "truncated", "outside"],
)
def test_a_bad_answer_leaves_nothing(publish, download, content, message):
    if content:
        publish("fmri", "data", content)
    with pytest.raises(SystemExit, match=message):
        download("fmri")
    assert not list(Path("data/fmri").glob("[!.]*"))


def test_too_little_disk_is_refused_before_fetching(labels, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(SystemExit, match="Free some space"):
        labels()


def test_two_downloads_cannot_write_one_file(labels):
    held = exclusive(Path("data/audioset/.ontology.json.lock"), "")
    with held, ThreadPoolExecutor(1) as pool, pytest.raises(SystemExit, match="Another"):
        pool.submit(labels).result()


@pytest.mark.parametrize("arguments", [["libri-speech"], ["fma", "--subset", "smal"]])
def test_unknown_names(download, server, arguments):
    with pytest.raises(SystemExit, match="Did you mean"):
        download(*arguments)
    assert not server.starts
