"""Draws each job's rate over time, so that one sees jobs collide or take turns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wiresum.common.plots import drawing

_MOST_LEGEND_ENTRIES = 12


class Rates(NamedTuple):
    label: str
    period: float
    by_job: Mapping[str, Sequence[float]]
    """Bits a second in each period."""


def draw_rates(runs: Sequence[Rates], title: str, path: Path) -> None:
    """A panel for each run, with its jobs stacked."""
    with drawing(path, title, (12, 1 + 1.8 * len(runs))) as figure:
        panels = figure.subplots(len(runs), squeeze=False, sharex=True, sharey=True)[:, 0]
        for axes, run in zip(panels, runs, strict=True):
            rates = np.array(list(run.by_job.values())) / 1e6
            times = np.arange(rates.shape[1]) * run.period
            axes.stackplot(times, rates, labels=list(run.by_job), step="post", rasterized=True)
            axes.set_title(run.label, loc="left", fontsize="medium")
            axes.set_ylabel("Mbit/s")
            axes.margins(x=0)
        panels[-1].set_xlabel("seconds")
        if len(runs[0].by_job) <= _MOST_LEGEND_ENTRIES:
            figure.legend(panels[0].collections, list(runs[0].by_job), loc="outside right center")
