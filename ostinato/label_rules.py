"""The rules for pauses and for spelling that events, transcripts, alignments and class names share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

# The marks of Kaldi and MFA (<eps>, sil, spn), MAUS (<p:>), FAVE (sp, {BR}), Sphinx (++NOISE++), TIMIT (h#, pau, epi)
# and transcribers ([noise], (laughs), #, _, ...). "silence" and "pause" are words.
PAUSE_OR_NOISE = re.compile(
    r"<.*>|\[.*\]|\{.*\}|\(.*\)|\+\+?\w+\+\+?|!?(sil|spn|nsn)(_[bies])?|sp|pau|epi|h#|[#_…]+|\.{2,}", re.IGNORECASE
)
APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc", "'"))
# A hyphen, a plus sign and a leading decimal point are part of a label, as in CS-, -6dB and .5kHz.
PUNCTUATION = ",;:!?\"'()¡¿«»“”„\u2013\u2014\u3001\u3002 "
FILE_NAME = re.compile(r".+\.[a-z][a-z\d]{2,3}", re.IGNORECASE)
# Symbols of phonetic alphabets, note names and condition codes have at most this many letters.
MAX_SYMBOL_LETTERS = 2


def is_pause_or_noise(label: str) -> bool:
    return bool(PAUSE_OR_NOISE.fullmatch(label.strip()))


def normalize_word(word: str) -> str:
    """Return `word` in lower case and NFKC, with plain apostrophes and spaces, and no punctuation at either end."""
    text = " ".join(unicodedata.normalize("NFKC", word).lower().translate(APOSTROPHES).split())
    return re.sub(rf"^([{PUNCTUATION}]|\.(?!\d))+", "", text).rstrip(f"{PUNCTUATION}.")


def to_vocabulary_word(label: str) -> str:
    """Return an aligned label's normal spelling, or the empty string if it is a pause, a noise or only punctuation."""
    word = normalize_word(label)
    return "" if is_pause_or_noise(label) or is_pause_or_noise(word) else word


def are_symbols(labels: Iterable[str]) -> bool:
    """Return whether most labels are symbols rather than words. Pauses, noises and empty labels don't count."""
    counts = Counter[bool]()
    for label, count in Counter(labels).items():
        if label and not is_pause_or_noise(label):
            categories = [unicodedata.category(character) for character in label]
            # In a script without letter case, such as Chinese, one character may be a word.
            is_symbol = "Lo" not in categories and categories.count("Lu") + categories.count("Ll") <= MAX_SYMBOL_LETTERS
            counts[is_symbol] += count
    return counts[True] > counts[False]


def unify_spellings(labels: Iterable[str]) -> list[str]:
    """Return the labels, each replaced by the first that is the same word.

    Letter case and punctuation are significant in file names, and among symbols, such as SAMPA's S and s, or a and a:.
    """
    labels = list(labels)
    has_symbols = are_symbols(labels)
    first_by_key: dict[str, str] = {}
    unified = {}
    for label in dict.fromkeys(labels):
        word = "" if has_symbols or FILE_NAME.fullmatch(label) else normalize_word(label)
        unified[label] = first_by_key.setdefault(word or unicodedata.normalize("NFC", label), label)
    return [unified[label] for label in labels]
