"""One rank's handle on its job."""

import atexit
import itertools
import math
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar, cast

import numpy as np

from wiresum._calls import movements
from wiresum._calls.backlog import Backlog
from wiresum._calls.collectives import Collectives
from wiresum._calls.posting import Poster
from wiresum._calls.signature import digest
from wiresum._calls.steps import Call
from wiresum._calls.work import Receipt, Work
from wiresum._engine import Engine
from wiresum._errors import ClosedError, Error, InputError
from wiresum._job import settings as _settings
from wiresum._job.membership import Membership, join
from wiresum._job.path_check import check_paths
from wiresum._job.settings import Settings
from wiresum._job.shrinking import join_survivors
from wiresum._operators import cores, fused
from wiresum._operators.core_plan import Cores
from wiresum._plans.offers import Fitter
from wiresum._plans.planning import PlanBook, read_file
from wiresum._stats import Stats
from wiresum.common.algorithm import prefers_ring
from wiresum.common.congestion import CONTROLS, RULES
from wiresum.common.failures import warn_once_of
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import MAX_NAME_LENGTH, Priority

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
    timeout = _settings.seconds("timeout", timeout)
    algorithm = _settings.choice("algorithm", algorithm, "WIRESUM_ALGORITHM", _settings.ALGORITHMS)
    congestion = _settings.choice("congestion", congestion, "WIRESUM_CONGESTION", CONTROLS)
    rank, size = _settings.rank_and_size(rank, size)
    engine_cores = cores.setting(engine_cores)
    settings = Settings(
        controller=_settings.controller(controller),
        job=_settings.job(job),
        rank=rank,
        size=size,
        host=_settings.text("host", host, "WIRESUM_HOST"),
        priority=_settings.priority(priority),
        guarantee=_settings.integer("guarantee", guarantee) or 0,
        remaining=_settings.remaining(remaining),
        quota=_settings.integer("quota", quota),
        window=_settings.integer("window", window),
        algorithm=algorithm,
        congestion=congestion,
        timeout=timeout,
        exact=_settings.switch("exact", exact, "WIRESUM_EXACT"),
        links=read_file("links", links),
        plan=read_file("plan", plan),
    )
    if settings.plan and algorithm not in ("auto", "plan"):
        raise InputError(f"the plan {settings.plan.name} cannot go with the algorithm {algorithm}")
    comm = Communicator(settings, _join(settings))
    try:
        check_paths(comm._engine, comm._membership, size, timeout)
        if engine_cores is not None:
            cores.divide(comm, engine_cores)
    except BaseException:
        comm._close_now()
        raise
    return comm


def _join(settings: Settings, beside: Membership | None = None) -> Membership:
    return join(
        controller=settings.controller,
        job=settings.job,
        rank=settings.rank,
        size=settings.size,
        host=settings.host,
        priority=settings.priority,
        guarantee=settings.guarantee,
        quota=settings.quota,
        window=settings.window,
        timeout=settings.timeout,
        beside=beside,
    )


def _check_process(owner: int) -> None:
    if os.getpid() != owner:
        raise ClosedError("a forked child cannot use its parent's communicator")


class Communicator(Collectives):
    """Made by `init`. Every rank must call the same collectives in the same order."""

    def __init__(self, settings: Settings, membership: Membership) -> None:
        self._settings = settings
        self._rank = rank = settings.rank
        self._size = size = settings.size
        self._exact = settings.exact
        self._process = os.getpid()
        self._check_process = partial(_check_process, self._process)
        self._lock = threading.RLock()
        self._backlog = Backlog()
        self._subgroups: Counter[tuple[int, ...]] = Counter()
        self._closed = False
        self._membership = membership
        self._gone: tuple[int, ...] = ()
        self._last_completed = 0
        try:
            with cores.on_engine_cores():
                self._engine = Engine(
                    socket=membership.socket.fileno(),
                    rank=rank,
                    size=size,
                    job=membership.job_id,
                    epoch=membership.epoch,
                    window=membership.window,
                    blocks=membership.blocks,
                    timeout=settings.timeout,
                    congestion=RULES[settings.congestion],
                )
        except OSError as error:
            membership.leave()
            raise Error(f"rank {rank} cannot start its engine: {error.strerror}") from None
        self._poster = Poster(self._engine, rank, size, self._votes_ring)
        self._started = time.monotonic()
        self.set_remaining(settings.remaining)
        membership.report_with(self._report)
        membership.watch(self._suspect)
        atexit.register(self._close_now)
        if PlanBook.is_needed(settings, membership):
            try:
                self._poster.offers = Fitter(rank, size, PlanBook(settings, membership).find).offer
            except BaseException:
                self._close_now()
                raise

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    @property
    def cores(self) -> Cores | None:
        """This process's share of its machine, or None if `engine_cores` was never set."""
        return cores.current()

    @property
    def collectives_started(self) -> int:
        """The number of this rank's latest collective. They count from 1, as in errors."""
        return self._poster.collectives

    @property
    def gone(self) -> tuple[int, ...]:
        """If `shrink` made this communicator, the ranks of the old one that are not in it."""
        return self._gone

    @property
    def last_completed(self) -> int:
        """If `shrink` made this communicator, the old one's last collective that all its ranks
        completed. It is 0 if there was none."""
        return self._last_completed

    def barrier(self) -> None:
        """Returns once every rank has called it and this rank's earlier collectives have ended."""
        self._wait(barrier := self.ibarrier())
        for work in self._unfinished_collectives(before=barrier):
            self._settle(work)

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """Returns a communicator for the ranks that give this `color`, or None if that is None.

        Every rank must call it. The new ranks are in order of `key`, and then of their old ranks.
        """
        wish = [color is not None, _settings.integer("color", color) or 0]
        wish.append(_settings.whole("key", key))
        if not all(-(2**63) <= number < 2**63 for number in wish):
            raise InputError(f"color and key must fit in 64 bits, not {color} and {key}")
        call = movements.allgather(self._rank, self._size, np.array(wish, np.int64), None, "split")
        wishes = self._wait(self._start(call)).tolist()
        if color is None:
            return None
        members = [rank for rank in range(self._size) if wishes[rank][:2] == wish[:2]]
        return self.subgroup(sorted(members, key=lambda rank: wishes[rank][2]))

    def subgroup(
        self, ranks: Iterable[int], *, timeout: float | None = None, exact: bool | None = None
    ) -> "Communicator":
        """Returns a communicator for `ranks`, in that order. They alone call it, with one list."""
        self._check_open()
        timeout = _settings.seconds(
            "timeout", self._settings.timeout if timeout is None else timeout
        )
        exact = _settings.switch("exact", self._exact if exact is None else exact, "")
        listed = _settings.integers("ranks", ranks)
        members = tuple(_settings.rank("each of ranks", rank, self._size) for rank in listed)
        if len(set(members)) < len(members):
            raise InputError(f"the subgroup {listed} has a rank twice")
        if self._rank not in members:
            raise InputError(f"rank {self._rank} is not in the subgroup {listed}")
        with self._lock:
            self._subgroups[members] += 1
            suffix = digest((self._membership.epoch, members, self._subgroups[members]), 6).hex()
        settings = self._settings._replace(
            job=f"{self._settings.job[: MAX_NAME_LENGTH - len(suffix) - 1]}.{suffix}",
            rank=members.index(self._rank),
            size=len(members),
            remaining=self._remaining(),
            plan=None,
            timeout=timeout,
            exact=exact,
        )
        return Communicator(settings, _join(settings, beside=self._membership))

    def shrink(self, *, timeout: float | None = None) -> "Communicator":
        """Closes this communicator, and returns one of the ranks that are left, in their old order.

        Every rank that gets an error calls it, and all get the same `gone` and `last_completed`.
        It waits up to `timeout` for ranks that have neither ended nor missed a deadline. A rank
        that the others have given up on gets PeerError.
        """
        self._check_open()
        settings = self._settings
        timeout = _settings.seconds("timeout", settings.timeout if timeout is None else timeout)
        self._engine.abort()  # Ranks that are still in a call fail now, and so come too.
        with self._lock:
            for work in self._backlog.works():
                work.done()
            completed = self._poster.completed  # Before another thread starts one more.
        membership, survivors = join_survivors(
            self._membership, settings.controller, completed, self._engine.failure(), timeout
        )
        settings = settings._replace(
            job=survivors.job,
            rank=membership.lease.rank,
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
        seconds = _settings.remaining(seconds)
        self._ends = None if seconds is None else time.monotonic() + seconds

    def mark_step(self) -> None:
        """Says that a training step has ended, for a job whose pauses do not show it."""
        self._check_open()
        self._engine.mark_step()

    def stats(self) -> Stats:
        self._check_process()
        return Stats(**self._engine.statistics())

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

    def _start(self, call: Call[T], kind: type[Work[T]] = Work) -> Work[T]:
        self._check_process()
        while True:
            with self._lock:
                if self._closed:
                    self._check_open()
                obstacle = self._backlog.obstacle(call)
                if obstacle is None:
                    work = kind(call.value, self._poster.post(call), self._check_process)
                    self._backlog.add(work, call)
                    return work
            obstacle._settle(math.inf)

    def _unfinished_collectives(self, before: Work[Any]) -> list[Work[Any]]:
        end = before._posting.number
        with self._lock:
            self._backlog.forget_finished()
            works = (work for work in self._backlog.works() if work._posting.is_collective)
            return list(itertools.takewhile(lambda work: work._posting.number < end, works))

    def _set_timeout(self, seconds: float) -> None:
        """For the calls that start from now on."""
        self._check_open()
        self._settings = self._settings._replace(timeout=_settings.seconds("timeout", seconds))
        self._engine.set_timeout(self._settings.timeout)

    def _wait(self, work: Work[T]) -> T:
        self._settle(work)
        return work.wait()

    def _settle(self, work: Work[T]) -> None:
        try:
            work._settle(math.inf)
        except BaseException:
            # After Ctrl-C the caller has the tensor back, so the engine must let go of it.
            self._engine.abort()
            raise

    def _votes_ring(self, tensor_bytes: int) -> bool:
        slots = self._membership.slots
        return prefers_ring(self._settings.algorithm, slots, self._size, tensor_bytes)

    def _remaining(self) -> float | None:
        """A job that outlives its estimate is likely to go on, and must not stay on top."""
        ends = self._ends
        return None if ends is None else abs(ends - time.monotonic())

    def _report(self) -> pb.Report:
        if error := self._engine.socket_error():
            warn_once_of(error)
        return pb.Report(
            elapsed=time.monotonic() - self._started,
            communicating=self._engine.statistics()["collective_nanoseconds"] / 1e9,
            remaining=self._remaining(),
            on_ring=self._votes_ring(sys.maxsize),
        )

    def _suspect(self, ranks: frozenset[int]) -> None:
        self._engine.suspect(bytes(ranks))

    def _check_open(self) -> None:
        self._check_process()
        if self._closed:
            raise ClosedError("the communicator is closed")

    def _close(self, await_receives: bool) -> None:
        """Finishes collectives and sends first. Receives get their chance while the rank leaves."""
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
        if os.getpid() != self._process or self._closed:
            return
        self._closed = True
        atexit.unregister(self._close_now)
        try:
            self._engine.close(await_receives)
        finally:
            self._membership.leave()
        with self._lock:
            self._backlog.forget_finished()
