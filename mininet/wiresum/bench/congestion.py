"""Times training jobs that start together and share links, under each congestion control."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wiresum import InputError
from wiresum.bench.run import require_memory
from wiresum.controller.topology import Topology, load_topology
from wiresum.softswitch.config import RATES
from wiresum.testbed import Fabric, FabricOptions, Job, start_fabric
from wiresum.testbed.jobs.capture import run_for_report
from wiresum.testbed.processes.children import python_module
from wiresum.testbed.rate_plot import Rates

SETTLING_ITERATIONS = 9
_HOSTS_OVER_UPLINK = 10
_SAMPLES = 1500
_TENSORS_OF_A_WORKER = 4
_POLL_SECONDS = 0.02
_START_SECONDS = 120.0


@dataclass(frozen=True, kw_only=True)
class SharedLink:
    """The jobs that share the link. Each iteration computes, then sums `size` bytes."""

    jobs: int = 2
    size: int
    iterations: int
    compute: float | None = None
    """Seconds. By default, just long enough for each of the other jobs to communicate once."""


@dataclass(frozen=True, kw_only=True)
class ControlResult:
    """The times leave out the first `SETTLING_ITERATIONS`."""

    congestion: str
    mean_seconds: float
    p99_seconds: float
    alone_seconds: float
    compute_seconds: float
    marks: int
    retransmits: int
    iteration_seconds: list[list[float]]
    rates: Rates


def two_racks(hosts_each: int, rate: int) -> Topology:
    """Two racks joined by one cable of `rate`. The hosts are faster, so it is the bottleneck."""
    racks = load_topology(f"leafspine:1,2,{hosts_each}")
    left, right = racks.links
    fast = min(_HOSTS_OVER_UPLINK * rate, RATES[1])
    return replace(
        racks,
        hosts=tuple(replace(host, rate=fast) for host in racks.hosts),
        switches=(racks.switch_by_name[left.a], racks.switch_by_name[right.a]),
        links=(replace(left, b=right.a, b_port=right.a_port, rate=rate),),
    )


def time_controls(
    options: FabricOptions,
    sharing: SharedLink,
    controls: Sequence[str],
    announce: Callable[[str], None] = lambda step: None,
) -> list[ControlResult]:
    """Runs the jobs under each control. Their hosts alternate, so that each spans the racks."""
    hosts = len(options.resolve().hosts)
    if hosts < 2 * sharing.jobs:
        raise InputError(f"{sharing.jobs} jobs need {2 * sharing.jobs} hosts, not {hosts}")
    if sharing.size < 4:
        raise InputError("--minbytes must hold one value: 4 or more")
    if sharing.iterations <= SETTLING_ITERATIONS:
        raise InputError(
            f"-n must exceed {SETTLING_ITERATIONS}, since so many iterations are not timed"
        )
    require_memory(_TENSORS_OF_A_WORKER * sharing.size * hosts)
    announce("Starting the fabric")
    with start_fabric(options) as fabric:
        announce("Timing one job alone")
        (alone,) = _run_together(fabric, replace(sharing, iterations=5, compute=0), controls[0], 1)
        call = float(np.median(alone["calls"][1:]))
        compute = call * (sharing.jobs - 1) if sharing.compute is None else sharing.compute
        results = []
        for control in controls:
            announce(f"Running {control}")
            jobs = _run_together(fabric, replace(sharing, compute=compute), control, sharing.jobs)
            results.append(_summarise(control, jobs, call, compute))
    return results


def _run_together(fabric: Fabric, sharing: SharedLink, control: str, jobs: int) -> list[Any]:
    """Runs the first `jobs` of the jobs. Returns each one's report from its rank 0."""
    names = [host.name for host in fabric.topology.hosts]
    host_lists = [names[job :: sharing.jobs] for job in range(jobs)]
    rendezvous = fabric.directory / f"congestion-{control}-{jobs}"
    rendezvous.mkdir()
    arguments = (rendezvous, sharing.size, sharing.iterations, sharing.compute, control)
    command = python_module("wiresum.bench.congestion_worker", *arguments)

    def run(hosts: list[str]) -> Any:
        return run_for_report(fabric, Job(command=command, size=len(hosts), hosts=hosts), "a job")

    with ThreadPoolExecutor(jobs) as threads:
        try:
            runs = [threads.submit(run, hosts) for hosts in host_lists]
            _start_when_ready(rendezvous, jobs, lambda: any(run.done() for run in runs))
            for ended in as_completed(runs):
                ended.result()
            return [run.result() for run in runs]
        except BaseException:
            (rendezvous / "stop").touch()
            raise


def _start_when_ready(rendezvous: Path, jobs: int, has_failed: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while (
        len(list(rendezvous.iterdir())) < jobs and time.monotonic() < deadline and not has_failed()
    ):
        time.sleep(_POLL_SECONDS)
    (rendezvous / "draft").write_text(str(time.monotonic() + 10 * _POLL_SECONDS))
    (rendezvous / "draft").rename(rendezvous / "start")


def _summarise(control: str, jobs: list[Any], call: float, compute: float) -> ControlResult:
    seconds = np.diff([job["ends"] for job in jobs], prepend=0)
    settled = seconds[:, SETTLING_ITERATIONS:]
    period = max(job["ends"][-1] for job in jobs) / _SAMPLES
    edges = np.arange(_SAMPLES + 1) * period
    rates = {
        f"job {number}": list(np.diff(np.interp(edges, *np.array(job["received"]).T)) * 8 / period)
        for number, job in enumerate(jobs, 1)
    }
    return ControlResult(
        congestion=control,
        mean_seconds=float(settled.mean()),
        p99_seconds=float(np.percentile(settled, 99)),
        alone_seconds=call + compute,
        compute_seconds=compute,
        marks=sum(job["marks"] for job in jobs),
        retransmits=sum(job["retransmits"] for job in jobs),
        iteration_seconds=seconds.tolist(),
        rates=Rates(control, period, rates),
    )
