"""Every sample keeps its time, or the file is named. The sounds are simulated."""

import io
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from ostinato import audio
from ostinato.audio import decoding, ogg_pages, seeking
from ostinato.errors import InputError

RATE = 48_000
ID3V1 = b"TAG" + b"\xff" * 125


def bursts(seconds):
    """Noise whose sudden rises make Vorbis change its block size, and with that jitter its timestamps."""
    count = round(seconds * RATE)
    noise = np.convolve(np.random.default_rng(0).normal(0, 0.2, count), np.ones(8) / 8, "same")
    return (noise * (0.05 + (np.arange(count) % (RATE // 3) < RATE // 20))).astype(np.float32)


@cache
def encoded(container, codec, seconds=6, video=False, start=0, retime=None, **options):
    """`retime` gives a packet's new timestamp from its number and its timestamp, or None to drop the packet."""
    buffer = io.BytesIO()
    if codec == "vorbis":
        soundfile.write(buffer, bursts(seconds), RATE, format="OGG")
        return buffer.getvalue()
    with av.open(buffer, "w", format=container, options=options) as output:
        track = output.add_stream(codec, rate=RATE, layout="mono")
        if video:
            pictures = output.add_stream("mpeg4", rate=25, width=16, height=16)
            for _ in range(50):
                output.mux(pictures.encode(av.VideoFrame(16, 16, "yuv420p")))
            output.mux(pictures.encode())
        frame = av.AudioFrame.from_ndarray(bursts(seconds)[None], "flt", "mono")
        frame.sample_rate, frame.pts, frame.time_base = RATE, start, Fraction(1, RATE)
        for number, packet in enumerate([*track.encode(frame), *track.encode()]):
            if retime:
                packet.pts = packet.dts = retime(number, packet.pts)
            if packet.pts is not None:
                output.mux(packet)
    return buffer.getvalue()


def decoded(content):
    return np.concatenate([block.mono for block in decoding.decode(content)])


def lag(waveform, original):
    size = len(waveform) + len(original)
    return int(np.fft.irfft(np.fft.rfft(waveform, size) * np.fft.rfft(original, size).conj()).argmax())


def id3v2(size):
    """A tag with a cover picture, whose random bytes hold what looks like MP3 frames."""
    frame = b"APIC" + size.to_bytes(4, "big") + bytes(2) + np.random.default_rng(size).bytes(size)
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame


LOSSY = [("mp3", "libmp3lame"), ("ipod", "aac"), ("opus", "libopus"), ("ogg", "vorbis"), ("webm", "libopus")]


@pytest.mark.parametrize(("container", "codec"), LOSSY)
def test_a_lossy_file_starts_at_its_first_sample(container, codec):
    waveform = decoded(encoded(container, codec))
    assert lag(waveform, bursts(6)) == 0
    assert 0 <= len(waveform) - 6 * RATE <= (1024 if codec == "aac" else 0)


@pytest.mark.parametrize("seconds", [0.05, 0.071, 0.3, 0.51])
def test_a_vorbis_file_of_one_page_has_its_length(seconds):
    waveform = decoded(encoded("ogg", "vorbis", seconds))
    assert (lag(waveform, bursts(seconds)), len(waveform)) == (0, round(seconds * RATE))


def split_pages(content):
    return [bytearray(b"OggS" + page) for page in content.split(b"OggS")[1:]]


def shift_granule_positions(content, offset):
    pages = split_pages(content)
    for page in pages[2:]:
        page[6:14] = (int.from_bytes(page[6:14], "little") + offset).to_bytes(8, "little")
        page[ogg_pages.CHECKSUM] = bytes(4)
        page[ogg_pages.CHECKSUM] = ogg_pages.checksum(bytes(page))
    return b"".join(pages)


@pytest.mark.parametrize("seconds", [0.51, 6])
@pytest.mark.parametrize("offset", [-2000, -300, -128, -50, 500, 5_000_000])
def test_a_vorbis_files_start_offset_cuts_samples_only_if_negative(offset, seconds):
    """A capture of a live stream has a positive offset."""
    content = encoded("ogg", "vorbis", seconds)
    expected = soundfile.read(io.BytesIO(content))[0][max(0, -offset) :]
    np.testing.assert_allclose(decoded(shift_granule_positions(content, offset)), expected, atol=1e-5)


def test_seeking_in_vorbis_counts_from_the_first_sample_after_the_start_trim():
    content = shift_granule_positions(encoded("ogg", "vorbis"), -300)
    whole = decoded(content)
    for start in range(0, 2 * RATE, 4999):
        np.testing.assert_allclose(seeking.read_at(content, start, 4000, RATE), whole[start:][:4000], atol=1e-4)


def test_a_missing_second_page_of_vorbis_is_no_start_offset():
    pages = split_pages(encoded("ogg", "vorbis"))
    with pytest.raises(audio.UnusableAudio, match="audio is missing"):
        decoded(b"".join(pages[:3] + pages[4:]))


def test_a_tag_that_is_not_utf8_is_ignored():
    content = encoded("wav", "pcm_s16le", 1)
    assert len(decoded(content.replace(b"Lavf", b"\xe9\xff\xfe\xe9"))) == RATE


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("container", "codec"), [*LOSSY, ("wav", "pcm_s16le"), ("avi", "pcm_s16le"), ("flac", "flac")])
def test_decoding_raises_no_warning(container, codec):
    assert len(decoded(encoded(container, codec, 1))) == pytest.approx(RATE, abs=1024)


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("matroska", "libopus"), ("mov", "pcm_s16le")])
@pytest.mark.parametrize("start", [0, RATE // 2])
def test_a_videos_sound_keeps_its_time_in_the_video(container, codec, start):
    waveform = decoded(encoded(container, codec, 1, video=True, start=start))
    # These containers state a late start in milliseconds.
    assert lag(waveform, bursts(1)) == pytest.approx(start, abs=RATE // 1000 if start else 0)


def test_a_fragmented_videos_long_first_packet_is_a_late_start():
    def pause_after_first(number, time):
        return time + 1024 + (3000 if number else 0)

    content = encoded("mp4", "aac", 1, video=True, retime=pause_after_first, movflags="frag_keyframe+empty_moov")
    assert lag(decoded(content), bursts(1)) == 1024 + 3000


def test_seeking_in_vorbis_is_not_misled_by_late_timestamps():
    content = encoded("ogg", "vorbis")
    whole = decoded(content)
    for start in range(0, 5 * RATE, 4999):
        np.testing.assert_allclose(seeking.read_at(content, start, 4000, RATE), whole[start:][:4000], atol=1e-4)


def test_without_a_video_a_late_start_adds_nothing():
    assert len(decoded(encoded("matroska", "flac", 1, start=RATE))) == RATE


@pytest.mark.parametrize(("container", "codec"), LOSSY)
@pytest.mark.parametrize("place", [0.15, 0.5, 0.85])
@pytest.mark.parametrize(
    "damage", [bytes(600), np.random.default_rng(0).bytes(600), b""], ids=["zeros", "noise", "cut"]
)
def test_a_file_with_a_damaged_stretch_is_named(container, codec, place, damage, tmp_path):
    content = encoded(container, codec)
    at = int(place * len(content))
    Path(tmp_path, "song").write_bytes(content[:at] + damage + content[at + 600 :])
    with pytest.raises(InputError, match=r"song is unusable \((damaged|cut short|can't be decoded)"):
        audio.read(tmp_path / "song")


@pytest.mark.parametrize("dropped", [3, 16, 17, 150, 297])
def test_one_missing_packet_shows_in_the_timestamps(dropped):
    content = encoded("webm", "libopus", retime=lambda number, time: None if number == dropped else time)
    with pytest.raises(audio.UnusableAudio, match="missing at about") as error:
        decoded(content)
    assert float(str(error.value).split()[-2]) == pytest.approx(dropped * 0.02, abs=1)


def test_timestamps_from_a_jittery_and_drifting_clock_are_no_damage():
    jitter = np.random.default_rng(0).integers(0, 600, 400)
    content = encoded("webm", "libopus", retime=lambda number, time: time + 5 * number + int(jitter[number]))
    assert len(decoded(content)) == 6 * RATE


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (id3v2(20), b""),
        (id3v2(1_500_000), ID3V1),
        (b"", ID3V1),
        (id3v2(20), bytes(5000)),
        (b"", b"APETAGEX\xd0\7\0\0" + (5032).to_bytes(4, "little") + bytes(16) + b"\xff\xfb\x90d" * 1258 + ID3V1),
        (id3v2(20), b"LYRICSBEGINla la000016LYRICS200" + ID3V1),
    ],
    ids=["small", "cover", "ID3v1", "padding", "APE", "lyrics"],
)
def test_joined_mp3_files_are_each_read_as_if_alone(before, after):
    part = encoded("mp3", "libmp3lame", 0.25, id3v2_version="0")
    count = 3 if len(before) > 1000 else 30
    alone, joined = decoded(part), decoded((before + part + after) * count)
    # FFmpeg cuts off the encoder's padding, which is under one frame, only where the file ends.
    period = -(-(len(alone) + 1105) // 1152) * 1152 - 1105
    assert (count - 1) * period + len(alone) <= len(joined) <= count * period
    for number in range(count):
        np.testing.assert_array_equal(joined[number * period :][: len(alone)], alone)


@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("ogg", "vorbis"), ("opus", "libopus")])
@pytest.mark.parametrize("cut", [0, 1, 100, 170])
def test_a_broken_last_packet_and_a_tag_after_it_are_no_damage(container, codec, cut):
    content = encoded(container, codec)
    # A tag after a cut Ogg page would fill the page up, which can't be told from damage.
    tag = b"TAG" + bytes(125) if container == "mp3" or not cut else b""
    waveform, whole = decoded(content[: len(content) - cut] + tag), decoded(content)
    np.testing.assert_array_equal(waveform[: 4 * RATE], whole[: 4 * RATE])


@pytest.mark.parametrize("seek", [True, False])
def test_an_excerpt_goes_by_an_older_index_that_let_damage_pass(seek):
    content = encoded("mp3", "libmp3lame")
    damaged = content[:20_000] + bytes(600) + content[20_600:]
    waveform = audio.excerpt(damaged, 0, 96_000, seek)
    assert len(waveform) == 96_000
    np.testing.assert_allclose(waveform[:30_000], audio.excerpt(content, 0, 30_000), atol=1e-4)


STATE_THEIR_LENGTH = [("wav", "pcm_s16le"), ("aiff", "pcm_s16be"), ("caf", "pcm_s16le"), ("w64", "pcm_s16le")]


@pytest.mark.parametrize(("container", "codec"), [*STATE_THEIR_LENGTH, ("ipod", "aac")])
def test_joined_files_that_state_their_length_are_named(container, codec):
    with pytest.raises(audio.UnusableAudio, match="longer than its header says"):
        decoded(encoded(container, codec, 1) + encoded(container, codec, 2))


def test_a_wav_file_with_an_unfinished_header_is_named_and_one_with_a_tag_is_read():
    short, long = encoded("wav", "pcm_s16le", 1), encoded("wav", "pcm_s16le", 2)
    header = len(short) - 2 * RATE
    with pytest.raises(audio.UnusableAudio, match=r"more data follows the first 1\.0 s"):
        decoded(short[:header] + long[header:])
    assert len(decoded(short + id3v2(50_000))) == RATE
