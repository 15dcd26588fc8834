"""The calls that a communicator offers. docs/collectives.md is their manual."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from wiresum._calls import movements, reductions
from wiresum._calls.steps import Call
from wiresum._calls.work import Receipt, Work

T = TypeVar("T")


class Collectives(ABC):
    """Each call has a form with an `i` in front, which starts it and returns a `Work` at once."""

    _rank: int
    _size: int
    _exact = False

    @abstractmethod
    def _start(self, call: Call[T], kind: type[Work[T]] = Work) -> Work[T]: ...

    @abstractmethod
    def _wait(self, work: Work[T]) -> T: ...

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

    def ibarrier(self) -> Work[None]:
        """Ends once every rank has called it."""
        return self._start(reductions.barrier())

    def _is_exact(self, given: bool | None, lanes: int) -> bool:
        """A call that asks for narrow lanes has chosen to round, whatever the job's setting."""
        return self._exact and lanes == 32 if given is None else given
