"""Sounds with tables of events, read from a user's files or built from an experiment. This needs no torch."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import soundfile

from ostinato import audio
from ostinato.audio import SAMPLE_RATE, Waveform
from ostinato.errors import InputError
from ostinato.files import atomic
from ostinato.models.abilities import SurpriseMethod
from ostinato.models.stimulus import MAX_SECONDS
from ostinato.probes.structure import events as event_tables
from ostinato.probes.structure.protocols import Catalogue, Protocol
from ostinato.probes.structure.settings import from_keywords
from ostinato.probes.structure.trials import Trial, TrialSet

if TYPE_CHECKING:
    from ostinato.models.base import Model

# A column that only the events of an experiment's trials have.
COMPARED_IN = "compared_in"


@dataclass(frozen=True)
class Recording:
    """Mono samples at 16 kHz, and a table of events with `onset` and `duration` in seconds."""

    name: str
    waveform: Waveform
    events: pd.DataFrame
    seed: int = 0
    """Decides the negatives."""
    duration: float | None = None
    """Seconds, for the events whose own duration is missing or 0."""
    identity: str | None = None
    """The column that names each event's sound. It may be left out where the table leaves no doubt."""
    skip: Iterable[str] = ()
    """Values that mark rows which aren't sounds, such as response."""

    def __post_init__(self) -> None:
        if self.duration is not None and not 0 < self.duration < inf:
            raise InputError(f"--duration is {self.duration}. Give a number of seconds above 0.")
        values = [self.skip] if isinstance(self.skip, str | int) else self.skip
        object.__setattr__(self, "skip", tuple(map(str, values)))

    @classmethod
    def read(
        cls,
        sound: Path | str,
        events: Path | str,
        seed: int = 0,
        *,
        duration: float | None = None,
        identity: str | None = None,
        skip: Iterable[str] = (),
        model: "Model | None" = None,
    ) -> Self:
        """Read a sound file and its events. For a TextGrid, `identity` names the tier.

        A sound over 120 s is refused before it is decoded whole, unless `model` is one that scores any length.
        """
        table = event_tables.read(events, tier=identity)
        longest = length_limit(model.abilities.surprise if model else None)
        is_causal = bool(model and model.abilities.is_causal)
        try:
            waveform = audio.read_stimulus(Path(sound).expanduser(), 0, longest, causal=is_causal)
        except audio.WrongLength:
            hint = "" if model else " For a model that scores a whole sound in one pass, give Recording.read model=."
            raise InputError(f"{too_long(str(sound))}{hint}") from None
        return cls(f"{sound} with {events}", waveform, table, seed, duration, identity, skip)

    def write(self, folder: Path | str, gain: float) -> None:
        """Write NAME.wav, scaled by `gain`, and NAME.tsv."""
        # A recording that was read from files is named by their paths, which must not lead out of the folder.
        parts = [part for part in self.name.split("/") if part not in ("", "..")]
        stem = Path(folder).expanduser().joinpath(*parts)
        # libsndfile reports a failed write as a RuntimeError with no errno, so Python writes the file.
        encoded = io.BytesIO()
        soundfile.write(encoded, gain * self.waveform, SAMPLE_RATE, subtype="FLOAT", format="WAV")
        with atomic(Path(f"{stem}.wav")) as staged:
            staged.write_bytes(encoded.getbuffer())
        event_tables.write(self.events, Path(f"{stem}.tsv"))


def length_limit(method: SurpriseMethod | None) -> float:
    """The seconds that a recording may last. Only a pass for each element makes a long one too costly."""
    return MAX_SECONDS if method is None or method.passes == "one for each element" else inf


def refuse_if_too_long(sound: Path) -> None:
    try:
        audio.read_within(sound, 0, MAX_SECONDS)
    except audio.WrongLength:
        raise too_long(str(sound)) from None


def too_long(name: str) -> InputError:
    return InputError(
        f"{name} is too long: the limit is {MAX_SECONDS} s. You can score it in excerpts, but each event's surprise "
        "depends on all of its excerpt, later audio included. So compare only events of one excerpt, or of excerpts "
        "that are made alike. A causal checkpoint's folder takes a sound of any length."
    )


def build_trials(experiment: str, **settings: Any) -> list[Recording]:
    """An experiment's trials and their twins, such as build_trials("repeated_tones/cycle5", trials=5).

    Keywords are those of the config's `structure` section.
    """
    protocols = Catalogue(from_keywords(settings)).protocols(experiment)
    return [recording for protocol in protocols for recording in recordings(protocol)]


def recordings(protocol: Protocol) -> Iterator[Recording]:
    """Every trial of a protocol, named CONDITION/VARIANT-NUMBER, where CONDITION is the path in metric names."""
    for number, draw in enumerate(protocol.draws):
        compared = _compared_in(draw)
        for trial in draw.trials:
            stimulus = protocol.stimulus(trial, number)
            starts = protocol.onsets(trial, number)
            blocks, repetitions, positions = zip(*trial.labels(), strict=True)
            columns = {
                "onset": starts / SAMPLE_RATE,
                "duration": [protocol.alphabet.length(sound) / SAMPLE_RATE for sound in trial.sounds],
                "trial_type": [protocol.alphabet.names[sound] for sound in trial.sounds],
                "condition": protocol.name,
                "variant": trial.variant,
                "trial": number,
                "element": range(len(starts)),
                "block": blocks,
                "repetition": repetitions,
                "position": positions,
                COMPARED_IN: [" ".join(compared[trial, place]) or "none" for place in range(len(starts))],
            }
            if protocol.rule:
                scored_starts, scored_stops = np.array(stimulus.spans).T
                columns["role"] = trial.roles
                columns["scored_onset"] = scored_starts / SAMPLE_RATE
                columns["scored_duration"] = (scored_stops - scored_starts) / SAMPLE_RATE
            name = f"{protocol.name}/{trial.variant}-{number:03d}"
            yield Recording(name, stimulus.waveform, pd.DataFrame(columns), stimulus.seed)


def _compared_in(draw: TrialSet) -> defaultdict[tuple[Trial, int], list[str]]:
    """For each element, the differences that it enters, each marked + or - for its side."""
    compared = defaultdict(list)
    for measure in (measure for measure in draw.measures if measure.minus):
        plus = set(measure.plus)
        for element in measure.elements():
            compared[element.trial, element.place].append(measure.name + ("+" if element in plus else "-"))
    return compared
