"""Reports for people and for programs. Text is never read as markup, for it holds users' names."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

_UNLIMITED_WIDTH = 10_000
_SWITCH_NAMES = {
    "routed": "a routed network",
    "embedded": "the embedded switch",
    "bmv2": "BMv2",
    "p4runtime": "P4Runtime switches",
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def _console() -> Console:
    width = None if sys.stdout.isatty() else _UNLIMITED_WIDTH
    return _Console(markup=False, emoji=False, highlight=False, width=width)


def show(*parts: RenderableType) -> None:
    """Prints each part on lines of its own. Only a terminal's width wraps them."""
    console = _console()
    for part in parts:
        console.print(part)


def show_live(screens: Iterable[RenderableType]) -> None:
    """Fills the terminal with each in turn."""
    with Live(console=_console(), screen=True, auto_refresh=False) as live:
        for screen in screens:
            live.update(screen, refresh=True)


def show_json(**report: object) -> None:
    """Prints one object on one line. `report` may hold dataclasses."""
    print(json.dumps(report, default=asdict), flush=True)


def heading(title: str, detail: str = "") -> Text:
    return Text.assemble((title, "bold"), f" {detail}" if detail else "")


def table(
    labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[RenderableType]]
) -> Table:
    """A table whose `labels` columns are set left, and whose `figures` columns are set right."""
    result = Table(box=None, pad_edge=False, header_style="dim")
    for name in labels:
        result.add_column(name, overflow="fold")
    for name in figures:
        result.add_column(name, overflow="fold", justify="right")
    for row in rows:
        result.add_row(*row)
    return result


def name_switch(kind: str) -> str:
    """`kind` may join several kinds with `+`."""
    return " and ".join(_SWITCH_NAMES.get(part, part) for part in kind.split("+"))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_count(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if round(1000 * count / size, 1) >= 1000:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_seconds(value: float) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6))
    unit, size = next((entry for entry in units if entry[1] <= value), ("ns", 1e-9))
    return f"{value / size:.5g} {unit}"
