"""A training loop that calls `shrink` whenever it fails.

Its ranks die at random moments, during `shrink` too, and they and the controller are stopped for
longer than a lease. The survivors must agree on every step, and no healthy rank may be left out.
"""

import random
from collections.abc import Callable
from functools import partial

import numpy as np

from wiresum import Communicator, Error, PeerError
from wiresum.common.failures import members
from wiresum.controller.core.jobs import LEASE_SECONDS, JobState, ManagedJob
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator.base import BaseSimulation
from wiresum.testbed.simulator.campaign.verdict import Trial, Verdict
from wiresum.testbed.simulator.simulation import Simulation
from wiresum.testbed.simulator.wires import Faults
from wiresum.testbed.simulator.workers import Worker

ACTIONS = tuple(
    f"survival: {action}"
    for action in (
        *("death", "death during shrink", "death after agreeing", "silent rank that went on"),
        *("stopped controller", "rank left out", "shrink", "step undone"),
    )
)
_TOPOLOGIES = [load_topology(name) for name in ("star:8", "leafspine:2,2,4")]
_STEPS = 8
_STEP_SECONDS = 2e-4  # About how long a step takes.
_LONG_TIMEOUT, _SHORT_TIMEOUT = 10 * LEASE_SECONDS, LEASE_SECONDS / 3
_SHRINK_SECONDS = 0.05  # Ranks call `shrink` up to this long after their error.
_HUNG_SECONDS = 3000.0
DOWN_SECONDS = 2.0  # Long enough for a rank that is suspected to be called dead.


def run_seed(seed: int, *, traces: bool = False) -> Verdict:
    """Runs one such job, of two to six ranks."""
    chance = random.Random(seed)
    topology, write_time = chance.choice(_TOPOLOGIES), chance.choice((0, 1e-3, 0.02))
    with Simulation(topology, seed=seed, write_time=write_time, traces=traces) as simulation:

        def restart_switch() -> None:
            simulation.restart_switch(chance.choice(list(simulation.switches)), DOWN_SECONDS)

        hosts = [host.name for host in topology.hosts]
        return SurvivalTrial(simulation, chance, hosts, restart_switch).run(traces)


class SurvivalTrial(Trial):
    """Runs the loop on some of eight hosts."""

    _lengths = (1, 400, 3000)

    def __init__(
        self,
        simulation: BaseSimulation,
        chance: random.Random,
        host_names: list[str],
        restart_switch: Callable[[], None],
    ) -> None:
        super().__init__(simulation)
        self._chance = chance
        self._timeout = chance.choice((_LONG_TIMEOUT, _SHORT_TIMEOUT))
        self._length = chance.choice(self._lengths)
        few_or_all = chance.sample(host_names, chance.choice((2, 8)))
        hosts = chance.choices(few_or_all, k=chance.randint(2, 6))
        self._workers = simulation.start_job(
            "job",
            hosts,
            self._program,
            timeout=self._timeout,
            window=4,
            algorithm="switch",
        )
        # For each step that a worker has taken, the first job's ranks that took part in it.
        self._histories: dict[Worker, list[list[int]]] = {each: [] for each in self._workers}
        self._completed: dict[tuple[ManagedJob, Worker], int] = {}  # Collectives, when it failed.
        self._stopped: set[Worker] = set()
        mishaps = (self._kill, self._kill, self._stop, self._stop_controller, restart_switch)
        # Each strikes soon after the first rank reaches its step, and holds up the last step.
        self._mishaps = {
            step: chance.choice(mishaps)
            for step in chance.sample(range(_STEPS - 2), chance.randint(1, 4))
        }
        self._impending = 0

    def run(self, traces: bool) -> Verdict:
        simulation, chance = self._simulation, self._chance
        faults = Faults(**{kind: chance.choice((0, 0.02)) for kind in ("loss", "duplicate")})
        for wire in simulation.wires:
            wire.set_faults(faults)
        if not simulation.run(_HUNG_SECONDS):
            self._report("hang: a rank never closed")
        elif simulation.plane.jobs:
            self._report("leak: a job outlived its ranks")
        finishers = {w: steps for w, steps in self._histories.items() if len(steps) == _STEPS}
        by_job = {worker.memberships[-1].job: steps for worker, steps in finishers.items()}
        for worker, steps in finishers.items():
            if steps != by_job[worker.memberships[-1].job]:
                self._report(f"disagreement: {worker} took other steps than its peers")
        if traces:
            self._verdict.trace = list(map(str, simulation.take_trace()))
        return self._verdict

    def _count(self, action: str) -> None:
        self._verdict.counts[f"survival: {action}"] += 1

    def _program(self, worker: Worker) -> None:
        comm, group, history = self._counted(worker.comm), self._workers, self._histories[worker]
        first_step = 0  # Of the present communicator.
        while (step := len(history)) < _STEPS:
            if mishap := self._mishaps.pop(step, None):
                self._impending += 1
                delay = self._chance.uniform(0, _STEP_SECONDS)
                self._simulation.after(delay, partial(self._strike, mishap))
            while step == _STEPS - 2 and self._impending:
                worker.sleep(_STEP_SECONDS)
            try:
                history.append(self._take_step(comm, [each.rank for each in group], step))
                continue
            except Error as error:
                self._judge_failure(group, worker, error)
            job = worker.memberships[-1].job
            if comm.collectives_started != step - first_step + 1:
                self._report(f"wrong count: {worker} has not started a collective in each step")
            try:
                comm = self._shrink(worker, comm, completed=step - first_step)
            except PeerError:
                return
            group = self._judge_shrink(group, job, comm)
            first_step += comm.last_completed
            if step > first_step:
                self._count("step undone")
            del history[first_step:]

    def _take_step(self, comm: Communicator, numbers: list[int], step: int) -> list[int]:
        """A sum, or an allgather, which may end for one rank long after it has for another."""
        pattern = np.arange(self._length, dtype=np.int32) + step
        own = pattern << numbers[comm.rank]
        wanted = np.stack([pattern << number for number in numbers])
        result = comm.allgather(own) if step % 2 else comm.allreduce(own)
        if not np.array_equal(result, wanted if step % 2 else wanted.sum(axis=0)):
            self._report(f"wrong result: rank {comm.rank} in step {step}")
        return numbers

    def _judge_failure(self, group: list[Worker], worker: Worker, error: Error) -> None:
        self._simulation.note(f"{worker}: {error}")
        _, _, absent, _ = worker.memberships[-1].engine.failure()
        may_time_out = self._timeout == _SHORT_TIMEOUT and self._stopped.intersection(group)
        if "died" in str(error) and not all(group[rank].is_dead for rank in members(absent)):
            self._report(f"called dead while alive: {worker}: {error}")
        elif not (may_time_out or any(each.is_dead for each in group)):
            self._report(f"needless failure: {worker}: {error}")

    def _shrink(self, worker: Worker, comm: Communicator, completed: int) -> Communicator:
        chance, job = self._chance, worker.memberships[-1].job
        is_first = all(failed is not job for failed, _ in self._completed)
        self._completed[job, worker] = completed
        if is_first and chance.random() < 0.4:
            delay = chance.uniform(0, 3 * _SHRINK_SECONDS)
            self._simulation.after(delay, partial(self._kill_during_shrink, job))
        worker.sleep(chance.uniform(0, _SHRINK_SECONDS))
        return self._counted(comm.shrink())

    def _judge_shrink(self, old: list[Worker], job: ManagedJob, new: Communicator) -> list[Worker]:
        """Returns the workers that go on, in the order of their new ranks."""
        self._count("shrink")
        gone = [old[rank] for rank in new.gone]
        survivors = [worker for worker in old if worker not in gone]
        if new.last_completed != min(self._completed[job, worker] for worker in survivors):
            self._report(f"wrong count: {new.last_completed} collectives of {job.name} completed")
        for worker in gone:
            if not worker.is_dead and len(self._histories[worker]) < _STEPS:
                self._count("rank left out")
                if self._timeout == _LONG_TIMEOUT or worker not in self._stopped:
                    self._report(f"left out: {worker} met every deadline of {job.name}")
        return survivors

    def _strike(self, mishap: Callable[[], None]) -> None:
        self._impending -= 1
        mishap()

    def _living(self) -> Worker:
        living = [worker for worker in self._workers if not worker.is_dead]
        return self._chance.choice(living or self._workers)

    def _kill(self, action: str = "death") -> None:
        self._count(action)
        self._living().kill(self._chance.choice((0, 1e-3, 0.3)))

    def _kill_during_shrink(self, job: ManagedJob) -> None:
        has_agreed = job.state is JobState.FINISHED
        self._kill("death after agreeing" if has_agreed else "death during shrink")

    def _stop(self) -> None:
        def check_lease() -> None:
            latest = worker.memberships[-1]
            if latest.rank in latest.job.lost and not worker.is_dead:
                self._report(f"called dead while alive: the controller has lost {worker}")
            elif latest.rank in latest.job.silent and self._timeout == _LONG_TIMEOUT:
                self._count("silent rank that went on")

        worker, seconds = self._living(), LEASE_SECONDS * self._chance.uniform(1.2, 2)
        self._stopped.add(worker)
        worker.pause(seconds)
        self._simulation.after(seconds - 0.01, check_lease)

    def _stop_controller(self) -> None:
        def check_leases() -> None:
            for worker in self._workers:
                latest, is_excused = worker.memberships[-1], worker in self._stopped
                if latest.rank in latest.job.silent and not (is_excused or worker.is_dead):
                    self._report(f"called silent: {worker}, though only the controller stopped")

        if not self._simulation.is_controller_paused:
            seconds = LEASE_SECONDS * self._chance.uniform(1.2, 2)
            self._count("stopped controller")
            self._simulation.pause_controller(seconds)
            self._simulation.after(seconds, check_leases)
