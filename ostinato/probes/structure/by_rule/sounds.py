"""What each name in a paradigm plays, and which stretch of it is scored."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ostinato import audio
from ostinato.audio import SAMPLE_RATE, Waveform
from ostinato.errors import InputError, unknown
from ostinato.files import digest
from ostinato.probes.structure.alphabets import LONGEST_FILE_SECONDS, RAMP_SAMPLES, Alphabet, with_ramps
from ostinato.probes.structure.settings import ParadigmSettings, SoundSettings

SILENCE = "silence"
TONE_NAME = re.compile(r"(?P<hz>\d+(\.\d+)?)hz((?P<db>[+-]\d+(\.\d+)?)db)?", re.IGNORECASE)
DEFAULT_MS = 50.0
# A stretch of this length holds a whole frame wherever it starts.
SHORTEST_SCORED_MS = 45
# With a smaller difference in duration, the first scored frame could start after both sounds have ended.
SMALLEST_DURATION_STEP_MS = 25
LARGEST_DB = 60
# A condition's different sounds are held in memory together. This is 230 MB.
MAX_TOTAL_SECONDS = 3600


def to_samples(milliseconds: float) -> int:
    return round(milliseconds * SAMPLE_RATE / 1000)


class Sound(NamedTuple):
    """Equal records sound the same, whatever their names."""

    source: float | str
    """A tone's frequency in Hz, the digest of a recorded sound, or SILENCE."""
    samples: int
    db: float = 0.0


@dataclass(frozen=True)
class SoundSet(Alphabet):
    """A condition's sounds. Each is followed by silence up to the next onset, so `samples` is the SOA."""

    definitions: tuple[Sound, ...] = ()
    waveforms: tuple[Waveform, ...] = ()
    windows: tuple[tuple[int, int], ...] = ()

    @cached_property
    def sounds(self) -> Waveform:
        """Sounds x SOA. With a long SOA this is mostly zeros and can take gigabytes, so prefer `get_waveform`."""
        return np.stack([np.pad(waveform, (0, self.samples - len(waveform))) for waveform in self.waveforms])

    @cached_property
    def fingerprint(self) -> Any:
        return digest(self.names, self.samples, self.definitions, self.windows)

    def get_waveform(self, sound: int) -> Waveform:
        return self.waveforms[sound]

    def length(self, sound: int) -> int:
        return self.definitions[sound].samples

    def window(self, sound: int) -> tuple[int, int]:
        return self.windows[sound]


class SoundBank:
    """Numbers a condition's sounds as their names come up. Two names for one sound get one number."""

    def __init__(self, key: str, paradigm: ParadigmSettings, alphabet: Alphabet) -> None:
        self.key, self.paradigm, self.alphabet = key, paradigm, alphabet
        self.soa = _duration(f"{key}.soa_ms", paradigm.soa_ms)
        given = paradigm.duration_ms
        self.usual_samples = _duration(f"{key}.duration_ms", DEFAULT_MS if given is None else given)
        self.names: list[str] = []
        self.definitions: list[Sound] = []
        self._waveforms: list[Waveform] = []
        self._numbers: dict[str, int] = {}
        self._numbers_by_sound: dict[Sound, int] = {}
        self._total_samples = 0

    def number(self, name: str) -> int:
        if name not in self._numbers:
            sound, waveform = self._make(name)
            if sound not in self._numbers_by_sound:
                self._total_samples += len(waveform)
                if self._total_samples > MAX_TOTAL_SECONDS * SAMPLE_RATE:
                    raise InputError(
                        f"The first {len(self.names) + 1:,} sounds of {self.key} last over {MAX_TOTAL_SECONDS:,} s "
                        "together, which is the limit. Use fewer sounds, or lower duration_ms."
                    )
                self._numbers_by_sound[sound] = len(self.names)
                self.names.append(name)
                self.definitions.append(sound)
                self._waveforms.append(waveform)
            self._numbers[name] = self._numbers_by_sound[sound]
        return self._numbers[name]

    def is_silent(self, number: int) -> bool:
        return self.definitions[number].source == SILENCE

    def sound_set(self, key: str, scored: set[int], pair: tuple[int, int] | None) -> SoundSet:
        """The sounds so far. `pair` is a contrast's deviant and standard, which decide each other's windows."""
        windows = [(0, sound.samples) for sound in self.definitions]
        if pair:
            for own, other in (pair, pair[::-1]):
                windows[own] = self._window(key, self.definitions[own], self.definitions[other])
        for number in scored:
            start, stop = windows[number]
            if stop - start < to_samples(SHORTEST_SCORED_MS):
                raise InputError(
                    f"{key} scores {self.names[number]}, which is too short to hold one of the model's frames. "
                    f"Make it last at least {SHORTEST_SCORED_MS} ms."
                )
        names, definitions = tuple(self.names), tuple(self.definitions)
        return SoundSet(names, self.soa, (), self.alphabet.notes, definitions, tuple(self._waveforms), tuple(windows))

    def _window(self, key: str, sound: Sound, other: Sound) -> tuple[int, int]:
        """The samples, from the onset, on which `sound` is scored when it is contrasted with `other`."""
        if sound.source == SILENCE:
            return 0, other.samples
        if sound._replace(samples=other.samples) != other:
            return 0, sound.samples
        # The two differ in duration alone, so they are the same until the shorter one starts to fade.
        shorter, longer = sorted((sound.samples, other.samples))
        start = shorter - RAMP_SAMPLES
        stop = max(longer, start + to_samples(SHORTEST_SCORED_MS))
        if longer - shorter < to_samples(SMALLEST_DURATION_STEP_MS) or stop > self.soa:
            raise InputError(
                f"{key} contrasts two durations that the model's frames can't tell apart. Make them differ by at least "
                f"{SMALLEST_DURATION_STEP_MS} ms, and leave {SHORTEST_SCORED_MS} ms of soa_ms after the shorter."
            )
        return start, stop

    def _make(self, name: str) -> tuple[Sound, Waveform]:
        if name in self.paradigm.sounds:
            sound, waveform = self._described(f"{self.key}.sounds.{name}", self.paradigm.sounds[name])
        elif name == SILENCE:
            return Sound(SILENCE, min(self.usual_samples, self.soa)), np.zeros(0, np.float32)
        elif tone := TONE_NAME.fullmatch(name):
            given = SoundSettings(hz=float(tone["hz"]), db=float(tone["db"] or 0))
            sound, waveform = self._described(f"{self.key}: {name}", given)
        elif name in self.alphabet.names:
            number = self.alphabet.names.index(name)
            sound = Sound(f"{self.alphabet.fingerprint}/{number}", self.alphabet.samples)
            waveform = self.alphabet.sounds[number]
        else:
            from_files = self.alphabet.names if self.alphabet.files else ()
            known = [
                *self.paradigm.sounds,
                *self.paradigm.slots,
                *from_files,
                SILENCE,
                "a tone such as 440Hz or 440Hz-6dB",
            ]
            raise unknown(f"sound in {self.key}:", name, known)
        if sound.samples > self.soa:
            raise InputError(
                f"{self.key}: {name} lasts {1000 * sound.samples / SAMPLE_RATE:g} ms, so it would run into the next "
                "sound. Raise soa_ms, or lower duration_ms."
            )
        return sound, waveform

    def _described(self, key: str, given: SoundSettings) -> tuple[Sound, Waveform]:
        if (given.hz is None) == (given.file is None):
            raise InputError(f"{key} needs either hz or file. For an omission, use the name {SILENCE}.")
        if not abs(given.db) <= LARGEST_DB:
            raise InputError(
                f"{key} is at {given.db:g} dB. Give a level relative to the others, within ±{LARGEST_DB} dB."
            )
        if given.duration_ms is None:
            given = replace(given, duration_ms=self.paradigm.duration_ms)
        samples = None if given.duration_ms is None else _duration(f"{key}.duration_ms", given.duration_ms)
        source: float | str
        if given.hz is not None:
            if not 20 <= given.hz < SAMPLE_RATE / 2:
                raise InputError(f"{key} is at {given.hz:g} Hz. Give a frequency from 20 Hz to under 8,000 Hz.")
            source, times = given.hz, np.arange(samples or self.usual_samples) / SAMPLE_RATE
            waveform = np.sqrt(2) * np.sin(2 * np.pi * given.hz * times)
        else:
            source, waveform = _read(key, Path(str(given.file)).expanduser(), samples)
        # The level is set before the ramps, so that a duration deviant equals its standard until it fades.
        scaled = with_ramps(waveform) * 10 ** (given.db / 20)
        return Sound(source, len(scaled), given.db), scaled.astype(np.float32)


def _read(key: str, file: Path, samples: int | None) -> tuple[str, Waveform]:
    """A file's digest, and its first `samples` (by default all) after scaling the whole file to an RMS of 1."""
    if not file.is_file():
        raise InputError(f"{key}.file is {file}, which is not a file. Check the path.")
    waveform = audio.read_stimulus(file, shortest=0, longest=LONGEST_FILE_SECONDS)
    if len(waveform) < (samples or 2 * RAMP_SAMPLES):
        raise InputError(f"{key}: {file} lasts only {1000 * len(waveform) / SAMPLE_RATE:g} ms. Lower duration_ms.")
    if not np.ptp(waveform[:samples]):
        raise InputError(f"{key}: {file} is silent. For an omission, use the name {SILENCE}.")
    return digest(file.read_bytes()), waveform[:samples] / np.sqrt(np.square(waveform, dtype=np.float64).mean())


def _duration(key: str, milliseconds: float | None) -> int:
    if milliseconds is None:
        raise InputError(f"{key} is missing. Give the milliseconds from one onset to the next.")
    if not (isfinite(milliseconds) and 10 <= milliseconds <= 60_000):
        raise InputError(f"{key} is {milliseconds:g}. Give milliseconds, from 10 to 60,000.")
    return to_samples(milliseconds)
