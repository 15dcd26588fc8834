"""Draws a comparison. It needs the `plot` extra."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wiresum.common.plots import drawing
from wiresum.testbed.rate_plot import Rates, draw_rates
from wiresum.testbed.simulator.workload.comparison import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS: dict[str, Callable[[Summary], float]] = {
    "mean completion time (ms)": lambda summary: summary.mean_completion_seconds * 1e3,
    "mean slots in use": lambda summary: summary.mean_slots,
    "load of the busiest link (%)": lambda summary: summary.busiest_link_load * 100,
}


def plot(summaries: Sequence[Summary], title: str, path: Path) -> None:
    """Draws what varies between the summaries.

    That is each job's rate over time if the congestion control does, curves against memory if the
    limit does, and otherwise a bar for each policy.
    """
    if len({summary.setting.congestion for summary in summaries}) > 1:
        draw_rates(list(map(_rates, summaries)), title, path)
        return
    is_sweep = len({_limit(summary) for summary in summaries}) > 1
    with drawing(path, title, (12, 4)) as figure:
        panels = figure.subplots(1, len(_PANELS))
        for axes, (label, value) in zip(panels, _PANELS.items(), strict=True):
            (_draw_curves if is_sweep else _draw_bars)(axes, summaries, value)
            axes.set(ylabel=label, ylim=(0, None))
            axes.grid(alpha=0.3, axis="y")


def _rates(summary: Summary) -> Rates:
    trial = summary.first_trial
    label = f"{summary.setting.congestion}, {summary.setting.policy}"
    return Rates(label, trial.sampling_period, {job.name: job.rates for job in trial.jobs})


def _limit(summary: Summary) -> float:
    setting = summary.setting
    return (setting.memory or 0) / 1e3 if setting.slots is None else setting.slots


def _draw_curves(
    axes: "Axes", summaries: Sequence[Summary], value: Callable[[Summary], float]
) -> None:
    for policy in dict.fromkeys(summary.setting.policy for summary in summaries):
        own = sorted((s for s in summaries if s.setting.policy == policy), key=_limit)
        axes.plot(list(map(_limit, own)), list(map(value, own)), "o-", label=policy)
    unit = "memory (kB)" if summaries[0].setting.slots is None else "slots"
    axes.set_xlabel(f"each switch's {unit}")
    axes.legend()


def _draw_bars(
    axes: "Axes", summaries: Sequence[Summary], value: Callable[[Summary], float]
) -> None:
    for summary in summaries:
        axes.bar(summary.setting.policy, value(summary))
