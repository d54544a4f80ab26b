"""Reading part of a file by its timestamps, without decoding what comes before."""

import math

import av
import numpy as np
import soxr

from ostinato.audio import decoding
from ostinato.audio.mixing import Waveform, gather, mix_down
from ostinato.audio.tracks import TrackReader

# How far the resampling filter reaches, in output samples.
FILTER_SAMPLES = 400
# Vorbis's timestamp is late at each change of block size, so the earliest start that these frames imply is taken.
TIMED_FRAMES = 4


def read_at(content: bytes, start: int, samples: int, sample_rate: int) -> Waveform:
    """`samples` mono samples from `start`, both counted at `sample_rate`.

    Timestamps can be wrong, as in joined files. The result is then misplaced, or shorter than was asked for.
    """
    with decoding.open_container(content) as container:
        track = decoding.audio_track(container)
        rate, origin = track.cctx.sample_rate, track.start_time or 0
        # Resampling from where the two rates' samples coincide, with margins for the filter, equals a whole-file read.
        period = sample_rate // math.gcd(rate, sample_rate)
        lead_in = start - max(0, start - FILTER_SAMPLES) // period * period
        # These three are counted at the file's rate.
        first = (start - lead_in) * rate // sample_rate
        count = (lead_in + samples + FILTER_SAMPLES) * rate // sample_rate

        seek_seconds = first / rate - (decoding.LOSSY_MARGIN_SECONDS if track.cctx.codec.lossy else 0)
        time_base = track.time_base if seek_seconds > 0 else None
        if time_base:
            container.seek(origin + int(seek_seconds / time_base), stream=track)
        frames: list[av.AudioFrame] = []
        decoded = decoded_from = 0
        for frame in TrackReader(container, track).frames():
            if time_base and len(frames) < TIMED_FRAMES and frame.pts is not None:
                implied_start = round((frame.pts - origin) * time_base * rate) - decoded
                decoded_from = min(decoded_from, implied_start) if frames else implied_start
            frames.append(frame)
            decoded += frame.samples
            if decoded_from + decoded >= first + count:
                break
    if not frames or decoded_from > first:
        return np.empty(0, np.float32)
    mono = np.concatenate([mix_down(channels) for channels, _ in gather(frames)])
    mono = mono[first - decoded_from :][:count]
    resampled = mono if rate == sample_rate else soxr.resample(mono, rate, sample_rate)
    return resampled[lead_in:][:samples]
