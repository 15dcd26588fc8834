"""Draws the jobs of one run from a workload's list: their kinds, their arrivals and their hosts."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from wiresum.common.files import MAX_NAME_LENGTH
from wiresum.testbed.simulator.workload.schema import JobEntry, WorkloadFile


@dataclass(frozen=True)
class DrawnJob:
    """One job of a run. `entry` has its own name and arrival."""

    kind: str  # the name in the file
    entry: JobEntry
    hosts: list[str]  # by rank


def draw_jobs(file: WorkloadFile, host_names: Sequence[str], seed: int) -> list[DrawnJob]:
    """With one seed, a larger `job_count` only adds jobs, and `mean_gap` only stretches time.

    A job that names no hosts gets the least busy ones, in order.
    """
    choices, gaps = random.Random(f"{seed} kinds"), random.Random(f"{seed} gaps")
    kinds = [
        choices.choice(file.jobs) if file.draw == "random" else file.jobs[number % len(file.jobs)]
        for number in range(file.job_count or len(file.jobs))
    ]
    busy = Counter(host for kind in kinds for host in kind.hosts or ())
    jobs, start = [], 0.0
    for number, kind in enumerate(kinds, 1):
        if not (hosts := kind.hosts):
            hosts = sorted(host_names, key=lambda name: busy[name])[: kind.size]
            busy.update(hosts)
        suffix = f"-{number}" if file.makes_copies else ""
        name = kind.name[: MAX_NAME_LENGTH - len(suffix)] + suffix
        entry = kind.model_copy(update={"name": name, "arrival": start + kind.arrival})
        jobs.append(DrawnJob(kind.name, entry, hosts))
        start += file.mean_gap * gaps.expovariate(1)
    return jobs
