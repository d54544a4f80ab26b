"""Checking an Ogg file's pages.

FFmpeg drops a damaged page without an error. Timestamps show the gap, except at the file's two ends: there FFmpeg
derives them from the pages that are left.
"""

import io
import zlib
from typing import BinaryIO

PAGE_START = b"OggS"
HEADER_BYTES = 27
FLAGS, CHECKSUM = 5, slice(22, 26)
STARTS_A_STREAM = 2
MAX_PAGE_BYTES = HEADER_BYTES + 255 * 256
SEARCH_BYTES = 1 << 20
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def are_intact(file: BinaryIO) -> bool:
    """Whether no page is damaged. The last may be cut short, and tags may stand before and after a stream."""
    while True:
        position = file.tell()
        header = file.read(HEADER_BYTES)
        if not header.startswith(PAGE_START):
            ahead = header + file.read(SEARCH_BYTES)
            found = ahead.find(PAGE_START)
            if found < 0 or found + FLAGS >= len(ahead):
                return True
            if not ahead[found + FLAGS] & STARTS_A_STREAM:
                return False
            file.seek(position + found)
            continue
        segment_sizes = file.read(header[-1])
        body = file.read(sum(segment_sizes))
        if len(header) < HEADER_BYTES or len(segment_sizes) < header[-1] or len(body) < sum(segment_sizes):
            return PAGE_START not in body
        blanked = header[: CHECKSUM.start] + bytes(4) + header[CHECKSUM.stop :]
        if checksum(blanked + segment_sizes + body) != header[CHECKSUM]:
            return False


def is_last_page_truncated(file: BinaryIO) -> bool:
    """Whether the file ends within a page. A recorder that was stopped between pages leaves them all whole."""
    file.seek(max(0, file.seek(0, io.SEEK_END) - MAX_PAGE_BYTES))
    _, marker, rest = file.read().rpartition(PAGE_START + b"\0")
    page = marker + rest
    if not marker or len(page) < HEADER_BYTES:
        return bool(marker)
    body_start = HEADER_BYTES + page[HEADER_BYTES - 1]
    return len(page) < body_start + sum(page[HEADER_BYTES:body_start])


def checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with the bits in the other order, and without inverting before and after."""
    mirrored = zlib.crc32(page.translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(REVERSED_BITS)
