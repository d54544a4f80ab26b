"""The terminal."""

from rich.console import Console

# Paths and names are users' text, so brackets in them must not be read as markup.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
