"""Praat's three text formats, as Praat and other programs write them."""

from pathlib import Path

import pytest

from ostinato.errors import InputError
from ostinato.textgrids import read_tiers

LONG = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0.0
xmax = 3.0
tiers? <exists>
size = 2
item []:
\titem [1]:
\t\tclass = "IntervalTier"
\t\tname = "words"
\t\txmin = 0
\t\txmax = 3.0
\t\tintervals: size = 2
\t\t\tintervals [1]:
\t\t\t\txmin = 0
\t\t\t\txmax = 0.25
\t\t\t\ttext = ""
\t\t\tintervals [2]:
\t\t\t\txmin = 0.25
\t\t\t\txmax = 3.0
\t\t\t\ttext = "amber"
\titem [2]:
\t\tclass = "TextTier"
\t\tname = "accents"
\t\txmin = 0
\t\txmax = 3.0
\t\tpoints: size = 1
\t\t\tpoints [1]:
\t\t\t\tnumber = 0.5
\t\t\t\tmark = "H"
"""
CHRONOLOGICAL = '''"Praat chronological TextGrid text file"
0 3   ! Time domain.
2   ! Number of tiers.
"IntervalTier" "words" 0 3
"TextTier" "accents" 0 3

! words:
1 0 0.25
""

! words:
1 0.25 3
"amber"

! accents:
2 0.5
"H"'''
SHORT = '"ooTextFile short"\n"TextGrid"\n0 3 <exists> 2\n"IntervalTier" "words" 0 3 2\n0 .25 ""\n.25 3 "amber"\n'
SHORT += '"TextTier" "accents" 0 3 1\n5e-1 "H"'


def read_text(text):
    Path("a.TextGrid").write_text(text, "utf-8", newline="")
    return read_tiers(Path("a.TextGrid"))


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        SHORT,
        CHRONOLOGICAL,
        LONG.replace("number =", "time ="),
        LONG.replace(" = ", "="),
        LONG.replace("\n", "\r"),
    ],
    ids=["long", "short", "chronological", "time key", "no spaces", "carriage returns"],
)
def test_every_text_format_gives_the_same_tiers(text):
    assert read_text(text) == [("words", [(0.25, 3, "amber")]), ("accents", [(0.5, 0.5, "H")])]


@pytest.mark.parametrize("label", ["item [1]:", "intervals [2]", "no! 5", "two\nlines", "xmin = -1", 'say "a" 2'])
def test_a_label_may_contain_the_formats_own_syntax(label):
    assert read_text(LONG.replace("amber", label.replace('"', '""')))[0] == ("words", [(0.25, 3, label)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG.replace("xmax = 0.25", "xmax = 0,25"), "line 17 has 0,25 in place of a time"),
        (LONG.replace("amber", 'a"b'), 'line 22 has "a"b" in place of text in quote marks'),
        (LONG.replace("points: size = 1", "points: size = 0"), "line 30 has 0.5 in place of the end of the file"),
        (LONG.replace("intervals: size = 2", "intervals: size = 1"), 'line 20 has 0.25 in place of "IntervalTier"'),
        (LONG.replace("xmin = 0.0", "xmin = -1"), "starts at -1 s"),
        (LONG.replace('"TextGrid"', '"PitchTier"'), "doesn't start with"),
        (CHRONOLOGICAL.replace("2 0.5", "3 0.5"), "line 16 has 3 in place of a tier's number"),
        (CHRONOLOGICAL.partition("1 0.25 3")[0], "cut short"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_file_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)
