"""One rank's handle on its job."""

import math
import os
import sys
from collections import Counter
from collections.abc import Iterable
from types import TracebackType
from typing import Self, TypeVar, cast

from wiresum import _arguments
from wiresum._calls import subgroups
from wiresum._calls.collectives import Collectives
from wiresum._calls.work import Receipt
from wiresum._errors import Error, InputError
from wiresum._job import environment
from wiresum._job.controller import join
from wiresum._job.membership import Membership
from wiresum._job.path_check import check_paths
from wiresum._job.settings import ALGORITHMS, Settings
from wiresum._operators import cores, fused
from wiresum._operators.core_plan import Cores
from wiresum._plans.offers import Fitter
from wiresum._plans.planning import PlanBook
from wiresum.common.algorithm import prefers_ring
from wiresum.common.congestion import CONTROLS
from wiresum.common.failures import warn_once_of
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.files import read_file
from wiresum.rpc.limits import Priority

T = TypeVar("T")


def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    job: str | None = None,
    controller: str | None = None,
    host: str | None = None,
    priority: Priority | None = None,
    guarantee: int | None = None,
    quota: int | None = None,
    remaining: float | None = None,
    window: int | None = None,
    algorithm: str | None = None,
    congestion: str | None = None,
    links: str | os.PathLike[str] | None = None,
    plan: str | os.PathLike[str] | None = None,
    engine_cores: int | None = None,
    timeout: float = 300.0,
    exact: bool | None = None,
) -> "Communicator":
    """Joins a job, and returns once all its ranks have joined.

    What is left out comes from the launcher's environment; docs/library.md lists the variables.
    `timeout` bounds the wait for the other ranks, and later any time without progress.
    `exact` is the default of every reduction.
    """
    timeout = _arguments.seconds("timeout", timeout)
    algorithm = environment.choice("algorithm", algorithm, "WIRESUM_ALGORITHM", ALGORITHMS)
    congestion = environment.choice("congestion", congestion, "WIRESUM_CONGESTION", CONTROLS)
    rank, size = environment.rank_and_size(rank, size)
    engine_cores = environment.engine_cores(engine_cores)
    settings = Settings(
        controller=environment.controller(controller),
        job=environment.job(job),
        rank=rank,
        size=size,
        host=environment.text("host", host, "WIRESUM_HOST"),
        priority=environment.priority(priority),
        guarantee=environment.integer("guarantee", guarantee) or 0,
        remaining=_arguments.remaining(remaining),
        quota=environment.integer("quota", quota),
        window=environment.integer("window", window),
        algorithm=algorithm,
        congestion=congestion,
        timeout=timeout,
        exact=environment.boolean("exact", exact, "WIRESUM_EXACT"),
        links=read_file("links", links),
        plan=read_file("plan", plan),
    )
    if settings.plan and algorithm not in ("auto", "plan"):
        raise InputError(f"the plan {settings.plan.name} cannot go with the algorithm {algorithm}")
    membership = join(settings)
    comm = Communicator(settings, membership)
    try:
        check_paths(comm._engine, membership, size, timeout)
        if engine_cores is not None:
            cores.divide(comm, engine_cores)
    except BaseException:
        comm._close_now()
        raise
    return comm


class Communicator(Collectives):
    """Made by `init`. Every rank must call the same collectives in the same order."""

    def __init__(self, settings: Settings, membership: Membership) -> None:
        rank, size = settings.rank, settings.size
        self._settings = settings
        self._membership = membership
        self._subgroups: Counter[tuple[int, ...]] = Counter()
        self._gone: tuple[int, ...] = ()
        self._last_completed = 0
        try:
            with cores.on_engine_cores():
                engine = membership.start_engine(settings)
        except OSError as error:
            membership.leave()
            raise Error(f"rank {rank} cannot start its engine: {error.strerror}") from None
        super().__init__(engine, rank, size, settings.exact, self._votes_ring)
        self._started = self._membership.now()
        self.set_remaining(settings.remaining)
        membership.report_with(self._report)
        membership.watch(self._suspect)
        membership.at_exit(self._close_now)
        if PlanBook.is_needed(settings, membership):
            try:
                self._poster.offers = Fitter(rank, size, PlanBook(settings, membership).find).offer
            except BaseException:
                self._close_now()
                raise

    @property
    def cores(self) -> Cores | None:
        """This process's share of its machine, or None if `engine_cores` was never set."""
        return cores.current()

    @property
    def gone(self) -> tuple[int, ...]:
        """If `shrink` made this communicator, the ranks of the old one that are not in it."""
        return self._gone

    @property
    def last_completed(self) -> int:
        """If `shrink` made this communicator, the old one's last collective that all its ranks
        completed. It is 0 if there was none."""
        return self._last_completed

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """Returns a communicator for the ranks that give this `color`, or None if that is None.

        Every rank must call it. The new ranks are in order of `key`, and then of their old ranks.
        """
        rows = self._wait(self._start(subgroups.split(self._rank, self._size, color, key)))
        members = subgroups.split_members(rows, self._rank)
        return None if members is None else self.subgroup(members)

    def subgroup(
        self, ranks: Iterable[int], *, timeout: float | None = None, exact: bool | None = None
    ) -> "Communicator":
        """Returns a communicator for `ranks`, in that order. They alone call it, with one list."""
        self._check_open()
        timeout = self._timeout_or_default(timeout)
        exact = self._exact if exact is None else _arguments.boolean("exact", exact)
        members = subgroups.subgroup_members(ranks, self._rank, self._size)
        with self._lock:
            self._subgroups[members] += 1
            count = self._subgroups[members]
        settings = self._settings._replace(
            job=subgroups.subgroup_name(self._settings.job, self._membership.epoch, members, count),
            rank=members.index(self._rank),
            size=len(members),
            remaining=self._remaining(),
            plan=None,
            timeout=timeout,
            exact=exact,
        )
        return Communicator(settings, self._membership.join_subgroup(settings))

    def shrink(self, *, timeout: float | None = None) -> "Communicator":
        """Closes this communicator, and returns one of the ranks that are left, in their old order.

        Every rank that gets an error calls it, and all get the same `gone` and `last_completed`.
        It waits up to `timeout` for ranks that have neither ended nor missed a deadline. A rank
        that the others have given up on gets PeerError.
        """
        self._check_open()
        timeout = self._timeout_or_default(timeout)
        self._engine.abort()  # Ranks that are still in a call now fail, and so call `shrink` too.
        with self._lock:
            for work in self._backlog.works():
                work.done()
            completed = self._poster.completed  # Under the lock, so that no new call counts.
        failure = self._engine.failure()
        membership, survivors = self._membership.join_survivors(completed, failure, timeout)
        settings = self._settings._replace(
            job=survivors.job,
            rank=membership.rank,
            size=len(survivors.ranks),
            remaining=self._remaining(),
            plan=None,
        )
        successor = Communicator(settings, membership)
        successor._gone = tuple(sorted(set(range(self._size)) - set(survivors.ranks)))
        successor._last_completed = survivors.completed
        self._close_now()
        return successor

    def allgather_matmul(self, shard: T, weight: T, *, pieces: int = fused.PIECES) -> T:
        """Returns every rank's rows, in rank order, times `weight`.

        `shard` is (..., m, k), `weight` (k, n) or (..., k, n), and the result (..., size * m, n).
        """
        return cast(T, fused.allgather_matmul(self, shard, weight, pieces))

    def matmul_reduce_scatter(
        self,
        left: T,
        weight: T,
        op: str = "sum",
        *,
        exact: bool | None = None,
        pieces: int = fused.PIECES,
    ) -> T:
        """Returns this rank's rows of the reduction of `left @ weight` over all ranks.

        `left` is (..., size * m, k), `weight` (k, n) or (..., k, n), and the result (..., m, n).
        """
        return cast(T, fused.matmul_reduce_scatter(self, left, weight, op, exact, pieces))

    def set_remaining(self, seconds: float | None) -> None:
        """Says how much longer the job expects to run, for `priority="auto"`. It counts down."""
        seconds = _arguments.remaining(seconds)
        self._ends = None if seconds is None else self._membership.now() + seconds

    def close(self) -> None:
        """Finishes pending calls and leaves the job. Closing again does nothing.

        A pending receive ends with its message, or once its sender has closed too.
        """
        self._close(await_receives=True)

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

    def _set_timeout(self, seconds: float) -> None:
        """Replaces the timeout for the calls that start from now on."""
        self._check_open()
        self._settings = self._settings._replace(timeout=_arguments.seconds("timeout", seconds))
        self._engine.set_timeout(self._settings.timeout)

    def _timeout_or_default(self, timeout: float | None) -> float:
        return self._settings.timeout if timeout is None else _arguments.seconds("timeout", timeout)

    def _votes_ring(self, tensor_bytes: int) -> bool:
        slots = self._membership.slots
        return prefers_ring(self._settings.algorithm, slots, self._size, tensor_bytes)

    def _remaining(self) -> float | None:
        """The seconds that the job has left, by its own estimate.

        Once the estimate has passed, it is the overrun. Such a job is likely to run on, and must
        not keep the highest automatic priority.
        """
        ends = self._ends
        return None if ends is None else abs(ends - self._membership.now())

    def _report(self) -> pb.Report:
        """What the lease thread tells the controller with each renewal."""
        if error := self._engine.socket_error():
            warn_once_of(error)
        return pb.Report(
            elapsed=self._membership.now() - self._started,
            communicating=self._engine.statistics()["collective_nanoseconds"] / 1e9,
            remaining=self._remaining(),
            on_ring=self._votes_ring(sys.maxsize),
        )

    def _suspect(self, ranks: frozenset[int]) -> None:
        self._engine.suspect(bytes(ranks))

    def _close(self, await_receives: bool) -> None:
        """Waits for collectives and sends. If asked, the closing engine waits for receives."""
        try:
            if os.getpid() == self._process:
                with self._lock:
                    pending = list(self._backlog.works())
                for work in pending:
                    if not isinstance(work, Receipt):
                        work._settle(math.inf)
        except BaseException:
            self._close_now()
            raise
        self._close_now(await_receives)

    def _close_now(self, await_receives: bool = False) -> None:
        """Closes the engine, which fails the calls that are still pending, and leaves the job."""
        if os.getpid() != self._process or self._closed:
            return
        self._closed = True
        try:
            self._engine.close(await_receives)
        finally:
            self._membership.leave()
        with self._lock:
            self._backlog.forget_finished()
