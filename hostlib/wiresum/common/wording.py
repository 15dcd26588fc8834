"""Keeps messages short however many things they are about."""

from collections.abc import Iterable


def some_of(names: Iterable[str], most: int = 12) -> str:
    """Lists the first names, and counts the rest."""
    listed = list(names)
    named = ", ".join(listed[:most])
    return f"{named} and {len(listed) - most} more" if len(listed) > most else named
