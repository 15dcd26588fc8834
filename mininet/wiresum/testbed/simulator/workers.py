"""A simulated rank: an engine, and a program written as a generator."""

from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from wiresum import InputError
from wiresum._calls.encoding import lane_bits
from wiresum._calls.signature import Signature
from wiresum._calls.steps import Collective, Reduction
from wiresum._calls.tensors import Tensor
from wiresum.common.congestion import RULES
from wiresum.common.elements import Array, operator_code
from wiresum.controller.core.jobs import ManagedJob, RankState
from wiresum.testbed.simulator._network import Engine
from wiresum.testbed.simulator.clock import NEVER, Clock, nanoseconds

if TYPE_CHECKING:
    from wiresum._engine import Operation

Steps: TypeAlias = "Generator[float | Operation | Sequence[Operation] | None, None, None]"
"""Yields seconds to compute, operations to wait for, or None to wait for any one to end."""
Program: TypeAlias = "Callable[[Worker], Steps]"


class Worker:
    """Its engine exists, and its program starts, once the controller has installed its job."""

    engine: Engine

    def __init__(
        self,
        job: ManagedJob,
        rank: int,
        program: Program,
        clock: Clock,
        depart: Callable[["Worker", RankState], None],
        congestion: str,
    ) -> None:
        self.job = job
        self.rank = rank
        self.size = job.terms.size
        self.started: float | None = None
        self.finished: float | None = None  # When its program returned.
        self.is_dead = False
        self.is_closed = False
        self._program = program
        self._clock = clock
        self._depart = depart
        self._rule = RULES[congestion]
        self._awaited: list[Operation] | None = None
        self._paused_until = 0

    @property
    def now(self) -> float:
        return self._clock.now

    @property
    def is_running(self) -> bool:
        is_paused = self._clock.network.now < self._paused_until
        return self.started is not None and not (self.is_dead or self.is_closed or is_paused)

    def allreduce(
        self,
        array: Array,
        op: str = "sum",
        *,
        exact: bool = False,
        ring: bool = False,
        narrow: bool = False,
    ) -> "Operation":
        """Posts an allreduce in place. Keep the operation: dropping it aborts the engine."""
        tensor = Tensor(array)
        if not array.flags.c_contiguous:
            raise InputError("a simulated worker's array must be contiguous")
        op_code, data = operator_code(op, tensor.type), tensor.flat_bytes()
        signature = Signature("allreduce", tensor.type.code, op_code, exact, array.size, narrow)
        code = tensor.type.engine_code
        bits = lane_bits(Collective(signature, Reduction(data, data, code, op_code)), self.size)
        packed = signature.pack()
        return self.engine.reduce(packed, data, data, code, op_code, lane_bits=bits, ring=ring)

    def pause(self, seconds: float) -> None:
        """Stops the whole process for a while, as SIGSTOP does."""
        self._clock.note(f"{self} is stopped for {seconds:g} s")
        until = self._clock.network.now + nanoseconds(seconds)
        self._paused_until = max(self._paused_until, until)
        if self.started is not None:
            self._clock.network.pause(self._socket, until)

    def kill(self, noticed_after: float = 0.0) -> None:
        """Ends the process. The controller hears of it `noticed_after` seconds later."""
        if self.is_dead or self.is_closed:
            return
        self._clock.note(f"{self} dies")
        self.is_dead = True
        if self.started is not None:
            self._clock.network.pause(self._socket, NEVER)
        self._clock.after(noticed_after, lambda: self._depart(self, RankState.GONE))

    def start(self, host: int, blocks: int, timeout: float) -> None:
        job, network = self.job, self._clock.network
        assert job.layout is not None
        self._socket = network.open(host, job.members[self.rank].udp_port)
        identity = (self.rank, self.size, job.job_id, job.epoch)
        self.engine = Engine(
            self._socket, *identity, job.layout.window, blocks, timeout, self._rule
        )
        if self.is_dead or self._paused_until:
            network.pause(self._socket, NEVER if self.is_dead else self._paused_until)
        self.started = self.now
        self._clock.listeners[self._socket] = self._hear
        self._steps = self._program(self)
        self._clock.after(0, self._resume)

    def discard(self) -> None:
        """Lets go of the program and the engine, and with them of the network."""
        vars(self).pop("_steps", None)
        vars(self).pop("engine", None)
        self._awaited = None

    def __str__(self) -> str:
        return f"rank {self.rank} of {self.job.name}"

    def _hear(self, closed: bool) -> None:
        if closed:
            self._clock.note(f"{self} has closed")
            self.is_closed = True
            del self._clock.listeners[self._socket]
            self._depart(self, RankState.LEFT)
        elif self._awaited is not None and self._is_ready():
            self._awaited = None
            self._resume()

    def _is_ready(self) -> bool:
        while self._awaited and self._awaited[-1].wait(0):
            self._awaited.pop()
        return not self._awaited

    def _resume(self) -> None:
        if self.is_dead:
            return
        if (paused := self._paused_until - self._clock.network.now) > 0:
            self._clock.after(paused / 1e9, self._resume)
            return
        for step in self._steps:
            if isinstance(step, int | float | np.number):
                self._clock.after(float(step), self._resume)
                return
            self._awaited = (
                [] if step is None else [*step] if isinstance(step, Sequence) else [step]
            )
            for operation in self._awaited:
                operation.set_awaited(True)
            if step is None or not self._is_ready():
                return
            self._awaited = None
        self._clock.note(f"{self} closes")
        self.finished = self.now
        self.engine.close()
