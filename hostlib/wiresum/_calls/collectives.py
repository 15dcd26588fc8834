"""The collectives and messages that programs call, and how each is started and waited for."""

import itertools
import math
import os
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from wiresum._calls import movements, reductions
from wiresum._calls.backlog import Backlog
from wiresum._calls.posting import Poster, Posting
from wiresum._calls.recipes import Recipe
from wiresum._calls.reductions import JOB_LANES, PreferredLanes
from wiresum._calls.steps import Call
from wiresum._calls.work import Progress, Receipt, Work
from wiresum._engine import Engine, Operation
from wiresum._errors import ClosedError, InputError
from wiresum._stats import Stats
from wiresum.common.elements import Array
from wiresum.common.failures import Outcome

T = TypeVar("T")

_MOST_RANKS_IN_8_BITS = 16  # Each then keeps three bits beside its sign.
_MOST_RECIPES = 512
_DONE = int(Outcome.DONE)


class Collectives:
    """One rank's calls on its engine. `Communicator` adds the job around them."""

    def __init__(
        self, engine: Engine, poster: Poster, rank: int, size: int, exact: bool, lanes: int
    ) -> None:
        self._engine = engine
        self._rank = rank
        self._size = size
        self._exact, self._lanes = exact, PreferredLanes(lanes)  # The reductions' defaults.
        self._poster = poster
        self._backlog = Backlog()
        self._recipes: dict[object, Recipe] = {}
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

    def allreduce(
        self,
        tensor: T,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = JOB_LANES,
        residual: object = None,
    ) -> T:
        """Replaces `tensor` with its reduction over all ranks, and returns it.

        Switches add floats as block fixed point. Every rank gets the same bits on any route, but a
        value a billion times smaller than its neighbours is rounded to zero. docs/numbers.md has
        the bound.

        Args:
            tensor: A tensor, or a list of tensors of one type to reduce in one operation. Its type
                and number of elements must be the same on every rank.
            op: "sum", "avg", "min", "max" or "prod".
            exact: Whether to add floats as floats, in rank order, which the hosts must then do. The
                default is that of `init`.
            lanes: The bits in which each value travels. 16 halves the bytes and rounds more. 8
                halves them again, for up to 16 ranks, and rounds so much that it wants a residual.
                Both are for a sum or avg of float32, float16 or bfloat16. The default is that of
                `init` where the call can take it, and otherwise 32.
            residual: With 16 or 8 bits, a float32 tensor as long as `tensor`. It carries what this
                rank lost to rounding into its next call, so start it at zero and pass it each time.

        Example:
            x = np.array([comm.rank, 1])
            comm.allreduce(x)  # [6, 4] on each of four ranks.
        """
        if residual is None and self._allreduce_directly(tensor, op, exact, lanes):
            return tensor
        return self._wait(self.iallreduce(tensor, op, exact=exact, lanes=lanes, residual=residual))

    def iallreduce(
        self,
        tensor: T,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = JOB_LANES,
        residual: object = None,
    ) -> Work[T]:
        """Starts `allreduce` and returns its `Work` without waiting."""
        exact, lanes = self._arithmetic(exact, lanes)
        return self._start(reductions.allreduce(tensor, op, exact, lanes, residual))

    def reduce(
        self,
        tensor: T,
        root: int = 0,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = JOB_LANES,
    ) -> T:
        """Replaces the root's `tensor` with its reduction over all ranks.

        Args:
            root: The rank that gets the result. The other ranks' tensors are only read.
            tensor, op, exact, lanes: As for `allreduce`.

        Returns:
            `tensor`, on every rank.
        """
        return self._wait(self.ireduce(tensor, root, op, exact=exact, lanes=lanes))

    def ireduce(
        self,
        tensor: T,
        root: int = 0,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = JOB_LANES,
    ) -> Work[T]:
        """Starts `reduce` and returns its `Work` without waiting."""
        exact, lanes = self._arithmetic(exact, lanes)
        call = reductions.reduce(self._rank, self._size, tensor, root, op, exact, lanes)
        return self._start(call)

    def reduce_scatter(
        self,
        tensor: Any,
        out: Any = None,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = JOB_LANES,
    ) -> Any:
        """Reduces `tensor` over all ranks, and returns this rank's part of the result.

        Args:
            tensor: A tensor that is cut evenly in row-major order, or a list with a part of any
                length for each rank.
            out: Where to put the part. The default is a new tensor, with whole rows if the ranks
                can share those evenly, and otherwise flat.
            op, exact, lanes: As for `allreduce`.

        Example:
            comm.reduce_scatter(np.arange(4))  # Of two ranks, rank 0 gets [0, 2] and rank 1 [4, 6].
        """
        return self._wait(self.ireduce_scatter(tensor, out, op, exact=exact, lanes=lanes))

    def ireduce_scatter(
        self,
        tensor: Any,
        out: Any = None,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = JOB_LANES,
    ) -> Work[Any]:
        """Starts `reduce_scatter` and returns its `Work` without waiting."""
        exact, lanes = self._arithmetic(exact, lanes)
        call = reductions.reduce_scatter(self._rank, self._size, tensor, out, op, exact, lanes)
        return self._start(call)

    def broadcast(self, tensor: T, root: int = 0) -> T:
        """Replaces `tensor` with the root's, and returns it.

        Args:
            tensor: A tensor, or a list of tensors of any types to send in one operation.
            root: The rank whose values all get.
        """
        return self._wait(self.ibroadcast(tensor, root))

    def ibroadcast(self, tensor: T, root: int = 0) -> Work[T]:
        """Starts `broadcast` and returns its `Work` without waiting."""
        return self._start(movements.broadcast(self._rank, self._size, tensor, root))

    def allgather(self, tensor: Any, out: Any = None) -> Any:
        """Returns every rank's `tensor`, in rank order.

        Args:
            tensor: This rank's part.
            out: Where to put the parts: a tensor that is cut evenly, or a list with a part of any
                length for each rank. The default is a new tensor with a first axis for the ranks.

        Example:
            comm.allgather(np.array([comm.rank, 9]))  # [[0, 9], [1, 9]] on each of two ranks.
        """
        return self._wait(self.iallgather(tensor, out))

    def iallgather(self, tensor: Any, out: Any = None) -> Work[Any]:
        """Starts `allgather` and returns its `Work` without waiting."""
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

        Args:
            tensor: A list with a part for each rank, or one tensor, which is cut evenly or by
                `splits`.
            out: The same for what arrives. It may be `tensor` itself. The default is like `tensor`,
                with as many rows as `out_splits` adds up to.
            splits: How many rows of the first axis of `tensor` go to each rank.
            out_splits: How many rows of `out` come from each rank.

        Example:
            x = np.array([0, 1]) + 10 * comm.rank
            comm.alltoall(x)  # Of two ranks, rank 0 gets [0, 10] and rank 1 [1, 11].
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
        """Starts `alltoall` and returns its `Work` without waiting."""
        call = movements.alltoall(self._rank, self._size, tensor, out, splits, out_splits)
        return self._start(call)

    def gather(self, tensor: Any, out: Any = None, root: int = 0) -> Any:
        """Returns every rank's `tensor` on the root, in rank order, and None on the other ranks.

        Args:
            tensor, out: As for `allgather`. The other ranks ignore `out`.
            root: The rank that gets the parts.
        """
        return self._wait(self.igather(tensor, out, root))

    def igather(self, tensor: Any, out: Any = None, root: int = 0) -> Work[Any]:
        """Starts `gather` and returns its `Work` without waiting."""
        return self._start(movements.gather(self._rank, self._size, tensor, out, root))

    def scatter(self, tensor: Any, out: Any = None, root: int = 0) -> Any:
        """Returns this rank's part of the root's `tensor`.

        Args:
            tensor: A tensor that is cut evenly, or a list with a part of any length for each rank.
                The other ranks ignore it, and may pass None.
            out: Where to put this rank's part. Only the root may leave it out, to get a new tensor.
            root: The rank that has the parts.
        """
        return self._wait(self.iscatter(tensor, out, root))

    def iscatter(self, tensor: Any, out: Any = None, root: int = 0) -> Work[Any]:
        """Starts `scatter` and returns its `Work` without waiting."""
        return self._start(movements.scatter(self._rank, self._size, tensor, out, root))

    def send(self, tensor: T, dest: int, tag: int = 0) -> T:
        """Sends `tensor` to another rank, and returns it.

        Messages with one tag from one rank arrive in order. A send of more than 132 KiB waits for
        its receive, so two ranks that exchange long messages should each call `irecv` first.

        Args:
            tensor: A tensor, or a list of tensors to send as one message.
            dest: The receiver's rank.
            tag: From 0 to 2**63 - 1. Only a receive with the same tag takes the message.
        """
        return self._wait(self.isend(tensor, dest, tag))

    def isend(self, tensor: T, dest: int, tag: int = 0) -> Work[T]:
        """Starts `send` and returns its `Work` without waiting."""
        return self._start(movements.send(self._rank, self._size, tensor, dest, tag))

    def recv(self, tensor: T, source: int | None = None, tag: int = 0) -> T:
        """Fills `tensor` with the next message that has `tag`, and returns it.

        Args:
            tensor: A tensor or a list of tensors, with exactly as many bytes as the message.
            source: The sender's rank, or None for any. `irecv` tells which rank it was.
            tag: The tag with which the message was sent.

        Raises:
            MismatchError: The message has another length. It is dropped.
            PeerError: Every rank that could send the message has closed.
        """
        return self._wait(self.irecv(tensor, source, tag))

    def irecv(self, tensor: T, source: int | None = None, tag: int = 0) -> Receipt[T]:
        """Starts `recv` and returns a `Receipt`, whose `source` is the rank that sent the message.

        The timeout runs only during `wait`, so a receive may stay open for a whole run.
        """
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

    def _allreduce_directly(self, array: object, op: str, exact: bool | None, lanes: int) -> bool:
        """Takes the short way for a contiguous, aligned and writable array, or returns False."""
        if type(array) is not np.ndarray or not array.flags.carray:
            return False
        key = array.dtype, array.size, op, exact, lanes, lanes is JOB_LANES
        try:
            recipe = self._recipes.get(key)
        except TypeError:  # An argument cannot be hashed.
            return False
        recipe = recipe or self._learn(key, array, op, exact, lanes)
        if recipe is None or os.getpid() != self._process:
            return False
        poster, backlog = self._poster, self._backlog
        try:
            with self._lock:
                if self._closed or not backlog.is_empty():
                    return False
                if not (operation := poster.post_recipe(recipe, array)):
                    return False
                number = poster.collectives
                backlog.deferred = own = partial(self._as_work, recipe, array, operation, number)
            poster.wait((operation,), math.inf)
        except BaseException:
            self._engine.abort()  # As in `_settle`.
            raise
        if operation.result()[0] != _DONE:
            poster.judge_collective(recipe.steps, number, (operation,))
        with self._lock:
            if backlog.deferred is own:
                backlog.deferred = None
        return True

    def _learn(
        self, key: object, array: Array, op: str, exact: bool | None, lanes: int
    ) -> Recipe | None:
        """Checks the arguments as `iallreduce` does."""
        if not array.dtype.isnative:
            return None
        call = reductions.allreduce(array, op, *self._arithmetic(exact, lanes))
        if len(self._recipes) >= _MOST_RECIPES:
            self._recipes.clear()
        self._recipes[key] = recipe = Recipe.of(call, self._size)
        return recipe

    def _as_work(
        self, recipe: Recipe, array: Array, operation: Operation, number: int
    ) -> tuple[Work[Array], Call[Array]]:
        posting = Posting(self._poster, recipe.steps, [operation], (), number)
        return Work(array, posting, self._check_process), recipe.call(array)

    def _start(self, call: Call[T], kind: type[Work[T]] = Work) -> Work[T]:
        """Posts `call` to the engine, once no unfinished call conflicts with its use of memory."""
        self._check_process()
        while True:
            with self._lock:
                if self._closed:
                    self._check_open()
                conflict = self._backlog.conflict(call)
                if conflict is None:
                    work = kind(call.value, self._post(call), self._check_process)
                    self._backlog.add(work, call)
                    return work
            conflict._settle(math.inf)

    def _post(self, call: Call[Any]) -> Progress:
        return self._poster.post(call)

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

    def _arithmetic(self, exact: bool | None, lanes: int) -> tuple[bool, int]:
        """The job's are the defaults, but its `exact` is not for a call with narrow lanes."""
        if lanes == 8 and self._size > _MOST_RANKS_IN_8_BITS:
            raise InputError(
                f"lanes=8 leaves too few bits for each of {self._size} ranks: "
                f"it is for jobs and subgroups of up to {_MOST_RANKS_IN_8_BITS}"
            )
        if exact is None:
            exact = self._exact and lanes == 32
        return exact, self._lanes if lanes is JOB_LANES else lanes


def _check_process(owner: int) -> None:
    if os.getpid() != owner:
        raise ClosedError("a forked child cannot use its parent's communicator")
