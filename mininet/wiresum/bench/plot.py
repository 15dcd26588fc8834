"""Draws a sweep. It needs the `plot` extra."""

import importlib.util
import os
from pathlib import Path

from wiresum import InputError
from wiresum.bench.run import Report

_FORMATS = (".svg", ".png", ".pdf")


def check_can_plot(path: Path) -> None:
    """Refuses now what would fail only after a long benchmark."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--plot needs a file name that ends in {', '.join(_FORMATS)}: {path}")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"--plot cannot write {path}")
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("--plot needs matplotlib: pip install 'wiresum[plot]'")


def plot(report: Report, title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(title, fontsize="medium")
    bandwidth, latency = figure.subplots(1, 2)
    sizes = [row.size for row in report.rows]
    for library in report.rows[0].results:
        results = [row.results[library] for row in report.rows]
        (line,) = bandwidth.plot(sizes, [r.algbw * 8e-6 for r in results], "o-", label=library)
        if share := results[-1].share_of_limit:
            bandwidth.axhline(results[-1].algbw * 8e-6 / share, color=line.get_color(), ls=":")
        above = [(max(r.samples.seconds) - r.seconds) * 1e3 for r in results]
        below = [(r.seconds - min(r.samples.seconds)) * 1e3 for r in results]
        latency.errorbar(sizes, [r.seconds * 1e3 for r in results], [below, above], fmt="o-")
    limits = "; dotted: limit" if report.rate else ""
    bandwidth.set(ylabel=f"algorithm bandwidth (Mbit/s){limits}", ylim=(0, None))
    latency.set(ylabel="time per call (ms)", yscale="log")
    for axes in (bandwidth, latency):
        axes.set_xscale("log", base=2)
        axes.set_xlabel("tensor size")
        axes.xaxis.set_major_formatter(lambda size, _: _binary_size(size))
        axes.grid(alpha=0.3)
    bandwidth.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def _binary_size(size: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:g} {unit}"
    return f"{size:g} B"
