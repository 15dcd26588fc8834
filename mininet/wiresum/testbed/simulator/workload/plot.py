"""Draws a comparison. It needs the `plot` extra."""

from collections.abc import Callable, Sequence
from itertools import compress, cycle
from pathlib import Path
from typing import TYPE_CHECKING

from wiresum.common.plots import drawing
from wiresum.testbed.rate_plot import Rates, draw_rates
from wiresum.testbed.simulator.workload.comparison import Summary
from wiresum.testbed.simulator.workload.sweeps import POOL_KEYS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS: dict[str, Callable[[Summary], float]] = {
    "mean completion time (ms)": lambda summary: summary.mean_completion_seconds * 1e3,
    "mean slots in use": lambda summary: summary.mean_slots,
    "load of the busiest link (%)": lambda summary: summary.busiest_link_load * 100,
}
_MARKERS = "osx^+vD"  # They differ, so that a curve shows where another lies on it.
_MOST_LEGEND_ENTRIES = 16
_LOGARITHMIC_SPAN = 30


def plot(summaries: Sequence[Summary], title: str, path: Path) -> None:
    """Draws what varies between the summaries.

    That is curves against the first swept key if there is one, each job's rate over time if the
    congestion control varies, curves against memory if the limit does, and otherwise a bar for each
    policy.
    """
    if summaries[0].swept:
        draw = _draw_sweep
    elif len({summary.setting.congestion for summary in summaries}) > 1:
        draw_rates(list(map(_rates, summaries)), title, path)
        return
    else:
        draw = _draw_curves if len(set(map(_limit, summaries))) > 1 else _draw_bars
    with drawing(path, title, (12, 4)) as figure:
        panels = figure.subplots(1, len(_PANELS))
        for axes, (label, value) in zip(panels, _PANELS.items(), strict=True):
            draw(axes, summaries, value)
            axes.set(ylabel=label, ylim=(0, None))
            axes.grid(alpha=0.3, axis="y")
        if draw is _draw_sweep and len(lines := panels[0].lines) <= _MOST_LEGEND_ENTRIES:
            figure.legend(lines, list(_sweep_curves(summaries)), loc="outside right center")


def _rates(summary: Summary) -> Rates:
    trial = summary.first_trial
    label = f"{summary.setting.congestion}, {summary.setting.policy}"
    return Rates(label, trial.sampling_period, {job.name: job.rates for job in trial.jobs})


def _limit(summary: Summary) -> float:
    setting = summary.setting
    return (setting.memory or 0) / 1e3 if setting.slots is None else setting.slots


def _sweep_curves(summaries: Sequence[Summary]) -> dict[str, list[Summary]]:
    """Named by the policy, and by whatever else varies but the first swept key."""

    def traits(summary: Summary) -> list[str]:
        unit = "kB" if summary.setting.slots is None else "slots"
        pool = "" if POOL_KEYS & summary.swept.keys() else f"{_limit(summary):.10g} {unit}"
        _, *others = (f"{key}={value.text}" for key, value in summary.swept.items())
        return [summary.setting.congestion, pool, *others]

    varying = [len(set(column)) > 1 for column in zip(*map(traits, summaries), strict=True)]
    curves: dict[str, list[Summary]] = {}
    for summary in summaries:
        name = ", ".join([summary.setting.policy, *compress(traits(summary), varying)])
        curves.setdefault(name, []).append(summary)
    return curves


def _draw_sweep(
    axes: "Axes", summaries: Sequence[Summary], value: Callable[[Summary], float]
) -> None:
    key = next(iter(summaries[0].swept))
    ticks = {summary.swept[key].text: summary.swept[key].number for summary in summaries}
    places = {text: number for text, number in ticks.items() if number is not None}
    if len(places) < len(ticks):
        places = {text: place for place, text in enumerate(ticks)}
    elif 0 < _LOGARITHMIC_SPAN * min(places.values()) < max(places.values()):
        axes.set_xscale("log")
        axes.minorticks_off()
    for own, marker in zip(_sweep_curves(summaries).values(), cycle(_MARKERS)):
        points = sorted((places[summary.swept[key].text], value(summary)) for summary in own)
        axes.plot(*zip(*points, strict=True), marker=marker, fillstyle="none")
    axes.set_xticks(list(places.values()), list(places))
    axes.set_xlabel(key)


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
