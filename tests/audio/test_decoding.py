"""The decoder, on simulated sounds."""

import io
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr

from ostinato import audio
from ostinato.audio import decoding, seeking
from ostinato.errors import InputError


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tone(hertz=440, seconds=3, rate=48_000, channels=2):
    """Samples x channels."""
    wave = 0.4 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    return np.tile(wave[:, None], channels).astype(np.float32)


def pitch(waveform):
    return np.abs(np.fft.rfft(waveform)).argmax() * 16_000 / len(waveform)


def encode(name, codec, samples, rate=48_000, picture=None, tracks=1, **options):
    """Write a file with FFmpeg's encoders, and return its bytes. `picture` is the codec of a video track."""
    layout = {1: "mono", 2: "stereo", 8: "7.1"}[samples.shape[1]]
    with av.open(name, "w", options=options) as container:
        container.metadata["title"] = "a title"
        if picture:
            video = container.add_stream(picture, rate=1, width=16, height=16)
            video.cctx.pix_fmt = "rgb24" if picture == "png" else "yuv420p"
        sounds = [container.add_stream(codec, rate=rate, layout=layout) for _ in range(tracks)]
        if picture:
            for _ in range(1 if picture == "png" else 6):
                container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
            container.mux(video.encode())
        for track in sounds:
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*track.encode(frame), *track.encode()])
    return Path(name).read_bytes()


def saved(samples, rate, container, **options):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, format=container, **options)
    return buffer.getvalue()


def read_bytes(content, name="sound"):
    Path(name).write_bytes(content)
    return audio.read(name)


@pytest.mark.parametrize(("rate", "channels"), [(16_000, 1), (44_100, 2), (8_000, 3), (22_050, 8), (16_000, 11)])
@pytest.mark.parametrize(
    "kind",
    [
        *(f"WAV {subtype}" for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")),
        *("FLAC PCM_S8", "FLAC PCM_16", "FLAC PCM_24", "AU PCM_16", "WAVEX PCM_24", "RF64 FLOAT", "W64 PCM_16"),
        *("AIFF FLOAT", "CAF PCM_16", "NIST PCM_16"),
    ],
)
def test_lossless_files_give_libsndfiles_samples_to_the_bit(kind, rate, channels):
    """Stored results hold hashes of these samples."""
    container, subtype = kind.split()
    channels = min(channels, 8) if container == "FLAC" else channels
    samples = np.random.default_rng(rate).uniform(-1, 1, (2 * rate + 1000, channels))
    samples[:9] = -0.0
    content = saved(samples, rate, container, subtype=subtype)
    mono = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].mean(axis=1)
    expected = mono if rate == 16_000 else soxr.resample(mono, rate, 16_000)
    assert read_bytes(content).tobytes() == np.concatenate(list(audio.stream(content))).tobytes() == expected.tobytes()
    assert audio.read("sound", rate).tobytes() == mono.tobytes()


@pytest.mark.parametrize(
    ("name", "codec", "picture", "channels"),
    [
        ("a.m4a", "aac", None, 2),
        ("a.m4a", "aac", None, 8),
        ("a.m4a", "alac", None, 2),
        ("a.webm", "libopus", None, 2),
        ("a.opus", "libopus", None, 1),
        ("a.ogg", "flac", None, 2),
        ("video.mp4", "aac", "mpeg4", 2),
        ("video.mkv", "flac", "mpeg4", 2),
        ("cover.mp3", "libmp3lame", "png", 2),
    ],
)
def test_other_formats_are_read_whatever_their_name(name, codec, picture, channels):
    waveform = read_bytes(encode(name, codec, tone(channels=channels), picture=picture), "misnamed.wav")
    assert len(waveform) == pytest.approx(48_000, abs=400)
    assert pitch(waveform) == pytest.approx(440, abs=1)


@pytest.mark.parametrize(
    ("suffix", "codec", "second_rate", "second_channels"),
    [
        ("mp3", "libmp3lame", 48_000, 2),
        ("mp3", "libmp3lame", 22_050, 1),
        ("aac", "aac", 48_000, 1),
        ("opus", "libopus", 48_000, 2),
        ("ogg", None, 48_000, 2),
        ("flac", "flac", 48_000, 2),
    ],
)
def test_joined_files_keep_every_part(suffix, codec, second_rate, second_channels):
    parts = [(tone(440), 48_000), (tone(700, 3, second_rate, second_channels), second_rate)]
    waveform = read_bytes(b"".join(encode(f"a.{suffix}", codec, *p) if codec else saved(*p, "OGG") for p in parts))
    assert 6 <= round(len(waveform) / 16_000, 1) <= 6.2
    assert [pitch(waveform[:40_000]), pitch(waveform[-40_000:])] == pytest.approx([440, 700], abs=1)


def test_chained_oggs_of_two_rates_are_named():
    with pytest.raises(InputError, match="can't be decoded"):
        read_bytes(saved(tone(), 48_000, "OGG") + saved(tone(), 22_050, "OGG"))


@pytest.mark.parametrize("loud_first", [False, True])
def test_an_mp3_without_a_length_tag_is_read_whole(loud_first):
    samples = np.concatenate([np.zeros(48_000), np.random.default_rng(0).uniform(-0.5, 0.5, 96_000)])
    content = saved(samples[::-1] if loud_first else samples, 16_000, "MP3", bitrate_mode="VARIABLE")
    assert len(read_bytes(content[content.index(content[:2], 100) :])) / 16_000 == pytest.approx(9.1, abs=0.1)


def test_a_flac_file_without_a_length_is_read_whole():
    content = bytearray(saved(tone(), 48_000, "FLAC"))
    content[22:26] = bytes(4)
    assert len(read_bytes(content)) == 48_000
    assert audio.approximate_seconds("sound") == 3


@pytest.mark.parametrize(
    ("name", "codec"), [("a.flac", "flac"), ("a.mp3", "libmp3lame"), ("a.m4a", "aac"), ("a.webm", "libopus")]
)
def test_a_file_that_lacks_part_of_its_stated_audio_is_named(name, codec):
    content = encode(name, codec, tone(), **({"movflags": "faststart"} if codec == "aac" else {}))
    with pytest.raises(InputError, match=rf"{name} is unusable \((cut short|can't be decoded)"):
        read_bytes(content[: len(content) // 2], name)


def test_one_wrong_byte_in_a_flac_file_is_noticed():
    content = bytearray(saved(np.random.default_rng(0).uniform(-1, 1, 48_000), 16_000, "FLAC"))
    content[len(content) // 2] ^= 1
    with pytest.raises(InputError, match="unusable"):
        read_bytes(content)


@pytest.mark.parametrize("content", [b"", b"RIFF", b"some text\n" * 99])
def test_what_is_not_sound_is_named(content, capfd):
    with pytest.raises(InputError, match=r"a\.mp3 is unusable"):
        read_bytes(content, "a.mp3")
    assert not capfd.readouterr().err


def test_a_video_needs_exactly_one_audio_track():
    for tracks, reason in {0: "no audio", 2: "several audio tracks"}.items():
        with pytest.raises(InputError, match=reason):
            read_bytes(encode("a.mkv", "flac", tone(), picture="mpeg4", tracks=tracks))


def test_a_playlist_cannot_open_another_file(monkeypatch):
    soundfile.write("other.wav", tone(), 48_000)
    playlist = b"ffconcat version 1.0\nfile other.wav\n"
    with pytest.raises(InputError, match="can't be decoded"):
        read_bytes(playlist, "list.wav")
    monkeypatch.delitem(decoding.OPTIONS, "protocol_whitelist")
    assert len(read_bytes(playlist, "list.wav")) == 48_000


@pytest.mark.parametrize("container", ["WAV", "MP3", "OGG"])
@pytest.mark.parametrize("normal_seconds", [0, 9])
def test_channels_in_antiphase_are_refused(container, normal_seconds):
    samples = np.concatenate([tone(seconds=normal_seconds, rate=16_000), tone(seconds=5, rate=16_000) * [1, -1]])
    with pytest.raises(InputError, match="channels cancel"):
        read_bytes(saved(samples, 16_000, container))


@pytest.mark.parametrize(("level", "pause", "subtype"), [(1, 2, "PCM_16"), (1e-4, 0, "PCM_24")])
def test_a_brief_or_faint_sound_in_antiphase_is_refused(level, pause, subtype):
    samples = np.concatenate([np.zeros((pause * 48_000, 2)), level * tone(seconds=0.5) * [1, -1]])
    with pytest.raises(InputError, match=r"channels cancel.*Keep one channel"):
        read_bytes(saved(samples, 48_000, "WAV", subtype=subtype))


def test_samples_that_ffmpeg_or_pyav_would_misread_are_named():
    with pytest.raises(InputError, match="big-endian"):
        read_bytes(saved(tone(), 48_000, "WAV", endian="BIG"))
    with pytest.raises(InputError, match="64-bit integer"):
        read_bytes(encode("a.wav", "pcm_s64le", tone()))


def test_joined_wma_files_are_named():
    with av.open("a.wma", "w") as container:
        track = container.add_stream("wmav2", rate=48_000, layout="stereo", bit_rate=64_000)
        frame = av.AudioFrame.from_ndarray(tone().reshape(1, -1), "flt", "stereo")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux([*track.encode(frame), *track.encode()])
    assert pitch(audio.read("a.wma")) == pytest.approx(440, abs=1)
    with pytest.raises(InputError, match="longer than its header says"):
        read_bytes(2 * Path("a.wma").read_bytes())


def test_one_live_channel_is_not_taken_for_cancelling():
    assert pitch(read_bytes(saved(tone(channels=8) * np.eye(8)[0], 48_000, "WAV"))) == 440


@pytest.mark.parametrize("container", ["WAV", "MP3", "OGG"])
@pytest.mark.parametrize("offset", [0.0, -0.3])
def test_silence_and_dc_are_no_stimulus_but_a_tone_on_an_offset_is(container, offset):
    Path("flat").write_bytes(saved(np.full(44_100, offset), 44_100, container))
    with pytest.raises(InputError, match="flat is silent"):
        audio.read_stimulus("flat")
    Path("long").write_bytes(saved(np.full(110_000, offset), 22_050, container))
    with pytest.raises(InputError, match="long is silent"):
        list(audio.stream_stimulus("long"))
    Path("tone").write_bytes(saved(offset + tone(seconds=1) / 30, 48_000, container))
    assert pitch(np.diff(audio.read_stimulus("tone"))) == pytest.approx(440, abs=1)


@pytest.mark.parametrize("offset", [0, 3, -30])
@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
def test_dither_is_silence_but_as_faint_a_sound_in_floats_is_not(offset, rate):
    samples = (offset + np.random.default_rng(0).triangular(-1, 0, 1, rate).round()) / 2**15
    soundfile.write("dither.wav", samples, rate, "PCM_16")
    with pytest.raises(InputError, match="is silent"):
        audio.read_stimulus("dither.wav")
    for subtype in ("FLOAT", "PCM_24"):
        soundfile.write("faint.wav", samples - offset / 2**15, rate, subtype)
        assert len(audio.read_stimulus("faint.wav")) == 16_000


def test_a_burst_before_a_slight_offset_is_a_stimulus():
    burst = np.pad(tone(seconds=0.05, rate=16_000, channels=1)[:, 0], (0, 15_200))
    soundfile.write("burst.wav", burst - 2**-15, 16_000)
    assert audio.read_stimulus("burst.wav").max() == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("position", [0, 1_700, 32_000, 50_000, 79_999])
def test_a_streamed_stimulus_may_be_silent_but_for_one_click(position):
    click = np.eye(1, 80_000, position, np.float32)[0]
    soundfile.write("click.wav", click, 16_000, "FLOAT")
    np.testing.assert_array_equal(np.concatenate(list(audio.stream_stimulus("click.wav"))), click)


def test_a_click_at_the_very_start_is_not_silence():
    assert not audio.is_silent(np.eye(1, 16_000, dtype=np.float32)[0])


@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3", "OGG"])
def test_seeking_finds_the_samples_of_a_whole_read(container):
    generator = np.random.default_rng(0)
    content = saved(generator.uniform(-0.5, 0.5, 6 * 22_050), 22_050, container)
    whole = read_bytes(content)
    for start in [0, 88_000, *generator.integers(88_000, size=8).tolist()]:
        np.testing.assert_allclose(seeking.read_at(content, start, 8_000, 16_000), whole[start:][:8_000], atol=1e-4)
