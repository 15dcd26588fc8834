"""Writes a comparison as CSV, with a row for each summary."""

import csv
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import stdev

from wiresum import InputError
from wiresum.testbed.simulator.workload.comparison import Summary, job_names

_FIGURES = (
    "mean_iteration_seconds",
    "p99_iteration_seconds",
    "share_in_switch",
    "mean_slots",
    "peak_slots",
    "evictions",
    "busiest_link",
    "busiest_link_load",
    "marks",
    "drops",
)
_STARTS_OF_FORMULAS = ("=", "+", "-", "@")


def check_can_write(path: Path, workload: Path) -> None:
    """Refuses now what would fail only after long work, or would destroy the workload."""
    is_writable = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not path.parent.is_dir() or not is_writable:
        raise InputError(f"--csv cannot write {path}")
    if path.exists() and workload.exists() and path.samefile(workload):
        raise InputError(f"--csv would overwrite the workload, {path}")


def write_csv(summaries: Sequence[Summary], path: Path) -> None:
    names = job_names(summaries)
    rows = [_row(summary, names) for summary in summaries]
    with path.open("w", encoding="utf-8", newline="") as file:
        # Quotes keep a semicolon in a name from starting a cell where that is the separator.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_inert, rows[0]))
        writer.writerows(map(_inert, row.values()) for row in rows)


def _row(summary: Summary, names: Sequence[str]) -> dict[str, object]:
    by_seed = summary.completion_seconds_by_seed
    by_job = {job.name: job.completion_seconds for job in summary.jobs}
    return {
        **{key: v.text if v.number is None else v.number for key, v in summary.swept.items()},
        **asdict(summary.setting),
        "seeds": len(by_seed),
        "mean_completion_seconds": summary.mean_completion_seconds,
        "stdev_completion_seconds": stdev(by_seed) if len(by_seed) > 1 else None,
        **{figure: getattr(summary, figure) for figure in _FIGURES},
        **{f"completion_seconds:{name}": by_job.get(name) for name in names},
    }


def _inert(cell: object) -> object:
    """An apostrophe makes a spreadsheet show text that it would otherwise run."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_STARTS_OF_FORMULAS)
    return f"'{cell}" if is_formula else cell
