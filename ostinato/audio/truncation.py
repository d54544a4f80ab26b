"""Detecting truncated files in the formats for which FFmpeg ignores the stated size, and decodes what is there."""

import io
from typing import BinaryIO

from ostinato.audio import ogg_pages

# Some programs count the header twice in the stated size.
SLACK_BYTES = 256
# A program that writes to a pipe states about 2 or 4 GiB, since it can't know the size.
PLACEHOLDER_SIZES = (range(0x7FFF_0000, 0x8001_0000), range(0xFFFF_0000, 0x1_0001_0000))
# Audio that ends further than this from the end of the file is whole, and only the tags after it were cut.
MAX_PARTIAL_PACKET_BYTES = 4096
HEADER_BYTES = 1 << 16


def describe_truncation(file: BinaryIO, last_packet_end: int) -> str | None:
    """Return the evidence that a WAV, AVI, W64, CAF or Ogg file was truncated, or None."""
    file_bytes = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(HEADER_BYTES)
    if header.startswith(ogg_pages.PAGE_START):
        return "it ends within an Ogg page" if ogg_pages.is_last_page_truncated(file) else None
    stated_bytes = _read_stated_bytes(header)
    is_audio_at_end = header[8:12] == b"AVI " or file_bytes - last_packet_end <= MAX_PARTIAL_PACKET_BYTES
    if is_audio_at_end and stated_bytes > file_bytes + SLACK_BYTES:
        return f"{file_bytes:,} of {stated_bytes:,} bytes"
    return None


def _read_stated_bytes(header: bytes) -> int:
    """Return the file size that `header` states, or 0 or less if it states none."""
    if header.startswith(b"RIFF"):
        size = 8 + int.from_bytes(header[4:8], "little")
        return 0 if any(size in sizes for sizes in PLACEHOLDER_SIZES) else size
    if header.startswith(b"riff"):
        return int.from_bytes(header[16:24], "little", signed=True)
    if header.startswith(b"caff") and (chunk := header.find(b"data")) >= 0:
        return chunk + 12 + int.from_bytes(header[chunk + 4 : chunk + 12], "big", signed=True)
    return 0
