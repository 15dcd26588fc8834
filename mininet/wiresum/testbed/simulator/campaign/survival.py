"""A training loop that shrinks whenever it fails, while its ranks and the controller are stopped
for longer than a lease, and ranks die at random moments, during `shrink` too."""

import random
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from wiresum import Error
from wiresum.common.failures import members
from wiresum.controller.core.jobs import LEASE_SECONDS, ManagedJob
from wiresum.controller.core.shrinking import Answer, Outcome, RollCall
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator.campaign.trial import Verdict
from wiresum.testbed.simulator.library import SimulatedRank, finish
from wiresum.testbed.simulator.simulation import Simulation
from wiresum.testbed.simulator.wires import Faults
from wiresum.testbed.simulator.workers import Steps, Worker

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
_PATIENT, _IMPATIENT = 10 * LEASE_SECONDS, LEASE_SECONDS / 3  # Timeouts.
_POLL_SECONDS = 0.05
_HUNG_SECONDS = 3000.0


@dataclass(eq=False)
class _Process:
    """It is a rank of one job after another."""

    number: int
    workers: list[Worker] = field(default_factory=list)
    history: list[tuple[int, ...]] = field(default_factory=list)  # Who was in each step's sum.
    is_dead: bool = False
    stopped_until: float = 0.0
    completed: int = 0  # In its latest job.


def run_seed(seed: int, *, traces: bool = False) -> Verdict:
    chance = random.Random(seed)
    topology, write_time = chance.choice(_TOPOLOGIES), chance.choice((0, 1e-3, 0.02))
    with Simulation(topology, seed=seed, write_time=write_time, traces=traces) as simulation:
        verdict = _Trial(simulation, chance).run()
        if traces:
            verdict.trace = list(map(str, simulation.take_trace()))
    return verdict


class _Trial:
    def __init__(self, simulation: Simulation, chance: random.Random) -> None:
        self._simulation = simulation
        self._chance = chance
        self._verdict = Verdict()
        self._timeout = chance.choice((_PATIENT, _IMPATIENT))
        self._length = chance.choice((1, 400, 3000))
        self._processes = [_Process(number) for number in range(chance.randint(2, 6))]
        self._roll_calls: dict[ManagedJob, RollCall] = {}
        self._successors: dict[ManagedJob, ManagedJob] = {}
        mishaps = (self._kill, self._kill, self._stop, self._stop_controller, self._restart_switch)
        # Each strikes soon after the first rank reaches its step, and holds up the last step.
        self._mishaps = {
            step: chance.choice(mishaps)
            for step in chance.sample(range(_STEPS - 2), chance.randint(1, 4))
        }
        self._impending = 0

    def run(self) -> Verdict:
        simulation, chance = self._simulation, self._chance
        faults = Faults(**{kind: chance.choice((0, 0.02)) for kind in ("loss", "duplicate")})
        for wire in simulation.wires:
            wire.set_faults(faults)
        hosts = chance.choices(simulation.plane.topology.hosts, k=len(self._processes))
        program = partial(self._program, self._processes)
        names = [host.name for host in hosts]
        workers = simulation.start_job("job", names, program, timeout=self._timeout, window=4)
        for process, worker in zip(self._processes, workers, strict=True):
            process.workers.append(worker)
        if not simulation.run(_HUNG_SECONDS):
            self._report("hang: a rank never closed")
        elif simulation.plane.jobs:
            self._report("leak: a job outlived its ranks")
        finishers = [process for process in self._processes if len(process.history) == _STEPS]
        for job in {process.workers[-1].job for process in finishers}:
            if len({tuple(p.history) for p in finishers if p.workers[-1].job is job}) > 1:
                self._report(f"disagreement: the ranks of {job.name} took different steps")
        return self._verdict

    def _report(self, problem: str) -> None:
        self._simulation.note(f"PROBLEM {problem}")
        self._verdict.problems.append(problem)

    def _count(self, action: str) -> None:
        self._verdict.counts[f"survival: {action}"] += 1

    def _program(self, team: list[_Process], worker: Worker) -> Steps:
        process, comm = team[worker.rank], SimulatedRank(worker)
        numbers, first_step = tuple(each.number for each in team), len(process.history)
        process.completed = 0
        while (step := len(process.history)) < _STEPS:
            if mishap := self._mishaps.pop(step, None):
                self._impending += 1
                delay = self._chance.uniform(0, _STEP_SECONDS)
                self._simulation.after(delay, partial(self._strike, mishap))
            while step == _STEPS - 2 and self._impending:
                yield _STEP_SECONDS
            try:
                yield from self._take_step(comm, numbers, step)
            except Error as error:
                self._simulation.note(f"{worker}: {error}")
                self._judge_failure(team, worker, error)
                outcome = yield from self._shrink(team, worker, comm)
                if worker.rank in outcome.survivors:
                    if len(process.history) > first_step + outcome.completed:
                        self._count("step undone")
                    del process.history[first_step + outcome.completed :]
                return
            process.history.append(numbers)
            process.completed += 1

    def _take_step(self, comm: SimulatedRank, numbers: tuple[int, ...], step: int) -> Steps:
        """A sum, or messages that may end for one rank long after they have for another."""
        pattern = np.arange(self._length, dtype=np.int32) + step
        own = pattern << numbers[comm.rank]
        wanted = np.stack([pattern << number for number in numbers])
        work = comm.iallgather(own) if step % 2 else comm.iallreduce(own)
        (result,) = yield from finish([work])
        if not np.array_equal(result, wanted if step % 2 else wanted.sum(axis=0)):
            self._report(f"wrong result: rank {comm.rank} in step {step}")

    def _judge_failure(self, team: list[_Process], worker: Worker, error: Error) -> None:
        was_stopped = any(each.stopped_until for each in team)
        _, _, absent, _ = worker.engine.failure()
        if "died" in str(error) and not all(team[rank].is_dead for rank in members(absent)):
            self._report(f"called dead while alive: {worker}: {error}")
        elif not any(each.is_dead for each in team) and not (
            was_stopped and self._timeout == _IMPATIENT
        ):
            self._report(f"needless failure: {worker}: {error}")

    def _shrink(
        self, team: list[_Process], worker: Worker, comm: SimulatedRank
    ) -> Generator[float, None, Outcome]:
        simulation, chance, job = self._simulation, self._chance, worker.job
        if job not in self._roll_calls:
            self._roll_calls[job] = RollCall(simulation.plane, job)
            if chance.random() < 0.4:
                delay = chance.uniform(0, 3 * _POLL_SECONDS)
                simulation.after(delay, partial(self._kill_during_shrink, job))
        yield chance.uniform(0, _POLL_SECONDS)
        while simulation.is_controller_paused:
            yield 1.0
        assert job.layout is not None
        roll_call, now = self._roll_calls[job], simulation.now
        absent, late = (frozenset(members(ranks)) for ranks in worker.engine.failure()[2:])
        port = simulation.free_port(job.layout.hosts[worker.rank].name)
        roll_call.answers[worker.rank] = Answer(
            comm.poster.completed, absent, late, now, now + self._timeout, port
        )
        while not (outcome := roll_call.decide(simulation.now)):
            yield _POLL_SECONDS * (1 + simulation.now - now)
        if outcome.successor and job not in self._successors:
            self._successors[job] = outcome.successor
            self._judge_outcome(team, job, outcome)
            self._start_successor([team[rank] for rank in outcome.survivors], outcome)
        return outcome

    def _start_successor(self, team: list[_Process], outcome: Outcome) -> None:
        def program(worker: Worker) -> Steps:
            while team[worker.rank].workers[-2].finished is None:
                yield _POLL_SECONDS  # Until its `shrink` has returned.
            yield from self._program(team, worker)

        assert outcome.successor is not None
        self._count("shrink")
        workers = self._simulation.add_workers(outcome.successor, program, self._timeout)
        for process, worker in zip(team, workers, strict=True):
            process.workers.append(worker)
            if process.is_dead:
                worker.kill(_POLL_SECONDS)
            elif (left := process.stopped_until - self._simulation.now) > 0:
                worker.pause(left)

    def _judge_outcome(self, team: list[_Process], job: ManagedJob, outcome: Outcome) -> None:
        if outcome.completed != min(team[rank].completed for rank in outcome.survivors):
            self._report(f"wrong count: {outcome.completed} collectives of {job.name} completed")
        for rank, process in enumerate(team):
            if rank in outcome.survivors or process.is_dead or len(process.history) == _STEPS:
                continue
            self._count("rank left out")
            if self._timeout == _PATIENT or not process.stopped_until:
                self._report(f"left out: rank {rank} of {job.name} met every deadline")

    def _strike(self, mishap: Callable[[], None]) -> None:
        self._impending -= 1
        mishap()

    def _living(self) -> _Process:
        return self._chance.choice(
            [each for each in self._processes if not each.is_dead] or self._processes
        )

    def _kill(self, action: str = "death") -> None:
        process = self._living()
        process.is_dead = True
        self._count(action)
        for worker in process.workers:
            worker.kill(self._chance.choice((0, 1e-3, 0.3)))

    def _kill_during_shrink(self, job: ManagedJob) -> None:
        self._kill("death after agreeing" if job in self._successors else "death during shrink")

    def _stop(self) -> None:
        process, seconds = self._living(), LEASE_SECONDS * self._chance.uniform(1.2, 2)
        process.stopped_until = max(process.stopped_until, self._simulation.now + seconds)
        worker = process.workers[-1]
        for each in process.workers:
            each.pause(seconds)
        self._simulation.after(seconds - 0.01, partial(self._check_silence, process, worker))

    def _check_silence(self, process: _Process, worker: Worker) -> None:
        if worker.rank in worker.job.lost and not process.is_dead:
            self._report(f"called dead while alive: the controller has lost {worker}")
        elif worker.rank in worker.job.silent and self._timeout == _PATIENT:
            self._count("silent rank that went on")

    def _stop_controller(self) -> None:
        def check_leases() -> None:
            for process in self._processes:
                worker = process.workers[-1]
                is_blameless = not (process.stopped_until or process.is_dead)
                if is_blameless and worker.rank in worker.job.silent:
                    self._report(f"called silent: {worker}, though only the controller stopped")

        if not self._simulation.is_controller_paused:
            seconds = LEASE_SECONDS * self._chance.uniform(1.2, 2)
            self._count("stopped controller")
            self._simulation.pause_controller(seconds)
            self._simulation.after(seconds, check_leases)

    def _restart_switch(self) -> None:
        """Long enough for any rank that is still suspected to be called dead."""
        self._simulation.restart_switch(self._chance.choice(list(self._simulation.switches)), 2.0)
