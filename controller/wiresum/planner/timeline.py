"""Draws when each link carries what."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wiresum.common.plots import drawing
from wiresum.common.schedule import Schedule
from wiresum.planner.checker import LinkTimes
from wiresum.planner.graph import Graph

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINKS = 48
_MOST_LEGEND_ENTRIES = 20
_UNITS = (("s", 1.0), ("ms", 1e-3), ("\N{MICRO SIGN}s", 1e-6), ("ns", 1e-9))


class _Bar(NamedTuple):
    start: float
    length: float
    label: str
    add: bool


_Bars = dict[tuple[str, str], list[_Bar]]


def draw_timeline(graph: Graph, schedule: Schedule, path: Path) -> None:
    """One row for each of the busiest links, coloured by job or by where a chunk comes from."""
    bars = _bars(graph, schedule)
    with drawing(path, "", (11, 2.2 + 0.2 * min(len(bars), _MOST_LINKS))) as figure:
        _draw(figure, schedule, bars)


def _draw(figure: "Figure", schedule: Schedule, bars: _Bars) -> None:
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    busy = sorted(bars, key=lambda link: -sum(bar.length for bar in bars[link]))[:_MOST_LINKS]
    labels = dict.fromkeys(_label(schedule, number) for number in range(len(schedule.chunks)))
    palette = colormaps["tab10" if len(labels) <= 10 else "tab20"]
    colours = {label: palette(number % palette.N) for number, label in enumerate(labels)}
    unit, seconds = next((u for u in _UNITS if u[1] <= schedule.predicted_seconds), _UNITS[-1])
    scale = schedule.model.epoch / seconds

    axes = figure.subplots()
    for row, link in enumerate(busy):
        axes.broken_barh(
            [(bar.start * scale, bar.length * scale) for bar in bars[link]],
            (row - 0.4, 0.8),
            facecolors=[(colours[bar.label], 0.45 if bar.add else 1.0) for bar in bars[link]],
            edgecolor="white",
            linewidth=0.3 if len(bars[link]) < 200 else 0,
        )
    axes.set_yticks(range(len(busy)), [f"{a} \N{RIGHTWARDS ARROW} {b}" for a, b in busy], size=8)
    axes.set_ylim(len(busy) - 0.4, -0.6)
    axes.set_xlim(0, schedule.epochs * scale * 1.02)
    axes.set_xlabel(f"Predicted time ({unit})")
    shown = "" if len(busy) == len(bars) else f" ({len(busy)} of {len(bars):,})"
    axes.set_ylabel(f"Links, busiest first{shown}")
    axes.set_title(
        f"{', '.join(job.name for job in schedule.jobs)}: {schedule.epochs * scale:.4g} {unit}, "
        f"{schedule.gap:.1%} above the lower bound"
    )
    bound = schedule.lower_bound_epochs * scale
    handles = [axes.axvline(bound, color="black", linestyle="--", linewidth=1, label="lower bound")]
    keys = [Patch(color=colour, label=label) for label, colour in colours.items()]
    if len(keys) > _MOST_LEGEND_ENTRIES:
        keys = []
    if any(transfer.add for transfer in schedule.transfers):
        keys.append(Patch(color="grey", alpha=0.45, label="pale: partial sum"))
    figure.legend(handles=[*handles, *keys], loc="outside lower center", ncols=6, frameon=False)


def _label(schedule: Schedule, number: int) -> str:
    chunk = schedule.chunks[number]
    if len(schedule.jobs) > 1:
        return schedule.jobs[chunk.job].name
    return f"from {chunk.origins[0]}" if len(chunk.origins) == 1 else f"block {chunk.block}"


def _bars(graph: Graph, schedule: Schedule) -> _Bars:
    """Sends that start in one epoch are drawn one after another."""
    times = LinkTimes(graph, schedule.model)
    bars = defaultdict(list)
    used: dict[tuple[tuple[str, str], int], float] = defaultdict(float)
    for transfer in schedule.transfers:
        epochs, label = (
            times.epochs(transfer.path, transfer.epoch),
            _label(schedule, transfer.chunk),
        )
        for link, epoch in zip(itertools.pairwise(transfer.path), epochs, strict=False):
            length = times.sending[link] * (transfer.span[1] - transfer.span[0])
            bars[link].append(_Bar(epoch + used[link, epoch], length, label, transfer.add))
            used[link, epoch] += length
    return bars
