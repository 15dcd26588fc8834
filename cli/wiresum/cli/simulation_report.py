"""The tables of `wiresum simulate`."""

from collections.abc import Sequence

from rich.console import RenderableType

from wiresum.cli.output import format_bytes, heading, table
from wiresum.testbed.simulator.workload import Setting, Summary


def draw(summaries: Sequence[Summary]) -> list[RenderableType]:
    figures = ["mean completion", "in switch", "mean slots", "peak", "evictions", "busiest link"]
    names = [job.name for job in summaries[0].jobs]
    return [
        table(["pool", "policy"], figures, map(_overall, summaries)),
        "",
        heading("Completion time of each job"),
        table(["pool", "policy"], names, map(_by_job, summaries)),
    ]


def _overall(summary: Summary) -> list[str]:
    return [
        *_labels(summary.setting),
        _time(summary.mean_completion_seconds),
        "-" if summary.share_in_switch is None else f"{summary.share_in_switch:.0%}",
        f"{summary.mean_slots:.1f}",
        f"{summary.peak_slots:,}",
        f"{summary.evictions:,.0f}",
        f"{summary.busiest_link} {summary.busiest_link_load:.0%}",
    ]


def _by_job(summary: Summary) -> list[str]:
    return [*_labels(summary.setting), *(_time(job.completion_seconds) for job in summary.jobs)]


def _labels(setting: Setting) -> list[str]:
    if setting.slots is not None:
        return [f"{setting.slots:,} slots", setting.policy]
    return ["default" if setting.memory is None else format_bytes(setting.memory), setting.policy]


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:,.3f} s"
