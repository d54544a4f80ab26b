"""Reads Praat's TextGrid files in their long, short and chronological text formats.

All three are a sequence of numbers, quoted strings and flags, and Praat ignores any other text, such as `xmin =`. This
module does the same. praatio searches for that other text, and so misreads exponents, signs and truncated files.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

from ostinato.errors import InputError

CHRONOLOGICAL_HEADER = "Praat chronological TextGrid text file"
INTERVAL_TIER, POINT_TIER = "IntervalTier", "TextTier"
TOKEN = re.compile(
    r"""
    "(?P<string>(?:[^"]|"")*+)"(?!\S)
    | (?P<number>[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)(?![^\s!])
    | (?P<flag><exists>|<absent>)
    | (?P<malformed>["\d+.-]\S*)
    | !.* | \[[\d ]*\] | [^\s="]+  # A comment, an index and a key are ignored.
    """,
    re.VERBOSE,
)


class Interval(NamedTuple):
    """Times are in seconds. A point ends where it starts."""

    start: float
    end: float
    text: str


class Tier(NamedTuple):
    name: str
    has_intervals: bool
    end: float
    entries: list[Interval]


def read_tiers(path: Path) -> list[tuple[str, list[Interval]]]:
    """Return each tier's name and its labelled intervals or points."""
    content = path.read_bytes()
    try:
        # Praat saves as UTF-16, with a byte order mark, whenever a label isn't ASCII.
        parser = _Parser(path, "\n".join(content.decode(json.detect_encoding(content)).splitlines()))
    except UnicodeError:
        raise InputError(
            f"{path} isn't a readable TextGrid: it isn't UTF-8 or UTF-16 text, and may be Latin-1 or binary. In Praat, "
            "choose UTF-8 in the text writing settings, and use Save as text file."
        ) from None
    return [(tier.name, [entry for entry in tier.entries if entry.text]) for tier in parser.read_tiers()]


def join_speaker_tiers(tiers: list[tuple[str, list[Interval]]], name_pattern: str) -> list[Interval] | None:
    """Return the sorted entries of all tiers named `SPEAKER - NAME`, as aligners write them, or None without any."""
    matching = [entries for name, entries in tiers if re.fullmatch(f".+ - ({name_pattern})", name, re.IGNORECASE)]
    return sorted(entry for entries in matching for entry in entries) if matching else None


class _Parser:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        # In reverse, so that `pop` returns the next token.
        self.tokens = [token for token in TOKEN.finditer(text) if token.lastgroup][::-1]

    def read_tiers(self) -> list[Tier]:
        header = [token["string"] or "" for token in self.tokens[:-3:-1]]
        is_chronological = header[:1] == [CHRONOLOGICAL_HEADER]
        if not is_chronological and not (header[1:] == ["TextGrid"] and header[0].startswith("ooTextFile")):
            raise InputError(
                f"{self.path} isn't a readable TextGrid: it doesn't start with File type = \"ooTextFile\" and Object "
                'class = "TextGrid". Open it in Praat, and use Save as text file.'
            )
        del self.tokens[-1 if is_chronological else -2 :]
        if (start := self._read_time()) < 0:
            raise InputError(f"{self.path} starts at {start:g} s. In Praat, shift its times so that it starts at 0.")
        self._read_time()
        tiers = self._read_chronological() if is_chronological else self._read_tier_by_tier()
        if self.tokens:
            raise self._make_error(self.tokens[-1], "the end of the file, by its stated sizes")
        return tiers

    def _read_tier_by_tier(self) -> list[Tier]:
        tiers = []
        has_tiers = self._read("flag", "<exists>") == "<exists>"
        for _ in range(self._read_count() if has_tiers else 0):
            tiers.append(tier := self._read_tier_header())
            tier.entries.extend(self._read_entry(tier) for _ in range(self._read_count()))
        return tiers

    def _read_chronological(self) -> list[Tier]:
        tiers = [self._read_tier_header() for _ in range(self._read_count())]
        while self.tokens:
            token, tier_number = self.tokens[-1], self._read_count()
            if not 1 <= tier_number <= len(tiers):
                raise self._make_error(token, f"a tier's number, from 1 to {len(tiers)}")
            tiers[tier_number - 1].entries.append(self._read_entry(tiers[tier_number - 1]))
        # This format states no number of entries, but intervals always reach their tier's end.
        if any(tier.has_intervals and not (tier.entries and tier.entries[-1].end >= tier.end) for tier in tiers):
            raise self._make_truncation_error()
        return tiers

    def _read_tier_header(self) -> Tier:
        tier_class = self._read("string", f'"{INTERVAL_TIER}" or "{POINT_TIER}"', f"{INTERVAL_TIER}|{POINT_TIER}")
        name, _, end = self._read_text(), self._read_time(), self._read_time()
        return Tier(name, tier_class == INTERVAL_TIER, end, [])

    def _read_entry(self, tier: Tier) -> Interval:
        start = self._read_time()
        return Interval(start, self._read_time() if tier.has_intervals else start, self._read_text())

    def _read_time(self) -> float:
        return float(self._read("number", "a time such as 1.25"))

    def _read_count(self) -> int:
        return int(self._read("number", "a number of tiers or entries", r"\d{1,9}"))

    def _read_text(self) -> str:
        return self._read("string", "text in quote marks, with any inside it doubled").replace('""', '"').strip()

    def _read(self, token_type: str, expected: str, pattern: str | None = None) -> str:
        """Consume the next token, which must be of `token_type` and match `pattern`. `expected` describes it."""
        if not self.tokens:
            raise self._make_truncation_error()
        token = self.tokens.pop()
        if token.lastgroup != token_type or (pattern and not re.fullmatch(pattern, token[token_type])):
            raise self._make_error(token, expected)
        return token[token_type]

    def _make_error(self, token: re.Match[str], expected: str) -> InputError:
        line_number = self.text.count("\n", 0, token.start()) + 1
        return InputError(
            f"{self.path} isn't a readable TextGrid: line {line_number} has {token[0][:40]} in place of {expected}. "
            "Correct that line, or save the file again from Praat."
        )

    def _make_truncation_error(self) -> InputError:
        return InputError(
            f"{self.path} is cut short: it has fewer tiers or intervals than it states. Copy it again, or save it "
            "again from Praat."
        )
