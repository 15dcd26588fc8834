"""The tables of `wiresum simulate`."""

from collections.abc import Sequence

from rich.console import RenderableType

from wiresum.cli.output import format_bytes, format_seconds, heading, table
from wiresum.testbed.simulator.workload import Setting, Summary

_LABELS = ("pool", "policy", "control")


def draw(summaries: Sequence[Summary]) -> list[RenderableType]:
    figures = ["mean completion", "in switch", "mean slots", "peak", "evictions", "busiest link"]
    names = [job.name for job in summaries[0].jobs]
    return [
        table(_LABELS, figures, map(_overall, summaries)),
        "",
        heading("Iterations"),
        table(_LABELS, ["mean", "99th percentile", "marks", "drops"], map(_iterations, summaries)),
        "",
        heading("Completion time of each job"),
        table(_LABELS, names, map(_by_job, summaries)),
    ]


def _overall(summary: Summary) -> list[str]:
    return [
        *_labels(summary.setting),
        format_seconds(summary.mean_completion_seconds),
        "-" if summary.share_in_switch is None else f"{summary.share_in_switch:.0%}",
        f"{summary.mean_slots:.1f}",
        f"{summary.peak_slots:,}",
        f"{summary.evictions:,.0f}",
        f"{summary.busiest_link} {summary.busiest_link_load:.0%}",
    ]


def _iterations(summary: Summary) -> list[str]:
    times = map(format_seconds, (summary.mean_iteration_seconds, summary.p99_iteration_seconds))
    return [*_labels(summary.setting), *times, f"{summary.marks:,.0f}", f"{summary.drops:,.0f}"]


def _by_job(summary: Summary) -> list[str]:
    return [
        *_labels(summary.setting),
        *(format_seconds(job.completion_seconds) for job in summary.jobs),
    ]


def _labels(setting: Setting) -> list[str]:
    pool = "default" if setting.memory is None else format_bytes(setting.memory)
    if setting.slots is not None:
        pool = f"{setting.slots:,} slots"
    return [pool, setting.policy, setting.congestion]
