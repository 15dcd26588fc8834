"""Draws a survey's matrices. It needs the `plot` extra."""

from pathlib import Path

import numpy as np

from wiresum.common.plots import drawing
from wiresum.probe.survey import Survey

_MOST_HOSTS_WITH_FIGURES = 16


def draw_matrices(survey: Survey, path: Path) -> None:
    hosts, count = survey.hosts, len(survey.hosts)
    rates, latencies = np.full((2, count, count), np.nan)
    for pair in survey.pairs:
        place = hosts.index(pair.source), hosts.index(pair.target)
        rates[place], latencies[place] = pair.rate.median / 1e6, pair.latency.median * 1e3
    panels = (("Rate (Mbit/s)", rates, "Blues"), ("Latency (ms)", latencies, "Oranges"))
    side = min(3 + count / 3, 16)
    with drawing(path, "", (2 * side + 1, side)) as figure:
        for axes, (title, values, colours) in zip(figure.subplots(1, 2), panels, strict=True):
            figure.colorbar(axes.imshow(values, cmap=colours, vmin=0), shrink=0.8)
            axes.set(title=title, xlabel="to", ylabel="from")
            axes.set_xticks(range(count), hosts, rotation=90)
            axes.set_yticks(range(count), hosts)
            for row, column in np.argwhere(values > 0) if count <= _MOST_HOSTS_WITH_FIGURES else ():
                value = values[row, column]
                text = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
                ink = "white" if value > 0.6 * np.nanmax(values) else "black"
                axes.text(column, row, text, ha="center", va="center", color=ink, size="small")
