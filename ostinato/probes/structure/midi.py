"""The sequence of pitches in a MIDI file.

mido's own reader refuses a whole file for one odd key signature or unknown chunk. symusic drops every note that is
struck again before its release, or never released. So this module steps over all that isn't a note, undecoded.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from mido.midifiles.midifiles import read_byte, read_bytes, read_chunk_header, read_message, read_variable_int

from ostinato.errors import InputError

SUFFIXES = (".mid", ".midi", ".kar", ".rmi")
MAX_BYTES = 5_000_000
DRUM_CHANNEL = 9
# In this format the tracks play one after the other. In formats 0 and 1 they play together.
SEQUENTIAL_FORMAT = 2
META_EVENT = 0xFF
END_OF_TRACK = 0x2F
SYSTEM_EXCLUSIVE = (0xF0, 0xF7)


def pitches(file: Path) -> list[int]:
    """The pitches of all notes off the drum channel, in order of onset. A chord's notes go from low to high."""
    if not file.is_file():
        raise InputError(f"{file} is not a file. Check the path.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES // 10**6} MB. Give one piece per file.")
    content = file.read_bytes()
    # RIFF and MacBinary files have a header of their own before the MIDI data.
    if (start := content.find(b"MThd")) < 0:
        raise InputError(f"{file} isn't readable MIDI (it has no MIDI header). Export it again.")
    chunks = _chunks(BytesIO(content[start:]))
    try:
        _, header = next(chunks)
        file_format, track_count = struct.unpack_from(">HH", header)
        track_chunks = _tracks(chunks)
        tracks = [list(_onsets(next(track_chunks))) for _ in range(track_count)]
        # Some programs count too few tracks in the header. Others pad the file after its last track.
        with suppress(EOFError):
            for track in track_chunks:
                tracks.append(list(_onsets(track)))
    except (OSError, EOFError, ValueError, LookupError, struct.error) as error:
        raise InputError(f"{file} isn't readable MIDI ({str(error) or 'it ends early'}). Export it again.") from None
    if file_format == SEQUENTIAL_FORMAT:
        onsets = [onset for track in tracks for onset in sorted(track)]
    else:
        onsets = sorted(onset for track in tracks for onset in track)
    if not onsets:
        raise InputError(f"{file} has no pitched notes. Leave it out.")
    return [pitch for _, pitch in onsets]


def _chunks(stream: BytesIO) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's kind and data. Asking for more chunks than there are raises EOFError."""
    while True:
        kind, size = read_chunk_header(stream)
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        yield kind, data


def _tracks(chunks: Iterator[tuple[bytes, bytes]]) -> Iterator[bytes]:
    for kind, data in chunks:
        if kind == b"MThd":
            raise ValueError("several files are joined in it")
        if kind == b"MTrk":
            yield data


def _onsets(track: bytes) -> Iterator[tuple[int, int]]:
    """The tick and the pitch of each note that starts in a track."""
    stream = BytesIO(track)
    tick, running_status, unpadded_size = 0, 0, len(track.rstrip(b"\0"))
    while stream.tell() < len(track):
        tick += read_variable_int(stream)
        first_byte = read_byte(stream)
        # A track that was pasted together may have notes after a first mark of its end.
        if first_byte == META_EVENT and read_byte(stream) == END_OF_TRACK and stream.tell() >= unpadded_size:
            return
        if first_byte == META_EVENT or first_byte in SYSTEM_EXCLUSIVE:
            read_bytes(stream, read_variable_int(stream))
            continue
        # A message may leave out its status byte if that equals the last message's.
        has_status = first_byte >= 0x80
        if has_status:
            running_status = first_byte
        message = read_message(stream, running_status, [] if has_status else [first_byte], delta=0, clip=True)
        if message.type == "note_on" and message.velocity and message.channel != DRUM_CHANNEL:
            yield tick, message.note
