"""Fetching public data: resumable, verified where the publisher gives checksums, and unpacked whole or not at all."""

import hashlib
import os
import shutil
import tarfile
import time
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from ostinato import files
from ostinato.console import console
from ostinato.datamodules.parallel import Advance, cores, for_each
from ostinato.datamodules.publishers import Remote
from ostinato.errors import InputError
from ostinato.locks import exclusive
from ostinato.progress import Progress

ARCHIVE_SUFFIXES = (".tar.gz", ".tar", ".zip")
CHUNK_BYTES = 1 << 16
TIMEOUT_SECONDS = 60
RETRY_SECONDS = (1, 5, 20)
# The delay after a 429 response that has no valid Retry-After header.
RATE_LIMIT_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 3600


def fetch(remote: Remote, out: Path, mirror: str | None = None) -> None:
    """Download a file into `out`, unless it is there. An archive is unpacked into a folder of the same name."""
    name = remote.url.rpartition("/")[2]
    suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if name.endswith(suffix)), "")
    target, partial = out / name.removesuffix(suffix), out / f"{name}.part"
    url = f"{mirror.rstrip('/')}/{name}" if mirror else remote.url
    with exclusive(out / f".{name}.lock", f"Another `ostinato download` is fetching {target}. Wait for it to end."):
        if target.exists():
            console.print(f"{target} is already there. To fetch it again, delete it.")
            return
        _transfer(url, partial, copies=2 if suffix else 1)
        if remote.checksum:
            _verify(url, partial, remote.checksum)
        if suffix:
            _unpack(url, partial, target, zipped=suffix == ".zip")
        else:
            partial.replace(target)
        _version_path(partial).unlink(missing_ok=True)
    console.print(f"{target}: done, {'checksum verified' if remote.checksum else 'with no published checksum'}.")


def _transfer(url: str, partial: Path, copies: int) -> None:
    """Download into `partial`, giving up after several attempts in a row that make no progress.

    The disk needs room for `copies` times the file's size.
    """
    failures = furthest = 0
    while True:
        try:
            return _attempt(url, partial, copies)
        except requests.RequestException as error:
            if _size(partial) > furthest:
                failures, furthest = 0, _size(partial)
            if not _is_transient(error) or failures == len(RETRY_SECONDS):
                raise InputError(
                    f"{url} can't be fetched ({error}). Check the connection or give --mirror, then repeat the "
                    "command: it goes on from where it stopped."
                ) from None
            delay_seconds = max(RETRY_SECONDS[failures], _get_requested_delay(error.response))
            if delay_seconds > max(RETRY_SECONDS):
                console.print(f"{url}: the server is busy. Retrying in {delay_seconds:.0f} s.")
            time.sleep(delay_seconds)
            failures += 1


def _is_transient(error: requests.RequestException) -> bool:
    """Whether a retry may succeed. requests raises a ValueError for a malformed URL."""
    if error.response is None:
        return not isinstance(error, ValueError)
    status = error.response.status_code
    return status >= 500 or status in (requests.codes.request_timeout, requests.codes.too_many_requests)


def _get_requested_delay(response: requests.Response | None) -> float:
    """Return the seconds that the server asks the client to wait before a retry."""
    if response is None:
        return 0
    with suppress(KeyError, InvalidHeader):
        return min(Retry().parse_retry_after(response.headers["Retry-After"]), MAX_RETRY_AFTER_SECONDS)
    return RATE_LIMIT_SECONDS if response.status_code == requests.codes.too_many_requests else 0


def _attempt(url: str, partial: Path, copies: int) -> None:
    """One request for the bytes that `partial` still lacks."""
    offset, version = _size(partial), _version_path(partial)
    headers = {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
        if _size(version):
            # The server then sends the whole file if it has changed since the part was fetched.
            headers["If-Range"] = version.read_text()
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if offset and response.status_code == requests.codes.range_not_satisfiable:
            # Either the part is already the whole file, or the server's file is now shorter than the part.
            if response.headers.get("Content-Range", f"/{offset}").endswith(f"/{offset}"):
                return
            partial.unlink()
            return _attempt(url, partial, copies)
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise InputError(f"{url} gave a web page instead of the file. Check for a proxy's login, or give --mirror.")
        if response.status_code != requests.codes.partial_content:
            offset = 0
            partial.write_bytes(b"")
            # If-Range takes a strong ETag or a date, and no weak ETag (W/...).
            etag = response.headers.get("ETag")
            is_strong = etag is not None and not etag.startswith("W/")
            version.write_text(response.headers.get("ETag" if is_strong else "Last-Modified", ""))
        total = offset + int(response.headers.get("Content-Length", 0))
        if (needed := copies * total - offset) > (free := shutil.disk_usage(partial.parent).free):
            raise InputError(
                f"{url} needs {needed / 1e9:.1f} GB to fetch and unpack, and {partial.parent} has {free / 1e9:.1f} GB "
                "free. Free some space, or choose another --out."
            )
        with partial.open("ab") as file, Progress(f"Downloading {partial.stem}", total - offset) as progress:
            for chunk in response.iter_content(CHUNK_BYTES):
                progress.advance(file.write(chunk))
            file.flush()
            os.fsync(file.fileno())
        if partial.stat().st_size < total:
            raise requests.ConnectionError("the transfer was cut short")


def _verify(url: str, partial: Path, checksum: str) -> None:
    algorithm, _, expected = checksum.partition(":")
    console.print(f"Checking {partial.stem}")
    with partial.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
    if found != expected:
        partial.unlink()
        raise InputError(
            f"{url} arrived with the {algorithm} checksum {found} instead of the publisher's {expected}, and was "
            "discarded. Repeat the command, or give another --mirror."
        )


def _unpack(url: str, archive: Path, target: Path, zipped: bool) -> None:
    """Unpack the archive as the folder `target`, and delete it. A single top-level folder becomes `target` itself.

    What an interruption leaves in the staging folder stays there for the next attempt.
    """
    console.print(f"Unpacking {archive.stem}")
    staged = target.with_name(f"{files.STAGING_PREFIX}{target.name}")
    staged.mkdir(exist_ok=True)
    try:
        (_extract_zip if zipped else _extract_tar)(archive, staged)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, OSError) as error:
        # bzip2 and gzip report damaged data as an OSError with no number. One with a number comes from the disk.
        if isinstance(error, OSError) and error.errno:
            raise
        files.remove(staged)
        archive.unlink()
        raise InputError(f"{url} can't be unpacked ({error}), and was discarded. Repeat the command.") from None
    top_level = list(staged.glob("[!.]*"))
    is_wrapped = len(top_level) == 1 and top_level[0].is_dir()
    (top_level[0] if is_wrapped else staged).rename(target)
    files.remove(staged)
    archive.unlink()


def _extract_zip(archive: Path, folder: Path) -> None:
    """Extract on every core, since FMA's bzip2 is slow. Files that an earlier attempt finished are skipped."""
    with zipfile.ZipFile(archive) as zipped:

        def extract(member: zipfile.ZipInfo, advance: Advance) -> None:
            path = _member_path(folder, member.filename)
            if path.is_file() and _size(path) == member.file_size and _crc32(path) == member.CRC:
                return advance(member.file_size)
            with zipped.open(member) as content, path.open("wb") as file:
                while chunk := content.read(CHUNK_BYTES):
                    advance(file.write(chunk))

        members = [member for member in zipped.infolist() if not member.is_dir()]
        for_each(extract, members, cores(), f"Unpacking {archive.stem}", sum(member.file_size for member in members))


def _extract_tar(archive: Path, folder: Path) -> None:
    """Extract regular files and no links. tarfile's own safety filter is missing before Python 3.11.4."""
    with (
        Progress(f"Unpacking {archive.stem}", archive.stat().st_size) as progress,
        archive.open("rb") as stream,
        tarfile.open(fileobj=stream) as members,
    ):
        for member in members:
            if member.isfile() and (content := members.extractfile(member)):
                with _member_path(folder, member.name).open("wb") as file:
                    shutil.copyfileobj(content, file)
            progress.advance(stream.tell() - progress.done)


def _member_path(folder: Path, member: str) -> Path:
    """The path for an archive's member, with its parent made. It must lie inside `folder`."""
    name = PurePosixPath(member)
    if name.is_absolute() or ".." in name.parts:
        raise ValueError(f"{member!r} points outside the folder")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _version_path(partial: Path) -> Path:
    """The file that holds the server's ETag or date for a partial download."""
    return partial.with_name(f".{partial.stem}.version")
