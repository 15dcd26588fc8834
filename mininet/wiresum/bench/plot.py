"""Draws a sweep. It needs the `plot` extra."""

from pathlib import Path

from wiresum.bench.run import Report
from wiresum.common.plots import drawing


def plot(report: Report, title: str, path: Path) -> None:
    with drawing(path, title, (10, 4)) as figure:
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
            axes.xaxis.set_major_formatter(lambda size, _: binary_size(size))
            axes.grid(alpha=0.3)
        bandwidth.legend()


def binary_size(size: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:g} {unit}"
    return f"{size:g} B"
