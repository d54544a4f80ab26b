"""Decoding a track's packets, and noticing where audio is missing between them.

FFmpeg plays on through damage: a decoder fails on one packet and takes the next, and a demuxer drops a damaged stretch
with no error at all. Either would move all later sound to an earlier time.
"""

import struct
from collections.abc import Callable, Iterator
from itertools import chain, islice

import av
from av.container import InputContainer
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from ostinato.audio.mp3_tags import FRAME_START

# A recording that was stopped within a packet, and then tagged, ends in up to this many undecodable packets.
BROKEN_LAST_PACKETS = 2
WINDOW_PACKETS = 16
SHORTEST_GAP_SECONDS = 0.01
# FFmpeg's note on a packet of how many samples to cut from the start and from the end.
TRIM = struct.Struct("<II2x")


class TrackReader:
    """One pass over a track, from wherever its container stands.

    is_joint: whether the tags between two joined MP3 files start at a given byte. The pass ends there.
    """

    def __init__(
        self, container: InputContainer, track: av.AudioStream, is_joint: Callable[[int], bool] | None = None
    ) -> None:
        self.container, self.track, self.is_joint = container, track, is_joint
        self.seconds = 0.0
        """How much has been decoded."""
        self.lost_at: float | None = None
        """About when audio was first missing."""
        self.joint: int | None = None
        """The byte at which the pass ended, if at a joint."""
        self.last_packet_end = 0
        """The byte after the last packet."""
        self.video_start = _video_start(container)
        self.delay = 0.0
        """How long after a video's first picture the first frame plays."""

    def frames(self) -> Iterator[av.AudioFrame]:
        gaps, rate, tick = _GapFinder(), self.track.cctx.sample_rate, float(self.track.time_base or 0)
        # A video that was cut out of a longer one may start within a packet. `delay` keeps its times right.
        for frames in self._decoded_packets(may_start_broken=self.video_start is not None):
            if frames[0].sample_rate != rate:
                # Where a stream has no timestamps of its own, FFmpeg goes on counting them at the first rate.
                tick = 0.0
            if tick and (timestamp := frames[0].pts) is not None:
                start = timestamp * tick
                if self.video_start is not None and not self.seconds:
                    start += _pause_before(frames, tick)
                    self.delay = max(0.0, start - self.video_start)
                gaps.add(start, self.seconds)
            for frame in frames:
                self.seconds += frame.samples / frame.sample_rate
                yield frame
        if (gap := gaps.first_gap()) is not None:
            self._note_loss(gap)

    def _decoded_packets(self, may_start_broken: bool) -> Iterator[list[av.AudioFrame]]:
        """The frames of each packet that has any. In a lossless track, an undecodable packet raises at once."""
        context, is_lossy = self.track.cctx, self.track.cctx.codec.lossy
        if not is_lossy:
            context.options = {"err_detect": "crccheck+explode"}
        is_mp3 = self.container.format.name == "mp3"
        packets: Iterator[av.Packet] = self.container.demux(self.track)
        if (self.container.format.name, self.track.cctx.codec.name) == ("ogg", "vorbis"):
            packets = _correct_vorbis_trims(packets)
        undecodable = 0
        for number, packet in enumerate(packets):
            if packet.pos is not None:
                self.last_packet_end = packet.pos + packet.size
            if is_mp3 and packet.size and not bytes(packet).startswith(FRAME_START):
                if self.is_joint and packet.pos is not None and self.is_joint(packet.pos):
                    self.joint = packet.pos
                    break
                undecodable += 1
                continue
            try:
                frames = context.decode(packet)
            except av.FFmpegError:
                if not is_lossy:
                    raise
                if number or not may_start_broken:
                    undecodable += 1
                continue
            # The last packet is empty, and only draws out what the decoder has held back.
            if frames and undecodable and packet.size:
                self._note_loss(self.seconds)
            if frames:
                yield frames
        if undecodable > BROKEN_LAST_PACKETS:
            self._note_loss(self.seconds)

    def _note_loss(self, seconds: float) -> None:
        self.lost_at = seconds if self.lost_at is None else min(self.lost_at, seconds)


class _GapFinder:
    """Finds where the timestamps jump ahead of the decoded audio, and stay ahead.

    Single timestamps are often late: those of Vorbis at a change of block size, and those that a recorder takes from
    the clock. A clock also drifts. So each window's least lead over the audio is compared with the previous window's.
    """

    def __init__(self) -> None:
        self._leads: list[float] = []
        self._window_start = self._seconds = 0.0
        self._previous_lead: float | None = None
        self._gap: float | None = None
        self._tolerance = SHORTEST_GAP_SECONDS

    def add(self, timestamp: float, decoded_seconds: float) -> None:
        self._leads.append(timestamp - decoded_seconds)
        self._seconds = decoded_seconds
        # The last two packets are held back for `first_gap`.
        if len(self._leads) == WINDOW_PACKETS + 2:
            self._close_window()

    def first_gap(self) -> float | None:
        """About when the first gap is, once every packet has been added."""
        if len(self._leads) > 2:
            self._close_window()
        if len(self._leads) == 2:
            self._compare(min(self._leads))
        return self._gap

    def _close_window(self) -> None:
        window, self._leads = self._leads[:-2], self._leads[-2:]
        if len(window) == WINDOW_PACKETS:
            # What is lost is a packet or more.
            packet_seconds = (self._seconds - self._window_start) / WINDOW_PACKETS
            self._tolerance = max(SHORTEST_GAP_SECONDS, 0.75 * packet_seconds)
        self._compare(min(window))
        self._window_start = self._seconds

    def _compare(self, lead: float) -> None:
        if self._gap is None and self._previous_lead is not None and lead > self._previous_lead + self._tolerance:
            # A gap within a window shows only in the next one's least lead.
            self._gap = self._window_start
        self._previous_lead = lead


def _video_start(container: InputContainer) -> float | None:
    """The time of the first picture, or None if the file has no video. Cover art is no video."""
    starts = [
        float(video.start_time * (video.time_base or 0))
        for video in container.streams.video
        if video.start_time is not None and not video.disposition & av.stream.Disposition.attached_pic
    ]
    return min(starts, default=None)


def _pause_before(frames: list[av.AudioFrame], tick: float) -> float:
    """The seconds by which the first packet outlasts its samples. A fragmented MP4 file states a late start so."""
    excess = frames[0].duration * tick - sum(frame.samples for frame in frames) / frames[0].sample_rate
    return excess if excess > SHORTEST_GAP_SECONDS else 0.0


def _correct_vorbis_trims(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Return an Ogg Vorbis file's packets, with the timestamps and trims that its first audio page implies.

    FFmpeg starts that page at time 0 whatever its granule position, so a start offset shows as a jump at the next page.
    A negative offset asks for the first samples to be cut. If all the audio fits one page, FFmpeg's end trim is too
    long by the duration of the first packet, which gives no samples.
    """
    head = list(islice(packets, 1))
    # After a seek, the first packet is usually not the file's first.
    if head and head[0].duration and head[0].pts == -head[0].duration:
        first, expected_pts = head[0], 0
        for packet in packets:
            head.append(packet)
            if packet.pts is None:
                break
            if offset := packet.pts - expected_pts:
                for earlier in head[:-1]:
                    earlier.pts = earlier.dts = (earlier.pts or 0) + offset
                if offset < 0:
                    _set_trim(head[1], -offset, _end_trim(head[1]))
                break
            if packet.pos != first.pos:
                break
            if padding := _end_trim(packet):
                _set_trim(packet, 0, max(0, padding - (first.duration or 0)))
                break
            expected_pts += packet.duration or 0
    return chain(head, packets)


def _end_trim(packet: av.Packet) -> int:
    return TRIM.unpack(bytes(packet.get_sidedata("skip_samples")))[1] if packet.has_sidedata("skip_samples") else 0


def _set_trim(packet: av.Packet, at_start: int, at_end: int) -> None:
    trim = PacketSideData(packet_sidedata_type_from_literal("skip_samples"), TRIM.size)  # type: ignore[call-arg]
    trim.update(TRIM.pack(at_start, at_end))
    packet.set_sidedata(trim)
