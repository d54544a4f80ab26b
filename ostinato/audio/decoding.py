"""The one decoder: FFmpeg, through PyAV, from a file to blocks of mono samples at the file's own rate."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from ostinato.audio import mp3_tags, ogg_pages, truncation, unread_bytes
from ostinato.audio.mixing import Cancellation, OffsetDetector, Waveform, gather, mix_down
from ostinato.audio.tracks import TrackReader
from ostinato.audio.unusable import UnusableAudio

DECODER = f"PyAV {av.__version__}"
OPTIONS = {
    # FFmpeg reads the open file that it is given. With no protocol allowed, a playlist can't make it open another.
    "protocol_whitelist": "none",
    # For speed alone: search only the first of a WAV file's packets for a compressed stream.
    "max_probe_packets": "1",
}
MAX_HEADER_BYTES = 16 << 20
# A video's sound that starts later than this is more likely to have wrong timestamps.
MAX_DELAY_SECONDS = 60
# A lossy decoder needs the packets before a position, and a lossy file's stated length may include its padding.
LOSSY_MARGIN_SECONDS = 0.3
LOSSLESS_MARGIN_SECONDS = 0.01
BIG_ENDIAN_WAV = b"RIFX"
GAP_IN_VIDEO = (
    "If it was joined from videos, this fills the gaps with silence: "
    "ffmpeg -i IN -af aresample=async=1:min_hard_comp=0.01:first_pts=0 OUT.wav"
)
KEEP_TRUNCATED = "Restore it from a copy, or keep the audio that it has: ffmpeg -i IN OUT.wav"
COPIED_CUT = "Restore it from a copy. If it was cut with `ffmpeg -c copy`, cut it again without that option."


Encoded = Path | str | bytes
"""A sound file's path, or its content."""


class Block(NamedTuple):
    mono: Waveform
    rate: int


def decode(source: Encoded, is_lenient: bool = False) -> Iterator[Block]:
    """All of a file's audio, in order. The rate may change from one block to the next.

    UnusableAudio may come after the last block, since only then is it known whether the file was whole.
    `is_lenient` accepts a truncated WAV or Ogg file and a coded offset, as the indexes of stored runs did.
    """
    seconds, lost_at, cancellation, offset = 0.0, None, Cancellation(), OffsetDetector()
    for number, reader in enumerate(_readers(source)):
        if not number:
            header_length, is_lossy = _header_seconds(reader.container), reader.track.cctx.codec.lossy
            is_ogg = reader.container.format.name == "ogg"
            is_little_endian = reader.track.cctx.codec.name.endswith("le")
            distorts_offset = reader.track.cctx.codec.canonical_name in ("aac", "opus")
        started_at = seconds
        for channels, rate in _after_delay(reader):
            mono = mix_down(channels)
            seconds += len(mono) / rate
            cancellation.add(channels, mono, rate)
            if distorts_offset:
                offset.add(mono, rate)
            yield Block(mono, rate)
        if lost_at is None and reader.lost_at is not None:
            lost_at = started_at + reader.delay + reader.lost_at
    if lost_at is not None:
        remedy = GAP_IN_VIDEO if reader.video_start is not None else "Restore it from a copy."
        raise UnusableAudio(f"damaged: audio is missing at about {lost_at:.0f} s", remedy)
    with _as_unusable(), _binary_file(source) as file:
        # FFmpeg knows this header, and still reads the samples in the wrong byte order, as loud noise.
        if is_little_endian and file.read(4) == BIG_ENDIAN_WAV:
            raise UnusableAudio("can't be decoded: a big-endian WAV file", "Convert it with SoX, not with FFmpeg.")
        if is_ogg and not ogg_pages.are_intact(file):
            raise UnusableAudio("damaged: an Ogg page fails its checksum")
        if not is_ogg and reader.last_packet_end and unread_bytes.hold_audio(file, reader.last_packet_end):
            raise UnusableAudio(f"longer than its header says: more data follows the first {seconds:.1f} s")
        truncated = truncation.describe_truncation(file, reader.last_packet_end)
    if not seconds:
        raise UnusableAudio("no audio")
    # A recorder's clock and its count of samples may drift apart.
    margin = max(0.001 * seconds, LOSSY_MARGIN_SECONDS) if is_lossy else LOSSLESS_MARGIN_SECONDS
    if header_length > seconds + margin and _is_stated(header_length, source):
        raise UnusableAudio(f"cut short: {seconds:.1f} of {header_length:.1f} s", COPIED_CUT)
    cancellation.check(seconds)
    if not is_lenient:
        if truncated:
            raise UnusableAudio(f"cut short: {truncated}, after {seconds:.1f} s", KEEP_TRUNCATED)
        offset.check()


def _readers(source: Encoded) -> Iterator[TrackReader]:
    """A reader of the file's track, and one more for each MP3 file that is joined to it. Read each before the next."""

    def after_tags(position: int) -> int | None:
        with _binary_file(source) as file:
            return mp3_tags.next_file(file, position)

    start: int | None = 0
    while start is not None:
        with open_container(source, mp3_from=start) as container:
            reader = TrackReader(container, audio_track(container), lambda byte: after_tags(byte) != byte)
            yield reader
        start = after_tags(reader.joint) if reader.joint else None


def _after_delay(reader: TrackReader) -> Iterator[tuple[Waveform, int]]:
    """The reader's blocks. Silence comes first if a video's sound starts late, so that times are the video's."""
    with _as_unusable():
        for number, (channels, rate) in enumerate(gather(reader.frames())):
            if not number and reader.delay > MAX_DELAY_SECONDS:
                raise UnusableAudio(f"sound starts late: {reader.delay:.0f} s after the picture")
            if not number and (silent_samples := round(reader.delay * rate)):
                yield np.zeros((1, silent_samples), np.float32), rate
            yield channels, rate


def header_seconds(source: Encoded) -> float:
    """The length that FFmpeg reads or estimates from a file's header, or 0 if it has none."""
    with open_container(source) as container:
        return _header_seconds(container)


def sample_rate(source: Encoded) -> int:
    """The rate at which a file starts."""
    with open_container(source) as container:
        return audio_track(container).cctx.sample_rate


def rounding_step(source: Encoded) -> float:
    """The smallest difference between two of a file's samples, with full scale at 1. It is 0 if they are floats."""
    with open_container(source) as container:
        sample_format = audio_track(container).cctx.format
        if sample_format is None or sample_format.name.startswith(("flt", "dbl")):
            return 0.0
        # FFmpeg holds 24-bit samples in 32 bits.
        return 2.0 ** (1 - min(sample_format.bits, 24))


@contextmanager
def open_container(source: Encoded, mp3_from: int = 0) -> Iterator[InputContainer]:
    """mp3_from: the byte at which a later one of several joined MP3 files starts."""
    if not isinstance(source, bytes) and not os.path.isfile(source):  # noqa: PTH113 (Path's raises without permission)
        raise UnusableAudio("can't be decoded: not a readable file")
    with _as_unusable(), _binary_file(source) as file:
        # The reader has no name, so that FFmpeg goes by the content, as it must for a tar's member.
        reader: Any = SimpleNamespace(read=file.read, seek=_seek_or_fail(file), tell=file.tell)
        options = OPTIONS | {"skip_initial_bytes": str(mp3_from)} | _get_wav_options(file)
        container_format = "mp3" if mp3_from else None
        with av.open(reader, "r", container_format, container_options=options) as container:
            yield container


def _get_wav_options(file: BinaryIO) -> dict[str, str]:
    """Return the packet size at which a WAV file is read fastest. Other demuxers don't have the option.

    FFmpeg searches the first packet for a compressed stream, at 20 microseconds a kB. Each further packet takes about
    5 microseconds, whatever its size. The sum is least at about 16 times the square root of the file's size.
    """
    is_wav, file_bytes = file.read(12).endswith(b"WAVE"), file.seek(0, io.SEEK_END)
    file.seek(0)
    return {"max_size": str(min(max(16 * math.isqrt(file_bytes), 1024), 65536))} if is_wav else {}


@contextmanager
def _as_unusable() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise UnusableAudio(f"can't be decoded: {error.strerror}") from None


def _seek_or_fail(file: BinaryIO) -> Any:
    """A seek function that fails as FFmpeg expects, with -1. FFmpeg tries positions that a short file doesn't have."""

    def seek(offset: int, whence: int) -> int:
        try:
            return file.seek(offset, whence)
        except (OSError, ValueError):
            return -1

    return seek


def audio_track(container: InputContainer) -> av.AudioStream:
    """The audio track. Video and cover art are ignored."""
    tracks = container.streams.audio
    if not tracks:
        raise UnusableAudio("no audio")
    if len(tracks) > 1:
        raise UnusableAudio(f"several audio tracks: {len(tracks)}, and nothing says which to use")
    if tracks[0].cctx is None or not tracks[0].cctx.sample_rate:
        raise UnusableAudio("can't be decoded: unknown codec or sample rate")
    return tracks[0]


def _header_seconds(container: InputContainer) -> float:
    track = audio_track(container)
    if track.duration and track.time_base:
        return float(track.duration * track.time_base)
    # The whole file's length is that of its longest track, which could be the video.
    if len(container.streams) > 1 or not container.duration:
        return 0
    # Matroska states when the sound ends, however late it starts.
    return max(0, container.duration - max(0, container.start_time or 0)) / av.time_base


def _is_stated(header_length: float, source: Encoded) -> bool:
    """Whether a length is one that the file itself states.

    Where a file states none, FFmpeg estimates it from the file's size, often far off. Only a stated length stays the
    same when FFmpeg is shown less of the file.
    """
    with _binary_file(source) as file:
        opening = file.read(MAX_HEADER_BYTES)
    try:
        return header_seconds(opening[: len(opening) * 9 // 10]) == header_length
    except UnusableAudio:
        return False


def _binary_file(source: Encoded) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")
