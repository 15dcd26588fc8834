"""Runs a workload under each setting with the same seeds, and averages over the seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from wiresum.controller.core.plane import ControlPlane
from wiresum.testbed.simulator.workload.files import SweptValue, Workload
from wiresum.testbed.simulator.workload.trial import JobResult, Setting, Trial, run_trial

_SAMPLES, _PLOTTED = 50, 1000  # The first seed is sampled more often, since its rates are plotted.


@dataclass(frozen=True)
class JobSummary:
    """The results of one job of the file under one setting, over its copies and the seeds."""

    name: str
    completion_seconds: float
    share_in_switch: float | None


@dataclass(frozen=True)
class Summary:
    """The results under one setting, averaged over the seeds."""

    setting: Setting
    mean_completion_seconds: float
    completion_seconds_by_seed: list[float]
    mean_iteration_seconds: float
    p99_iteration_seconds: float
    share_in_switch: float | None  # of all data chunks
    mean_slots: float  # in use on the fullest switch
    peak_slots: int
    evictions: float
    busiest_link: str
    busiest_link_load: float
    marks: float  # chunks whose result was marked
    drops: float
    jobs: list[JobSummary]
    first_trial: Trial
    swept: dict[str, SweptValue]


def compare(
    workload: Workload,
    settings: Sequence[Setting],
    seeds: Sequence[int],
    on_step: Callable[[str], None] = lambda step: None,
) -> list[Summary]:
    """Returns a summary for each setting. `on_step` gets a line of progress now and then."""
    return compare_cases([(workload, setting) for setting in settings], seeds, on_step)


def compare_cases(
    cases: Sequence[tuple[Workload, Setting]], seeds: Sequence[int], on_step: Callable[[str], None]
) -> list[Summary]:
    """As `compare`, where the workloads differ too."""
    distinct = {(case.file.topology, setting): case for case, setting in cases}
    for (_, setting), workload in distinct.items():
        # A bad setting is refused now, and not after all the runs that come before it.
        ControlPlane(
            workload.topology,
            wall_clock=0,
            memory=setting.memory,
            slots=setting.slots,
            policy=setting.policy,
        )
    summaries = []
    for number, (workload, setting) in enumerate(cases):
        trials: list[Trial] = []
        for count, seed in enumerate(seeds, number * len(seeds) + 1):
            report = partial(_report, on_step, f"Run {count} of {len(cases) * len(seeds)}")
            report(0)
            samples = _SAMPLES if trials else _PLOTTED
            trials.append(run_trial(workload, setting, seed, samples, report))
        summaries.append(_summarise(workload, setting, trials))
    return summaries


def job_names(summaries: Sequence[Summary]) -> list[str]:
    """A summary lacks the kinds of job that none of its runs drew."""
    return list(dict.fromkeys(job.name for summary in summaries for job in summary.jobs))


def _report(on_step: Callable[[str], None], run: str, seconds: float) -> None:
    on_step(f"{run}, at {seconds:.3g} simulated seconds")


def _summarise(workload: Workload, setting: Setting, trials: Sequence[Trial]) -> Summary:
    results = [job for trial in trials for job in trial.jobs]
    by_kind: dict[str, list[JobResult]] = {job.name: [] for job in workload.file.jobs}
    for result in results:
        by_kind[result.kind].append(result)
    by_seed = [fmean(job.completion_seconds for job in trial.jobs) for trial in trials]
    loads = {link: fmean(t.link_loads[link] for t in trials) for link in trials[0].link_loads}
    iterations = [seconds for job in results for seconds in job.iteration_seconds]
    busiest = max(loads, key=lambda link: loads[link], default="")
    return Summary(
        setting=setting,
        mean_completion_seconds=fmean(by_seed),
        completion_seconds_by_seed=by_seed,
        mean_iteration_seconds=fmean(iterations),
        p99_iteration_seconds=float(np.percentile(iterations, 99)),
        share_in_switch=_share_in_switch(results),
        mean_slots=fmean(fmean(trial.slots_in_use) for trial in trials),
        peak_slots=max(max(trial.slots_in_use) for trial in trials),
        evictions=sum(job.evictions_suffered for job in results) / len(trials),
        busiest_link=busiest,
        busiest_link_load=loads.get(busiest, 0),
        marks=sum(job.chunks_marked for job in results) / len(trials),
        drops=fmean(trial.drops for trial in trials),
        jobs=[
            JobSummary(kind, fmean(run.completion_seconds for run in runs), _share_in_switch(runs))
            for kind, runs in by_kind.items()
            if runs
        ],
        first_trial=trials[0],
        swept=workload.swept,
    )


def _share_in_switch(results: Sequence[JobResult]) -> float | None:
    in_switch = sum(result.chunks_in_switch for result in results)
    chunks = in_switch + sum(result.chunks_on_host for result in results)
    return in_switch / chunks if chunks else None
