"""Which files share a recording or a speaker, going by their names. Training and the transfer probe both use this."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import PurePosixPath

from ostinato.errors import InputError

WORD = re.compile(r"[^\W_]+")
# The end of a name that numbers a part of a longer recording, such as _part2, -seg03_0_10 or " (chunk 4)".
# After pt, which is also a language code, a longer number is an id.
PART_SUFFIX = re.compile(
    r"[\W_]*(?<![^\W\d_])(?:part|segment|seg|chunk|pt(?![ _.-]?\d{4}))[ _.-]?\d+[\d\W_]*$", re.IGNORECASE
)
# A prefix that marks the number after it as a speaker's or a recording's. "Speaker_3" is read as one word.
ID_PREFIX = re.compile(
    r"(?<![^\W_])(speaker|spk|talker|actor|subject|subj|sub|participant|recording|rec|s|p)[\W_]*(?=\d)"
)
# A take, such as 3, part2 or b, which any recording may have.
TAKE = r"(?:take|part|segment|seg|chunk|clip|utterance|utt|repetition|rep|trial|sample)?\d*|[a-z]"
# A word such as 12, ann1, 1ann or b, which may count clips rather than name a recording.
COUNTER = r"[^\W\d_]*\d+|\d+[^\W\d_]+|[a-z]"


def strip_part_number(name: str) -> str:
    """Return the recording of a path without a suffix: talk for talk_part2 and talk/chunk_07, and else the path."""
    directory, slash, stem = name.rpartition("/")
    if recording := PART_SUFFIX.sub("", stem):
        return directory + slash + recording
    return directory or name


def infer_recordings(
    corpus_name: str, clip_names: Sequence[str], labels: Sequence[str], pattern: str | None, pattern_key: str
) -> list[str]:
    """Return each clip's recording or speaker, in a corpus with a directory for each class.

    `clip_names` are paths below the class's directory, and `pattern_key` is the config key that sets `pattern`.
    Without a pattern, the recording is the first word of the path that varies within a class. If two such recordings
    share another word, that word could be the speaker, and the corpus is refused.
    """
    stems = [name.rpartition(".")[0] for name in clip_names]
    if pattern:
        return match_recordings(stems, pattern, pattern_key)
    # Imported here so that `prepare` and its workers don't load pandas.
    import pandas as pd

    names = [_strip_part_number_in_class(stem, label) for stem, label in zip(stems, labels, strict=True)]
    columns = zip_longest(*map(_split_words, names, labels), fillvalue="")
    words = pd.DataFrame(dict(enumerate(columns)), dtype=object)
    varying = words.loc[:, words.groupby(pd.Series(labels)).nunique().max() > 1]
    if varying.empty:
        return [PurePosixPath(name).name for name in names]
    recordings = varying.iloc[:, 0]
    others = pd.concat([varying[column] for column in varying])
    # A majority decides, because some of a set of hashes look like counters too.
    if (recordings.str.fullmatch(COUNTER) & ~recordings.str.match(ID_PREFIX)).mean() > 0.5:
        letters = recordings.str.replace(r"\d", "", regex=True)
        if letters.groupby(pd.Series(labels)).nunique().max() > 1:
            others = pd.concat([others, letters])
    else:
        others = others[~others.str.fullmatch(TAKE)]
    pairs = pd.DataFrame({"word": others, "recording": recordings[others.index]}).drop_duplicates()
    shared = pairs[(pairs.word != "") & pairs.word.duplicated(keep=False)]
    if not shared.empty:
        word = shared.word.iloc[0]
        first, second = shared.index[shared.word == word][:2]
        raise InputError(
            f"The names in {corpus_name} don't show which clips share a speaker or recording: "
            f"{labels[first]}/{clip_names[first]} and {labels[second]}/{clip_names[second]} could be from "
            f"'{recordings[first]}' and '{recordings[second]}', or both from '{word}'. Set "
            f"{pattern_key} to a regular expression that finds it, such as '^[^_]+' (up to the "
            "first _), '([^_]+)$' (after the last _) or '.*' (each clip is its own)."
        )
    return recordings.tolist()


def match_recordings(stems: Sequence[str], pattern: str, pattern_key: str) -> list[str]:
    """Return the recording of each path without a suffix: the pattern's first group, or else its whole match."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"{pattern_key} is {pattern!r}, which is no regular expression ({error}). Correct it."
        ) from None
    recordings = []
    for stem in stems:
        match = expression.search(stem)
        if not match or not (found := match[1 if expression.groups else 0]):
            raise InputError(f"{pattern_key} finds nothing in {stem!r}: it is {pattern!r}. Correct it.")
        recordings.append(found)
    return recordings


def _strip_part_number_in_class(stem: str, label: str) -> str:
    """As `strip_part_number`, but dog_seg1 of class dog names no recording, so its number counts clips."""
    recording = strip_part_number(stem)
    return stem if WORD.findall(recording.lower()) == WORD.findall(label.lower()) else recording


def _split_words(name: str, label: str) -> list[str]:
    """Return a path's words without the class's name. A directory is one word, so Ann Lee and Ann Ray stay distinct."""
    *directories, stem = name.lower().split("/")
    words = WORD.findall(ID_PREFIX.sub(r"\1", stem))
    for word in WORD.findall(label.lower()):
        # A number counts as the class's name only at the front, where it can't be the take.
        if word in (words[:1] if word.isdigit() else words) and len(words) > 1:
            words.remove(word)
    return [*directories, *words]
