"""Keeps a spreadsheet from running users' text as a formula when it opens one of our tables."""

import re
from typing import Any

FORMULA_STARTS = tuple("=+-@\t\r")
SIGNED_NUMBER = re.compile(r"[+-][\d.,]+([eE][+-]?\d+)?")


def as_text(cell: Any) -> Any:
    """The cell, with an apostrophe before it if a spreadsheet would run it as a formula."""
    looks_like_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    if looks_like_formula and not SIGNED_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def as_typed(cell: str) -> str:
    """The cell without the apostrophe that `as_text` gave it."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell
