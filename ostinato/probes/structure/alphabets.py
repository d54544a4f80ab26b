"""The sounds that sequences are made of: tones, syllables, or excerpts of a folder's files."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ostinato import audio
from ostinato.audio import SAMPLE_RATE, Waveform
from ostinato.errors import InputError
from ostinato.files import digest

TONE_HERTZ = np.geomspace(222, 2000, 20)
TONE_SAMPLES = 800
SYLLABLES = Path(__file__).with_name("syllables")
SYLLABLE_SAMPLES = 3200
RAMP_SAMPLES = 80
# No model hears the whole file, but it is held in memory while its loudest stretch is found.
LONGEST_FILE_SECONDS = 600


@dataclass(frozen=True)
class Alphabet:
    """A set of equally long sounds. Their waveforms are synthesised or read when first needed."""

    names: tuple[str, ...]
    samples: int
    """The length of each sound."""
    files: tuple[Path, ...] = ()
    """Empty for tones."""
    notes: tuple[str, ...] = ()
    """On the folder's files that aren't sounds."""

    @cached_property
    def sounds(self) -> Waveform:
        """Sounds x samples, each with raised-cosine ramps and an RMS of 1."""
        waveforms = [_excerpt(file, self.samples) for file in self.files] if self.files else _tones()
        sounds = with_ramps(np.stack(waveforms))
        rms = np.sqrt(np.square(sounds).mean(axis=1, keepdims=True))
        return (sounds / rms).astype(np.float32)

    @cached_property
    def fingerprint(self) -> Any:
        return digest(self.names, self.samples, [digest(file.read_bytes()) for file in self.files])

    def get_waveform(self, sound: int) -> Waveform:
        """Return one sound's samples, of which there are at most `samples`."""
        return self.sounds[sound]

    def length(self, sound: int) -> int:
        """How many samples a sound lasts."""
        return self.samples

    def window(self, sound: int) -> tuple[int, int]:
        """The samples, counted from its onset, on which a sound is scored."""
        return 0, self.samples


def with_ramps(sounds: NDArray[np.floating]) -> NDArray[np.float64]:
    """A copy that fades in and out along its last axis."""
    ramped = sounds.astype(np.float64)
    ramp = np.hanning(2 * RAMP_SAMPLES)[:RAMP_SAMPLES]
    ramped[..., :RAMP_SAMPLES] *= ramp
    ramped[..., -RAMP_SAMPLES:] *= ramp[::-1]
    return ramped


def tones() -> Alphabet:
    """The paper's 20 pure tones, from low to high."""
    return Alphabet(tuple(f"{hertz:.0f}Hz" for hertz in TONE_HERTZ), TONE_SAMPLES)


def syllables() -> Alphabet:
    return replace(from_folder(SYLLABLES, SYLLABLE_SAMPLES), notes=())


def from_folder(folder: Path, samples: int) -> Alphabet:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give structure.alphabets a folder with one file per sound.")
    contents = audio.find_files(folder)
    files = contents.paths
    if not files:
        raise InputError(f"{folder} holds no sound. Put sound files, such as WAV or FLAC, there, one per sound.")
    names = [file.relative_to(folder).with_suffix("").as_posix() for file in files]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{folder} holds {twice} in two formats. Keep one file per sound.")
    return Alphabet(tuple(names), samples, tuple(files), tuple(contents.notes()))


def _tones() -> list[Waveform]:
    # These equal librosa.tone bit for bit. Importing librosa would take a second.
    return [np.cos(2 * np.pi * hertz * np.arange(TONE_SAMPLES) / SAMPLE_RATE - np.pi / 2) for hertz in TONE_HERTZ]


def _excerpt(file: Path, samples: int) -> Waveform:
    """The file's loudest stretch of this length, since recordings often start with silence."""
    waveform = audio.read_stimulus(file, shortest=0, longest=LONGEST_FILE_SECONDS)
    if len(waveform) < samples:
        raise InputError(
            f"{file} lasts {len(waveform) / SAMPLE_RATE:g} s, less than an excerpt of {samples / SAMPLE_RATE:g} s. "
            "Lower structure.excerpt_seconds, or remove the file."
        )
    cumulative_energy = np.concatenate([[0], np.square(waveform - waveform.mean(), dtype=np.float64).cumsum()])
    window_energy = cumulative_energy[samples:] - cumulative_energy[:-samples]
    start = int(window_energy.argmax())
    excerpt = waveform[start : start + samples]
    if not np.ptp(excerpt):
        raise InputError(f"{file} is silent. Remove it.")
    return excerpt
