"""Sequences of notes from MIDI files and of phonemes from transcripts, and their complexity at equal length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import nan
from pathlib import Path
from statistics import fmean, median_high

import pandas as pd

from ostinato.audio import find_files
from ostinato.errors import InputError
from ostinato.probes.structure import midi, transcripts
from ostinato.probes.structure.complexity import lempel_ziv
from ostinato.wording import counted

SUFFIXES = (*midi.SUFFIXES, ".txt")
# A piece doesn't set the common length if it has fewer notes than this, or than this share of the median piece.
MIN_NOTES = 16
MIN_SHARE_OF_MEDIAN = 0.1


@dataclass(frozen=True)
class Symbols:
    """The notes of one piece, or the phonemes of one utterance."""

    source: str
    """The file or folder that the user named."""
    name: str
    kind: str
    """notes or phonemes."""
    items: list[int] | list[str]


def read(source: Path | str) -> tuple[list[Symbols], list[str]]:
    """The sequences in a file or under a folder, and notes on the folder's other files."""
    source = Path(source)
    if not source.is_dir():
        return list(_read_file(source, source)), []
    sequences: list[Symbols] = []
    skipped = []
    contents = find_files(source, SUFFIXES)
    for file in contents.paths:
        try:
            sequences += _read_file(source, file)
        except InputError as error:
            skipped.append(str(error))
    # Beside MIDI files, a text file is a licence or a README.
    sequences = [sequence for sequence in sequences if sequence.kind == "notes"] or sequences
    if not sequences:
        raise InputError(f"{source} holds no readable {', '.join(SUFFIXES)} file. {' '.join(skipped[:1])}".strip())
    notes = [f"Skipped {counted(len(skipped), 'file')} in {source}. The first: {skipped[0]}"] if skipped else []
    return sequences, notes + contents.notes()


def common_length(sequences: list[Symbols]) -> int:
    """The length to cut all sequences to: the utterances' mean, as in the paper, or else that of the shortest piece.

    Very short pieces, such as a jingle among sonatas, don't count.
    """
    if utterances := [len(sequence.items) for sequence in sequences if sequence.kind == "phonemes"]:
        return max(int(fmean(utterances)), 2)
    lengths = [len(sequence.items) for sequence in sequences]
    pieces = [length for length in lengths if length >= MIN_NOTES] or [median_high(lengths)]
    least = MIN_SHARE_OF_MEDIAN * median_high(pieces)
    return max(min(length for length in pieces if length >= least), 2)


def table(sequences: Iterable[Symbols], length: int) -> pd.DataFrame:
    """The complexity of each sequence's first `length` symbols; NaN if it has fewer."""
    rows = []
    for sequence in sequences:
        complexity = lempel_ziv(sequence.items[:length]) if len(sequence.items) >= length else nan
        rows.append((sequence.source, sequence.name, sequence.kind, len(sequence.items), complexity))
    return pd.DataFrame(rows, columns=["input", "sequence", "kind", "length", "lempel_ziv"])


def _read_file(source: Path, file: Path) -> Iterator[Symbols]:
    if file.suffix.lower() not in SUFFIXES:
        raise InputError(f"{file} is neither MIDI nor a transcript. Give a {', '.join(SUFFIXES)} file.")
    if file.suffix.lower() in midi.SUFFIXES:
        yield Symbols(str(source), str(file), "notes", midi.pitches(file))
    else:
        for line, phonemes in transcripts.utterances(file).items():
            yield Symbols(str(source), f"{file}:{line}", "phonemes", phonemes)
