"""Keeps messages short however many things they are about."""

from collections.abc import Iterable


def some_of(names: Iterable[str], most: int = 12, last: str = "") -> str:
    """Lists the first names, and counts the rest. `last` is a word in place of the last comma."""
    words = list(names)
    if len(words) > most:
        words[most:], last = [f"{len(words) - most} more"], last or "and"
    if last:
        words[-2:] = [f" {last} ".join(words[-2:])]
    return ", ".join(words)
