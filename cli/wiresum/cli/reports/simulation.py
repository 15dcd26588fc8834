"""The tables of `wiresum simulate`."""

from collections.abc import Callable, Sequence
from functools import partial

from rich.console import RenderableType

from wiresum.cli.output import format_bytes, format_seconds, heading, table
from wiresum.testbed.simulator.workload.comparison import Summary, job_names
from wiresum.testbed.simulator.workload.sweeps import POOL_KEYS


def draw(summaries: Sequence[Summary]) -> list[RenderableType]:
    labels = list(_labels(summaries[0]))

    def tabulate(figures: Sequence[str], cells: Callable[[Summary], list[str]]) -> RenderableType:
        return table(labels, figures, ([*_labels(s).values(), *cells(s)] for s in summaries))

    figures = ["mean completion", "in switch", "mean slots", "peak", "evictions", "busiest link"]
    names = job_names(summaries)
    return [
        tabulate(figures, _overall),
        "",
        heading("Iterations"),
        tabulate(["mean", "99th percentile", "marks", "drops"], _iterations),
        "",
        heading("Completion time of each job"),
        tabulate(names, partial(_by_job, names)),
    ]


def _overall(summary: Summary) -> list[str]:
    return [
        format_seconds(summary.mean_completion_seconds),
        "-" if summary.share_in_switch is None else f"{summary.share_in_switch:.0%}",
        f"{summary.mean_slots:.1f}",
        f"{summary.peak_slots:,}",
        f"{summary.evictions:,.0f}",
        f"{summary.busiest_link} {summary.busiest_link_load:.0%}",
    ]


def _iterations(summary: Summary) -> list[str]:
    times = map(format_seconds, (summary.mean_iteration_seconds, summary.p99_iteration_seconds))
    return [*times, f"{summary.marks:,.0f}", f"{summary.drops:,.0f}"]


def _by_job(names: Sequence[str], summary: Summary) -> list[str]:
    times = {job.name: format_seconds(job.completion_seconds) for job in summary.jobs}
    return [times.get(name, "-") for name in names]


def _labels(summary: Summary) -> dict[str, str]:
    setting = summary.setting
    pool = "default" if setting.memory is None else format_bytes(setting.memory)
    if setting.slots is not None:
        pool = f"{setting.slots:,} slots"
    swept = {key: value.text for key, value in summary.swept.items() if key not in POOL_KEYS}
    return swept | {"pool": pool, "policy": setting.policy, "control": setting.congestion}
