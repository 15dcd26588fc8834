"""One run of a workload: one setting and one seed."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from wiresum import DeadlineError, InputError
from wiresum.common.congestion import DEFAULT_CONTROL
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.testbed.simulator import Faults, Simulation
from wiresum.testbed.simulator.workload.arrivals import draw_jobs
from wiresum.testbed.simulator.workload.files import Workload
from wiresum.testbed.simulator.workload.training import Training

_TIMEOUT_SECONDS = 60.0
# A run is given up after this long, and this many times what its slowest job would need alone.
_SPARE_SECONDS, _MOST_SLOWDOWN = 3600.0, 100
_LONGEST_SECONDS = 1e9  # Virtual time counts nanoseconds in 63 bits.


@dataclass(frozen=True)
class Setting:
    """What a comparison varies. Without `memory` or `slots`, switches have their default."""

    policy: str = DEFAULT_POLICY
    memory: int | None = None
    slots: int | None = None
    congestion: str = DEFAULT_CONTROL


@dataclass(frozen=True)
class JobResult:
    """What one job achieved in one run."""

    name: str
    kind: str  # the name in the file, of which it may be one copy
    arrival: float
    completion_seconds: float  # from its arrival
    iteration_seconds: list[float]
    chunks_in_switch: int
    chunks_on_host: int
    chunks_marked: int
    evictions_suffered: int
    rates: list[float]  # bits a second of finished sums, in each sampling period


@dataclass(frozen=True)
class Trial:
    """The measurements of one run."""

    jobs: list[JobResult]
    seconds: float
    sampling_period: float
    slots_in_use: list[int]  # on the fullest switch, at the end of each sampling period
    link_loads: dict[str, float]  # each direction's share of its rate, over the whole run
    drops: int


def run_trial(
    workload: Workload,
    setting: Setting,
    seed: int,
    samples: int = 100,
    on_sample: Callable[[float], None] = lambda seconds: None,
) -> Trial:
    """Simulates the workload to its end.

    Slots and rates are sampled at a period that gives `samples` of them in the shortest possible
    run, and `on_sample` gets the virtual time of each.
    """
    file = workload.file
    with Simulation(
        workload.topology,
        seed=seed,
        memory=setting.memory,
        slots=setting.slots,
        policy=setting.policy,
        rate=file.rate,
        delay=file.delay,
        queue=file.queue,
        ticks=False,
    ) as simulation:
        return _Run(workload, simulation, setting.congestion, seed, samples, on_sample).finish()


class _Run:
    def __init__(
        self,
        workload: Workload,
        simulation: Simulation,
        congestion: str,
        seed: int,
        samples: int,
        on_sample: Callable[[float], None],
    ) -> None:
        self._on_sample = on_sample
        self._workload = workload
        self._congestion = congestion
        self._simulation = simulation
        file = workload.file
        drawn = draw_jobs(file, list(workload.topology.host_by_name), seed)
        self._jobs = [Training(job, file.rate, seed) for job in drawn]
        self._slots_in_use: list[int] = []
        self._chunks: dict[Training, list[int]] = {job: [0] for job in self._jobs}
        shortest = max(job.earliest_end for job in self._jobs)
        self._limit = min(_SPARE_SECONDS + _MOST_SLOWDOWN * shortest, _LONGEST_SECONDS)
        self._sampling_period = max(shortest / samples, file.delay, 1e-6)
        if file.jitter:
            for wire in simulation.wires:
                if wire.span.source in workload.topology.host_by_name:
                    wire.set_faults(Faults(reorder=1, reorder_delay=file.jitter))
        for job in self._jobs:
            simulation.after(job.arrival, functools.partial(self._start, job))
        simulation.every(file.period, self._control)
        simulation.every(self._sampling_period, self._sample)

    def finish(self) -> Trial:
        simulation = self._simulation
        if not simulation.run(self._limit):
            raise DeadlineError(
                f"the jobs had not ended after {simulation.now:g} simulated seconds"
            )
        if problem := simulation.plane.scheduler.problem:
            raise InputError(problem)
        self._sample()
        jobs = list(map(self._result, self._jobs))
        seconds = max(job.arrival + job.completion_seconds for job in jobs)
        counts = {wire: wire.counts() for wire in simulation.wires}
        loads: dict[str, float] = {}
        for wire, count in counts.items() if seconds else ():
            load = count.bytes * 8 / seconds / (wire.span.rate or self._workload.file.rate)
            # Parallel cables share a name, which then stands for the busiest of them.
            loads[str(wire)] = max(load, loads.get(str(wire), 0))
        drops = sum(count.queue_full for count in counts.values())
        return Trial(jobs, seconds, self._sampling_period, self._slots_in_use, loads, drops)

    def _start(self, job: Training) -> None:
        entry = job.entry
        job.workers = self._simulation.start_job(
            entry.name,
            job.hosts,
            job.program,
            timeout=_TIMEOUT_SECONDS + entry.compute + entry.compute_jitter + job.stall,
            priority=entry.priority,
            guarantee=entry.guarantee,
            quota=entry.quota,
            window=entry.window,
            congestion=self._congestion,
            algorithm=entry.algorithm,
        )

    def _control(self) -> None:
        """One period of the controller's daemon."""
        plane, switches = self._simulation.plane, self._simulation.switches
        for training in self._jobs:
            for worker in training.workers:
                training.renew(worker)
        for job in plane.jobs.values():
            job.counters = {name: switches[name].events(job.job_id) for name in job.shares}
        plane.tick(self._simulation.now)

    def _sample(self) -> None:
        self._on_sample(self._simulation.now)
        plane, switches = self._simulation.plane, self._simulation.switches
        busy = {name for job in plane.jobs.values() for name in job.shares}
        self._slots_in_use.append(max((switches[name].slots_in_use() for name in busy), default=0))
        for job, chunks in self._chunks.items():
            chunks.append(job.total("chunks_in_switch") + job.total("chunks_on_host"))

    def _result(self, job: Training) -> JobResult:
        switches = self._simulation.switches.values()
        job_id = job.workers[0].job.job_id
        chunk_rate = self._simulation.plane.profile.payload_bytes * 8 / self._sampling_period
        return JobResult(
            name=job.entry.name,
            kind=job.kind,
            arrival=job.arrival,
            completion_seconds=max(worker.finished or 0 for worker in job.workers) - job.arrival,
            iteration_seconds=job.iteration_times,
            chunks_in_switch=job.total("chunks_in_switch"),
            chunks_on_host=job.total("chunks_on_host"),
            chunks_marked=job.total("chunks_marked"),
            evictions_suffered=sum(s.events(job_id)["evictions_suffered"] for s in switches),
            rates=[(after - before) * chunk_rate for before, after in pairwise(self._chunks[job])],
        )
