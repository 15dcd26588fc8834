"""The collectives and messages that programs call, and how each is started and waited for."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from wiresum._calls import movements, reductions
from wiresum._calls.backlog import Backlog
from wiresum._calls.posting import Poster
from wiresum._calls.steps import Call
from wiresum._calls.work import Receipt, Work
from wiresum._engine import Engine
from wiresum._errors import ClosedError
from wiresum._stats import Stats

T = TypeVar("T")


class Collectives:
    """One rank's calls on its engine. `Communicator` adds the job around them.

    `exact` is the reductions' default, and `votes_ring` says whether this rank wants a reduction of
    so many bytes to take the ring.
    """

    def __init__(
        self, engine: Engine, rank: int, size: int, exact: bool, votes_ring: Callable[[int], bool]
    ) -> None:
        self._engine = engine
        self._rank = rank
        self._size = size
        self._exact = exact
        self._poster = Poster(engine, rank, size, votes_ring)
        self._backlog = Backlog()
        self._lock = threading.RLock()
        self._closed = False
        self._process = os.getpid()
        self._check_process = partial(_check_process, self._process)

    @property
    def rank(self) -> int:
        """This process's number in the job, from 0 to `size` - 1."""
        return self._rank

    @property
    def size(self) -> int:
        """The number of ranks in the job."""
        return self._size

    @property
    def collectives_started(self) -> int:
        """The number of this rank's latest collective. They count from 1, as in error messages."""
        return self._poster.collectives

    def allreduce(
        self,
        tensor: T,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = 32,
        residual: object = None,
    ) -> T:
        """Replaces `tensor` with its reduction over all ranks, and returns it.

        A list of tensors of one type is reduced in one operation. `op` is sum, avg, min, max or
        prod. With `exact`, floats are added as floats, in rank order, instead of as block fixed
        point; the default is that of `init`. `lanes=16` halves the bytes and rounds more. A float32
        `residual` then carries what this rank lost to rounding into its next call: start it at
        zero and pass it each time.
        """
        return self._wait(self.iallreduce(tensor, op, exact=exact, lanes=lanes, residual=residual))

    def iallreduce(
        self,
        tensor: T,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = 32,
        residual: object = None,
    ) -> Work[T]:
        exact = self._is_exact(exact, lanes)
        return self._start(reductions.allreduce(tensor, op, exact, lanes, residual))

    def reduce(
        self,
        tensor: T,
        root: int = 0,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = 32,
    ) -> T:
        """As `allreduce`, but only the root's tensor changes."""
        return self._wait(self.ireduce(tensor, root, op, exact=exact, lanes=lanes))

    def ireduce(
        self,
        tensor: T,
        root: int = 0,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = 32,
    ) -> Work[T]:
        exact = self._is_exact(exact, lanes)
        call = reductions.reduce(self._rank, self._size, tensor, root, op, exact, lanes)
        return self._start(call)

    def reduce_scatter(
        self,
        tensor: Any,
        out: Any = None,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = 32,
    ) -> Any:
        """Reduces `tensor`, and returns this rank's part of the result in `out`.

        `tensor` is cut evenly, or is a list with a part of any length for each rank.
        """
        return self._wait(self.ireduce_scatter(tensor, out, op, exact=exact, lanes=lanes))

    def ireduce_scatter(
        self,
        tensor: Any,
        out: Any = None,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = 32,
    ) -> Work[Any]:
        exact = self._is_exact(exact, lanes)
        call = reductions.reduce_scatter(self._rank, self._size, tensor, out, op, exact, lanes)
        return self._start(call)

    def broadcast(self, tensor: T, root: int = 0) -> T:
        """Replaces `tensor`, or a list of tensors of any types, with the root's, and returns it."""
        return self._wait(self.ibroadcast(tensor, root))

    def ibroadcast(self, tensor: T, root: int = 0) -> Work[T]:
        return self._start(movements.broadcast(self._rank, self._size, tensor, root))

    def allgather(self, tensor: Any, out: Any = None) -> Any:
        """Returns every rank's `tensor`, in rank order, in `out`.

        `out` is one tensor, or a list with a part of any length for each rank. The default has a
        new first axis for the ranks.
        """
        return self._wait(self.iallgather(tensor, out))

    def iallgather(self, tensor: Any, out: Any = None) -> Work[Any]:
        return self._start(movements.allgather(self._rank, self._size, tensor, out))

    def alltoall(
        self,
        tensor: Any,
        out: Any = None,
        *,
        splits: Sequence[int] | None = None,
        out_splits: Sequence[int] | None = None,
    ) -> Any:
        """Sends part r of `tensor` to rank r, and returns `out`, whose part r is from rank r.

        Each is a list with a part for each rank, or one tensor. That is cut evenly, or by its
        splits, which count rows of the first axis. `out` may be `tensor` itself.
        """
        return self._wait(self.ialltoall(tensor, out, splits=splits, out_splits=out_splits))

    def ialltoall(
        self,
        tensor: Any,
        out: Any = None,
        *,
        splits: Sequence[int] | None = None,
        out_splits: Sequence[int] | None = None,
    ) -> Work[Any]:
        call = movements.alltoall(self._rank, self._size, tensor, out, splits, out_splits)
        return self._start(call)

    def gather(self, tensor: Any, out: Any = None, root: int = 0) -> Any:
        """As `allgather` on the root. The other ranks ignore `out` and return None."""
        return self._wait(self.igather(tensor, out, root))

    def igather(self, tensor: Any, out: Any = None, root: int = 0) -> Work[Any]:
        return self._start(movements.gather(self._rank, self._size, tensor, out, root))

    def scatter(self, tensor: Any, out: Any = None, root: int = 0) -> Any:
        """Returns this rank's part of the root's `tensor` in `out`.

        `tensor` is cut evenly, or is a list with a part of any length for each rank. The other
        ranks ignore it, and must pass `out`.
        """
        return self._wait(self.iscatter(tensor, out, root))

    def iscatter(self, tensor: Any, out: Any = None, root: int = 0) -> Work[Any]:
        return self._start(movements.scatter(self._rank, self._size, tensor, out, root))

    def send(self, tensor: T, dest: int, tag: int = 0) -> T:
        """Sends `tensor` to rank `dest`. Above 132 KiB it waits until that rank receives."""
        return self._wait(self.isend(tensor, dest, tag))

    def isend(self, tensor: T, dest: int, tag: int = 0) -> Work[T]:
        return self._start(movements.send(self._rank, self._size, tensor, dest, tag))

    def recv(self, tensor: T, source: int | None = None, tag: int = 0) -> T:
        """Fills `tensor` with the next message with `tag` from rank `source`, or from any."""
        return self._wait(self.irecv(tensor, source, tag))

    def irecv(self, tensor: T, source: int | None = None, tag: int = 0) -> Receipt[T]:
        """The result's `source` says which rank sent the message."""
        call = movements.recv(self._rank, self._size, tensor, source, tag)
        return cast(Receipt[T], self._start(call, Receipt))

    def barrier(self) -> None:
        """Returns once every rank has called it and this rank's earlier collectives have ended."""
        self._wait(barrier := self.ibarrier())
        for work in self._unfinished_collectives(before=barrier):
            self._settle(work)

    def ibarrier(self) -> Work[None]:
        """Returns a `Work` that ends once every rank has called `ibarrier` or `barrier`.

        Unlike `barrier`, it does not wait for this rank's earlier collectives.
        """
        return self._start(reductions.barrier())

    def mark_step(self) -> None:
        """Tells congestion control that a training step has ended.

        Steps are normally detected from the pauses in a job's traffic. Call this after each step
        only if the job communicates without such pauses.
        """
        self._check_open()
        self._engine.mark_step()

    def stats(self) -> Stats:
        """Returns this rank's counters as they are now. It also works after `close`."""
        self._check_process()
        return Stats(**self._engine.statistics())

    def _start(self, call: Call[T], kind: type[Work[T]] = Work) -> Work[T]:
        """Posts `call` to the engine, once no unfinished call conflicts with its use of memory."""
        self._check_process()
        while True:
            with self._lock:
                if self._closed:
                    self._check_open()
                conflict = self._backlog.conflict(call)
                if conflict is None:
                    work = kind(call.value, self._poster.post(call), self._check_process)
                    self._backlog.add(work, call)
                    return work
            conflict._settle(math.inf)

    def _unfinished_collectives(self, before: Work[Any]) -> list[Work[Any]]:
        end = before._posting.number
        with self._lock:
            self._backlog.forget_finished()
            works = (work for work in self._backlog.works() if work._posting.is_collective)
            return list(itertools.takewhile(lambda work: work._posting.number < end, works))

    def _wait(self, work: Work[T]) -> T:
        self._settle(work)
        return work.wait()

    def _settle(self, work: Work[T]) -> None:
        """Blocks until `work` has ended, without raising its error."""
        try:
            work._settle(math.inf)
        except BaseException:
            # After Ctrl-C the caller has the tensor back, so the engine must let go of it.
            self._engine.abort()
            raise

    def _check_open(self) -> None:
        self._check_process()
        if self._closed:
            raise ClosedError("the communicator is closed")

    def _is_exact(self, given: bool | None, lanes: int) -> bool:
        """The job's `exact` is the default, but not for a call that asks to round to 16 bits."""
        return self._exact and lanes == 32 if given is None else given


def _check_process(owner: int) -> None:
    if os.getpid() != owner:
        raise ClosedError("a forked child cannot use its parent's communicator")
