"""A simulated worker: a process that runs a program on a real `Communicator`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from wiresum import Communicator, InputError, sansio
from wiresum.common.elements import Array
from wiresum.controller.core.jobs import RankState
from wiresum.sansio import Engine, Operation, Settings
from wiresum.testbed.simulator.clock import Clock
from wiresum.testbed.simulator.membership import Registry
from wiresum.testbed.simulator.process import Process

_Step: TypeAlias = float | Operation | Sequence[Operation] | None
Steps: TypeAlias = Generator[_Step, None, None]
"""Yields seconds to compute, operations to wait for, or None to wait for any one to end."""
Program: TypeAlias = "Callable[[Worker], Steps | None]"
"""What each worker runs: a function that makes blocking calls, or a generator of `Steps`."""

_NARROW_TYPES = ("float32", "float16", "bfloat16")


class Worker(Process):
    """One rank of a job that `Simulation.start_job` began.

    Its program starts once the controller has installed the job. From then on `comm` is the rank's
    `wiresum.Communicator`, and `engine` the engine below it. `started` and `finished` are the times
    at which the program began and returned, or None.
    """

    comm: Communicator
    engine: Engine

    def __init__(
        self,
        settings: Settings,
        program: Program,
        clock: Clock,
        registry: Registry,
        on_end: Callable[[], None],
        is_isolated: bool = False,
    ) -> None:
        super().__init__(clock)
        self.rank, self.size = settings.rank, settings.size
        self.started: float | None = None
        self.finished: float | None = None
        self.is_closed = False
        self._settings = settings
        self._program = program
        self._on_end = on_end
        self._controller = registry.controller
        first = registry.join(self, settings, b"" if is_isolated else b"shared")
        first.on_admitted = self._start
        self.job = first.job
        self.memberships = registry.by_process[self]  # Subgroups and `shrink` add to them.

    def allreduce(
        self,
        array: Array,
        op: str = "sum",
        *,
        exact: bool = False,
        ring: bool = False,
        narrow: bool = False,
    ) -> Operation:
        """Starts `comm.iallreduce` on a contiguous array, and returns an operation to yield.

        `ring` votes for the ring, and `narrow` asks for 16-bit lanes if the sum can use them.
        """
        if not array.flags.c_contiguous:
            raise InputError("a simulated worker's array must be contiguous")
        narrow = narrow and not exact and op in ("sum", "avg") and array.dtype.name in _NARROW_TYPES
        sansio.set_algorithm(self.comm, "ring" if ring else "switch")
        try:
            work = self.comm.iallreduce(array, op, exact=exact, lanes=16 if narrow else 32)
        finally:
            sansio.set_algorithm(self.comm, self._settings.algorithm)
        return sansio.operations(work)[-1]

    def kill(self, noticed_after: float = 0.0) -> None:
        """Ends the process. The controller hears of it `noticed_after` seconds later."""

        def notice() -> None:
            for membership in self.memberships:
                membership.depart(RankState.GONE)
            self._on_end()

        if not (self.is_dead or self.is_closed):
            self._die()
            self._clock.after(noticed_after, notice)

    def renew(self) -> None:
        """Renews the worker's leases now, with its communicators' reports, as each tick does."""
        for membership in self.memberships:
            membership.renew()
        self._controller.apply()

    def __str__(self) -> str:
        return f"rank {self.rank} of {self.job.name}"

    def _start(self) -> None:
        self.comm = Communicator(self._settings, self.memberships[0])
        self.engine = self.memberships[0].engine
        self._spawn(self._run)

    def _run(self) -> None:
        self.memberships[0].check_paths()
        self.started = self.now
        if isinstance(steps := self._program(self), Iterator):
            for step in steps:
                self._await(step)
        self._clock.note(f"{self} closes")
        self.finished = self.now
        for membership in reversed(self.memberships):
            membership.close()
        if not self.is_dead:
            self._clock.note(f"{self} has closed")
            self.is_closed = True
            self._on_end()

    def _await(self, step: _Step) -> None:
        if isinstance(step, int | float | np.number):
            self.sleep(float(step))
        elif step is None:
            completions = self._completions
            self.wait_until(lambda: self._completions > completions)
        else:
            operations = step if isinstance(step, Sequence) else [step]
            for operation in operations:
                operation.set_awaited(True)
            self.wait_until(lambda: all(each.wait(0) for each in reversed(operations)))
