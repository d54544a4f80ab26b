"""When each word is spoken, from a forced aligner's files: Praat TextGrids, or LibriSpeech's .alignment.txt."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path, PurePosixPath

from ostinato.audio.folders import find_files
from ostinato.console import console
from ostinato.datamodules.index import Corpus
from ostinato.datamodules.labels import LabelCollector, clip_metadata, save_words
from ostinato.errors import InputError
from ostinato.label_rules import are_symbols, to_vocabulary_word
from ostinato.textgrids import Interval, join_speaker_tiers, read_tiers
from ostinato.wording import counted

TEXTGRID, TABLE = ".textgrid", ".alignment.txt"
MAX_BYTES = 50_000_000
# A line of an .alignment.txt file: the utterance, its words, and the time at which each word ends.
TABLE_LINE = re.compile(r'(\S+)\s+"([^"]*)"\s+"([^"]*)"')
# ORT-MAU is the tier of words in MAUS.
WORD_TIER = re.compile("words?|ort-mau", re.IGNORECASE)
SUBWORD_TIER = re.compile(r".*(phon|syll).*|mau|mas|kan(-mau)?", re.IGNORECASE)
# An aligner may round the end of the last word up.
SLACK_SECONDS = 0.1


class Alignments:
    """The alignment files under a folder. A sound's own is found by the sound's name."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"--alignments: {folder} is not a folder. Give the folder that holds the alignment files.")
        self.folder = folder
        self._files: dict[str, list[Path]] = defaultdict(list)
        """By the name of the sound, without its folders and suffix."""
        self._open_table: dict[Path, dict[str, list[Interval]]] = {}
        for path in find_files(folder, (TEXTGRID, ".txt")).paths:
            if path.name.lower().endswith(TEXTGRID):
                self._files[path.stem].append(path)
            elif path.name.lower().endswith(TABLE):
                for utterance in read_table(path):
                    self._files[utterance].append(path)

    def check(self, sources: list[str]) -> None:
        """Refuse alignments that match no sound, or one that matches sounds of one name in two folders."""
        owners: dict[tuple[Path, str], PurePosixPath] = {}
        for sound in map(PurePosixPath, sources):
            path = self._file(str(sound))
            if path and (owner := owners.setdefault((path, sound.stem), sound)).parent != sound.parent:
                raise InputError(
                    f"{path} could be the alignment of {owner} or of {sound}. Give each sound its own, in subfolders "
                    "that are named like the sounds'."
                )
        if not owners:
            raise InputError(
                f"--alignments: {self.folder} has no alignment of any sound, such as "
                f"{PurePosixPath(sources[0]).stem}.TextGrid. Check the path, and unpack any archive."
            )

    def words(self, source: str) -> list[Interval] | None:
        """The words in the sound file of this name, or None if it has no alignment."""
        if (path := self._file(source)) is None:
            return None
        if path.name.lower().endswith(TEXTGRID):
            return read_textgrid(path)
        if path not in self._open_table:
            self._open_table = {path: read_table(path)}
        return self._open_table[path][PurePosixPath(source).stem]

    def _file(self, source: str) -> Path | None:
        sound = PurePosixPath(source)
        found = self._files.get(sound.stem, [])
        if len(found) > 1:
            in_same_place = [path for path in found if path.parent == self.folder / sound.parent]
            if len(in_same_place) != 1:
                raise InputError(f"{found[0]} and {found[1]} could both be the alignment of {source}. Remove one.")
            return in_same_place[0]
        return found[0] if found else None


def read_textgrid(path: Path) -> list[Interval]:
    """Return the words of the tier called words, or else of every `SPEAKER - words` tier, or else of the only tier."""
    _check_size(path)
    tiers = read_tiers(path)
    named = [intervals for name, intervals in tiers if WORD_TIER.fullmatch(name)]
    if len(named) == 1:
        return _select_words(named[0], str(path))
    if not named and (joined := join_speaker_tiers(tiers, WORD_TIER.pattern)) is not None:
        return _select_words(joined, str(path))
    if len(tiers) != 1:
        found = ", ".join(name for name, _ in tiers) or "none"
        raise InputError(
            f"{path} must have one tier called words, or a tier 'SPEAKER - words' for each speaker, and has the tiers: "
            f"{found}. Rename those that hold words."
        )
    ((name, intervals),) = tiers
    labels = [interval.text for interval in intervals]
    if SUBWORD_TIER.fullmatch(name) or are_symbols(labels):
        raise InputError(
            f"{path}: its only tier, '{name}', seems to hold phones or syllables ({' '.join(labels[:6])}). Give the "
            "aligner's tier of words. If these are words, rename the tier to words."
        )
    return _select_words(intervals, str(path))


def read_table(path: Path) -> dict[str, list[Interval]]:
    """Each utterance's words. The list of times holds the end of each word, and an empty word is a silence."""
    _check_size(path)
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise InputError(f"{path} isn't UTF-8 text. Save it as UTF-8.") from None
    utterances: dict[str, list[Interval]] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place, row = f"{path}, line {number}", TABLE_LINE.fullmatch(line.strip())
        try:
            if not row:
                raise ValueError
            times = pairwise([0.0, *map(float, row[3].split(","))])
            words = [Interval(*span, text) for span, text in zip(times, row[2].split(","), strict=True)]
        except ValueError:
            raise InputError(
                f'{place}: {line[:60]!r} is not an utterance, its "WORDS,..." and as many "END_TIMES,...". Correct it.'
            ) from None
        if row[1] in utterances:
            raise InputError(f"{place}: {row[1]} has a line already. Remove one of the two.")
        utterances[row[1]] = _select_words(words, place)
    return utterances


def write_words(corpus: Corpus, alignments: Alignments) -> None:
    """Store the words that lie wholly inside a clip of the prepared corpus."""
    collector, rate, files, unaligned = LabelCollector(), corpus.sample_rate, 0, []
    for source, clips in _clips_by_source(corpus):
        files += 1
        if (words := alignments.words(source)) is None:
            unaligned.append(source)
            continue
        _, last_start, last_samples = clips[-1]
        # A file's last part is dropped if it is silent, but then no word lies in that part.
        last_end = max((word.end for word in words), default=0)
        if last_end > (last_start + last_samples) / rate + SLACK_SECONDS:
            raise InputError(
                f"The alignment of {source} has a word that ends at {last_end:g} s, after the sound does. "
                "Check that it belongs to this sound, and that its times are in seconds."
            )
        for clip, clip_start, samples in clips:
            for word in words:
                start, end = round(word.start * rate) - clip_start, round(word.end * rate) - clip_start
                if 0 <= start < end <= samples:
                    collector.add(clip, word.text, start, end)
    labels = collector.labels("word")
    save_words(corpus, labels)
    missing = (
        f" {len(unaligned):,} of {files:,} files have no alignment, such as {unaligned[0]!r}." if unaligned else ""
    )
    console.print(f"Aligned {counted(len(labels.rows), 'word')}, {len(labels.names):,} of them distinct.{missing}")


def _clips_by_source(corpus: Corpus) -> Iterator[tuple[str, list[tuple[int, int, int]]]]:
    """Each file's name, and for each of its clips: the row in the index, the first sample in the file, the length."""
    for source, own in groupby(enumerate(clip_metadata(corpus)), lambda clip: clip[1]["source"]):
        starts = [(clip, round(metadata["start_seconds"] * corpus.sample_rate)) for clip, metadata in own]
        yield source, [(clip, start, int(corpus.clips["samples"][clip])) for clip, start in starts]


def _select_words(intervals: list[Interval], location: str) -> list[Interval]:
    """Return the intervals that hold a word, in its normal spelling. `location` names the file or line in messages."""
    words = [interval._replace(text=text) for interval in intervals if (text := to_vocabulary_word(interval.text))]
    for word in words:
        if not 0 <= word.start < word.end < math.inf:
            raise InputError(
                f"{location}: '{word.text}' lasts from {word.start:g} to {word.end:g} s. Correct its times."
            )
    phrases = [word for word in words if " " in word.text]
    if len(phrases) > len(words) / 2:
        raise InputError(
            f"{location} holds a transcript rather than the times of words: the interval at {phrases[0].start:g} s is "
            f"'{phrases[0].text[:60]}'. Run a forced aligner on it, and give the aligner's output."
        )
    return sorted(words)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, too large for an alignment. Split it.")
