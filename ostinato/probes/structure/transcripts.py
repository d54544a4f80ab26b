"""The sequences of phonemes in a text file."""

import re
import unicodedata
from collections import Counter
from pathlib import Path

from ostinato.errors import InputError
from ostinato.label_rules import is_pause_or_noise

SYMBOL = re.compile(r'[^\s,;|"]+')
UTTERANCE_ID = re.compile(r"\S*\d[-_]\d\S*")
NUMBER = re.compile(r"\d[\d.]+")
STRESSED_VOWEL = re.compile(r"[AEIOU][A-Z][012]", re.IGNORECASE)
# ARPAbet and IPA symbols have at most this many letters, not counting marks of stress and length.
MAX_PHONEME_LETTERS = 4


def utterances(file: Path) -> dict[int, list[str]]:
    """Return each utterance's phonemes, without pauses, by line number. One phoneme a line is a single utterance."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{file} isn't UTF-8 text. Save it as UTF-8.") from None
    lines = {
        number: [symbol for symbol in SYMBOL.findall(line) if not is_pause_or_noise(symbol)]
        for number, line in enumerate(text.splitlines(), 1)
    }
    lines = _without_ids({number: symbols for number, symbols in lines.items() if symbols})
    all_symbols = [symbol for symbols in lines.values() for symbol in symbols]
    if not all_symbols:
        raise InputError(f"{file} holds no phonemes. Write one utterance a line, with spaces between phonemes.")
    phonemes_are_numbers = all(map(str.isdecimal, all_symbols))
    for symbol in dict.fromkeys(all_symbols):
        letters = sum(unicodedata.category(character) in ("Lu", "Ll", "Lo") for character in symbol)
        is_word = letters > MAX_PHONEME_LETTERS
        is_stray_number = NUMBER.fullmatch(symbol) and not phonemes_are_numbers
        if is_word or is_stray_number or UTTERANCE_ID.fullmatch(symbol):
            line = next(number for number, symbols in lines.items() if symbol in symbols)
            raise InputError(
                f"{file}, line {line}, holds {'words' if is_word else 'numbers'} such as '{symbol}'. "
                "Give phonemes with spaces between them, after an id at most, and no title, header or times."
            )
    if all(len(symbols) <= 1 for symbols in lines.values()):
        return {1: all_symbols}
    return {number: symbols for number, symbols in lines.items() if symbols}


def _without_ids(lines: dict[int, list[str]]) -> dict[int, list[str]]:
    """Remove ids such as 19-198-0000. Remove shorter ones, such as utt1, only if every line starts with one."""
    counts = Counter(symbol for symbols in lines.values() for symbol in symbols)

    def starts_with_short_id(symbols: list[str]) -> bool:
        first = symbols[0]
        # With only one line to go by, a short symbol could as well be a phoneme that occurs once.
        if len(symbols) == 1 or (len(lines) == 1 and len(first) <= 3):
            return False
        return counts[first] == 1 and bool(re.search(r"\d", first)) and not STRESSED_VOWEL.fullmatch(first)

    all_have_ids = all(map(starts_with_short_id, lines.values()))
    return {
        number: symbols[1:] if all_have_ids or UTTERANCE_ID.fullmatch(symbols[0]) else symbols
        for number, symbols in lines.items()
    }
