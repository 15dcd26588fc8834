"""One rank's handle on its job."""

import atexit
import math
import os
import threading
from collections import deque
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from wiresum import _settings
from wiresum._algorithm import prefers_ring
from wiresum._engine import Engine, Operation
from wiresum._errors import ClosedError, Error
from wiresum._failures import failure_error
from wiresum._membership import Membership, join
from wiresum._signature import Signature, mismatch_error
from wiresum._stats import Stats
from wiresum._tensors import Array, Tensor, operator_code
from wiresum._work import Work

T = TypeVar("T")

_DONE, _MISMATCH = 1, 2  # Of ws_outcome, in native/engine.h.


def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    job: str | None = None,
    controller: str | None = None,
    host: str | None = None,
    priority: int | None = None,
    quota: int | None = None,
    window: int | None = None,
    algorithm: str | None = None,
    timeout: float = 300.0,
) -> "Communicator":
    """Joins a job, and returns once all its ranks have joined.

    What is left out comes from the launcher's environment; docs/library.md lists the variables.
    `timeout` bounds the wait for the other ranks, and later any time without progress.
    """
    timeout = _settings.seconds("timeout", timeout)
    algorithm = _settings.choice("algorithm", algorithm, "WIRESUM_ALGORITHM", _settings.ALGORITHMS)
    rank, size = _settings.rank_and_size(rank, size)
    membership = join(
        controller=_settings.controller(controller),
        job=_settings.job(job),
        rank=rank,
        size=size,
        host=_settings.text("host", host, "WIRESUM_HOST"),
        priority=_settings.integer("priority", priority, "WIRESUM_PRIORITY") or 0,
        quota=_settings.integer("quota", quota),
        window=_settings.integer("window", window),
        timeout=timeout,
    )
    return Communicator(membership, rank, size, algorithm, timeout)


class Communicator:
    """Made by `init`. Every rank must call the same collectives in the same order."""

    def __init__(
        self, membership: Membership, rank: int, size: int, algorithm: str, timeout: float
    ) -> None:
        self._membership = membership
        self._rank = rank
        self._size = size
        self._algorithm = algorithm
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._pending: deque[tuple[Work[Any], Array]] = deque()
        self._posted = 0
        self._closed = False
        try:
            self._engine = Engine(
                socket=membership.socket.fileno(),
                rank=rank,
                size=size,
                job=membership.job_id,
                epoch=membership.epoch,
                window=membership.window,
                blocks=membership.blocks,
                timeout=timeout,
            )
        except OSError as error:
            self._leave()
            raise Error(f"rank {rank} cannot start its engine: {error.strerror}") from None
        membership.watch(self._suspect)
        atexit.register(self._close_now)

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    def allreduce(self, tensor: T, op: str = "sum", *, exact: bool = False) -> T:
        """Replaces `tensor` with its reduction over all ranks, and returns it.

        `op` is sum, avg, min, max or prod. With `exact`, floats are added as floats, in rank
        order, instead of as block fixed point.
        """
        return self._wait(self.iallreduce(tensor, op, exact=exact))

    def iallreduce(self, tensor: T, op: str = "sum", *, exact: bool = False) -> Work[T]:
        """Starts an allreduce and returns at once."""
        self._check_open()
        view = Tensor(tensor)
        op_code = operator_code(op, view.type)
        signature = Signature("allreduce", view.type.code, op_code, bool(exact), view.array.size)
        return self._reduce(tensor, view, signature)

    def barrier(self) -> None:
        """Returns once every rank has called it and this rank's earlier collectives have ended."""
        self._wait(self._reduce(None, Tensor(np.empty(0, np.uint8)), Signature("barrier")))
        with self._lock:
            self._forget_finished()

    def stats(self) -> Stats:
        self._check_process()
        return Stats(**self._engine.statistics())

    def close(self) -> None:
        """Finishes pending collectives and leaves the job. Closing again does nothing."""
        try:
            if os.getpid() == self._process:
                for work, _ in list(self._pending):
                    work._settle(math.inf)
        finally:
            self._close_now()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._close_now()

    def __repr__(self) -> str:
        state = ", closed" if self._closed else ""
        return f"<wiresum.Communicator: rank {self._rank} of {self._size}{state}>"

    def _reduce(self, value: T, view: Tensor, signature: Signature) -> Work[T]:
        with self._lock:
            self._check_open()
            self._forget_finished()
            # The engine reads ahead, so it must not start on memory that is still being written.
            for earlier, array in self._pending:
                if np.may_share_memory(array, view.array):
                    earlier._settle(math.inf)
            data = view.flat_bytes()
            ring = prefers_ring(self._algorithm, self._membership, self._size, data.size)
            operation = self._engine.reduce(
                signature.pack(),
                data,
                data,
                0,
                view.type.engine_code,
                signature.op_code,
                signature.exact,
                ring,
            )
            self._posted += 1
            number = self._posted

            def finish() -> None:
                self._raise_unless_done(operation, number, signature)
                view.write_back()

            work = Work(value, operation, self._check_process, finish)
            self._pending.append((work, view.array))
            return work

    def _wait(self, work: Work[T]) -> T:
        try:
            work._settle(math.inf)
        except BaseException:
            # After Ctrl-C the caller has the tensor back, so the engine must let go of it.
            self._engine.abort()
            raise
        return work.wait()

    def _raise_unless_done(self, operation: Operation, number: int, signature: Signature) -> None:
        outcome, signatures, _ = operation.result()
        if outcome == _MISMATCH:
            raise mismatch_error(number, signatures)
        if outcome != _DONE:
            call = f"collective {number}, {signature},"
            raise failure_error(self._engine.failure(), self._rank, call)

    def _forget_finished(self) -> None:
        while self._pending and self._pending[0][0].done():
            self._pending.popleft()

    def _suspect(self, ranks: frozenset[int]) -> None:
        for rank in ranks:
            self._engine.suspect(rank)

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise ClosedError("a forked child cannot use its parent's communicator")

    def _check_open(self) -> None:
        self._check_process()
        if self._closed:
            raise ClosedError("the communicator is closed")

    def _close_now(self) -> None:
        if os.getpid() != self._process or self._closed:
            return
        self._closed = True
        atexit.unregister(self._close_now)
        try:
            self._engine.close()
        finally:
            self._leave()
        with self._lock:
            self._forget_finished()

    def _leave(self) -> None:
        self._membership.leave()
        self._membership.socket.close()
