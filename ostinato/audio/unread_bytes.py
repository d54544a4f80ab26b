"""Noticing audio that lies after the end of a file's own audio, where FFmpeg stops without an error.

That happens when files that state their length are joined, or when a recorder stops before it has updated its header.
"""

import io
from typing import BinaryIO, Literal

from ostinato.audio import mp3_tags

# WAV and AIFF files state their size in bytes, in this byte order, after their first four bytes.
BYTE_ORDERS: dict[bytes, Literal["little", "big"]] = {b"RIFF": "little", b"FORM": "big"}
# What a second M4A, CAF, W64 or WMA file would begin with.
SIGNATURES = (b"ftyp", b"caff\0\1\0\0", b"riff\x2e\x91\xcf\x11", b"\x30\x26\xb2\x75\x8e\x66\xcf\x11")
# Some programs state a size that is a few bytes short.
SLACK_BYTES = 4096
# More than the index and the tags that may follow the audio.
SEARCH_BYTES = 16 << 20


def hold_audio(file: BinaryIO, last_packet_end: int) -> bool:
    file.seek(0)
    opening, size = file.read(12), file.seek(0, io.SEEK_END)
    if order := BYTE_ORDERS.get(opening[:4]):
        stated_end = 8 + int.from_bytes(opening[4:8], order)
        after_tags = mp3_tags.next_file(file, min(max(stated_end, last_packet_end), size))
        return after_tags is not None and size - after_tags > SLACK_BYTES
    for signature in SIGNATURES:
        if (start := opening.find(signature)) >= 0:
            file.seek(last_packet_end)
            # Eight bytes, which for M4A include the brand, don't match by chance.
            return opening[start : start + 8] in file.read(SEARCH_BYTES)
    return False
