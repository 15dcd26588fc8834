"""A simulated training job: each iteration computes, and sums the job's tensors."""

import random
from itertools import pairwise

import numpy as np

from wiresum import Error
from wiresum.testbed.simulator.workers import Worker
from wiresum.testbed.simulator.workload.arrivals import DrawnJob

# The forward pass's share of the computation. With overlap, the rest produces the tensors in turn.
_FORWARD_SHARE = 1 / 3


class Training:
    """One job of a workload: the program that its workers run, and what they measured."""

    def __init__(self, job: DrawnJob, rate: float, seed: int) -> None:
        self.entry = entry = job.entry
        self.kind, self.hosts = job.kind, job.hosts
        self.workers: list[Worker] = []
        self.arrival = entry.arrival + entry.arrival_jitter * self._chance(seed, "job").random()
        self.ideal_iteration = entry.compute + sum(entry.tensors) * 8 / rate
        self.stall = entry.stall.time if entry.stall else 0
        each = self.ideal_iteration + entry.compute_jitter / 2
        self.earliest_end = self.arrival + entry.iterations * each + self.stall
        self._seed = seed
        self._iteration_ends: list[float] = []  # rank 0's

    @property
    def iteration_times(self) -> list[float]:
        return [end - start for start, end in pairwise([self.arrival, *self._iteration_ends])]

    def program(self, worker: Worker) -> None:
        entry, chance = self.entry, self._chance(self._seed, worker.rank)
        tensors = [np.empty(size // 4, np.float32) for size in entry.tensors]
        backward = entry.compute * (1 - _FORWARD_SHARE) if entry.overlap else 0
        self.renew(worker)
        for iteration in range(1, entry.iterations + 1):
            if entry.stall and entry.stall.iteration == iteration and worker.rank == 0:
                worker.sleep(entry.stall.time)
            worker.sleep(entry.compute - backward + entry.compute_jitter * chance.random())
            works = []
            for tensor in tensors:
                worker.sleep(backward / len(tensors))
                tensor.fill(worker.rank + 1)
                works.append(worker.comm.iallreduce(tensor))
            for work in works:
                work.wait()
            if not all((tensor == sum(range(worker.size + 1))).all() for tensor in tensors):
                raise Error(f"{worker} did not get its sums, at {worker.now:g} simulated seconds")
            if worker.rank == 0:
                self._iteration_ends.append(worker.now)

    def renew(self, worker: Worker) -> None:
        """Renews the lease of a worker whose program is running, with a fresh estimate."""
        if worker.started is not None and worker.finished is None:
            worker.comm.set_remaining(self._remaining() if self.entry.tells_remaining else None)
            worker.renew()

    def total(self, statistic: str) -> int:
        """One of rank 0's counters, or 0 before the job has started."""
        is_up = bool(self.workers) and self.workers[0].started is not None
        return self.workers[0].engine.statistics()[statistic] if is_up else 0

    def _remaining(self) -> float:
        """The seconds left, at the mean pace of the iterations so far."""
        done = len(self._iteration_ends)
        each = (self._iteration_ends[-1] - self.arrival) / done if done else self.ideal_iteration
        return each * (self.entry.iterations - done)

    def _chance(self, seed: int, who: object) -> random.Random:
        """A generator for each job and rank, so that every setting meets the same jitter."""
        return random.Random(f"{seed} {self.entry.name} {who}")
