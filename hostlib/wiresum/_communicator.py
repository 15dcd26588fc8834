"""`init`, and the communicator that it returns."""

import math
import os
import sys
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from wiresum import _arguments
from wiresum._calls import movements
from wiresum._calls.collectives import Collectives
from wiresum._calls.posting import Poster
from wiresum._calls.reductions import JOB_LANES
from wiresum._calls.signature import digest
from wiresum._calls.steps import Call
from wiresum._calls.work import Progress, Receipt
from wiresum._core_plan import Cores
from wiresum._errors import Error, InputError
from wiresum._job import arithmetic, environment
from wiresum._job.controller import join
from wiresum._job.meeting.choice import through_launcher
from wiresum._job.meeting.party import Party
from wiresum._job.membership import Membership
from wiresum._job.naming import told_apart
from wiresum._job.path_check import check_paths
from wiresum._job.private_controller import named_or_private
from wiresum._job.settings import ALGORITHMS, Settings
from wiresum._operators import cores, fused
from wiresum._plans.offers import Fitter
from wiresum._plans.planning import PlanBook
from wiresum.common.algorithm import lacks_slots, prefers_ring
from wiresum.common.congestion import CONTROLS
from wiresum.common.failures import warn_once_of, warn_once_of_no_switch
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.access import parse
from wiresum.rpc.files import asks_to_measure, read_file
from wiresum.rpc.limits import MAX_NAME_LENGTH, Priority

if TYPE_CHECKING:
    from wiresum._devices.stager import Stager

T = TypeVar("T")

DEFAULT_TIMEOUT = 300.0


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
    timeout: float = DEFAULT_TIMEOUT,
    exact: bool | None = None,
    lanes: int | None = None,
) -> "Communicator":
    """Joins a job, and returns this rank's `Communicator` once all the job's ranks have joined.

    Under torchrun, mpirun, srun or `wiresum run` it needs no arguments. An argument that is left
    out comes from the environment variable in brackets.

    Args:
        rank, size: This process's number, and the number of ranks, up to 2,048. [The launcher's]
        job: Ranks that give the same name form one job. [WIRESUM_JOB, else from the launcher]
        controller: The value that `wiresum serve` printed, or "HOST:PORT" or "unix:PATH". With
            none, the ranks meet through their launcher and sum without a switch.
            [WIRESUM_CONTROLLER]
        host: This machine's name in the topology. By default its address decides. [WIRESUM_HOST]
        priority: A job may take slots in the switches from one with a smaller number. The default
            is 0, and "auto" lets the controller choose. [WIRESUM_PRIORITY]
        guarantee: The slots in each switch that no other job may take from this one.
        quota: The most slots that the job may hold in each switch.
        remaining: The seconds that the job expects to run, for `priority="auto"`.
        window: The most chunks in flight, a power of two up to 1,024.
        algorithm: "auto", or one of "switch", "ring" and "plan" to force it. The result's bits are
            the same. [WIRESUM_ALGORITHM]
        congestion: "mlcc", which is the default, "dctcp" or "reno". [WIRESUM_CONGESTION]
        links: A file from `wiresum probe`, from which the controller plans. With "measure", the
            ranks first measure their links, for up to 30 s. [WIRESUM_LINKS]
        plan: A schedule from `wiresum plan`, to follow. [WIRESUM_PLAN]
        engine_cores: How many cores of each machine to keep for communication. The ranks there
            share the others. By default no thread is pinned. [WIRESUM_ENGINE_CORES]
        timeout: The seconds to wait for the other ranks, and later for any progress in a call.
        exact: The default of `exact` in every reduction: see `Communicator.allreduce`.
            [WIRESUM_EXACT]
        lanes: 32, or 16 for every reduction that can take it, in a job of up to 128 ranks: see
            `Communicator.allreduce`. [WIRESUM_LANES]

    Raises:
        InputError: An argument or a variable is wrong, or the network cannot carry the job.
        ControllerError: The controller cannot be reached, or cannot serve the job.
        DeadlineError: The job did not start within `timeout`. The message says what it waited for.

    Example:
        with wiresum.init(priority=5, timeout=60) as comm:
            comm.allreduce(gradient, op="avg")
    """
    timeout = _arguments.seconds("timeout", timeout)
    algorithm = environment.choice("algorithm", algorithm, "WIRESUM_ALGORITHM", ALGORITHMS)
    congestion = environment.choice("congestion", congestion, "WIRESUM_CONGESTION", CONTROLS)
    measures = asks_to_measure(links)
    rank, size = environment.rank_and_size(rank, size)
    engine_cores = environment.engine_cores(engine_cores)
    exact, lanes = arithmetic.of_job(size, exact, lanes)
    settings = Settings(
        controller=environment.controller(controller) or "",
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
        exact=exact,
        lanes=lanes,
        links=None if measures else read_file("links", links),
        plan=read_file("plan", plan),
        may_share_memory=environment.may_share_memory(),
    )
    if settings.plan and measures:
        raise InputError(f'the plan {settings.plan.name} needs its file of links, not "measure"')
    if settings.plan and algorithm not in ("auto", "plan"):
        raise InputError(f"the plan {settings.plan.name} cannot go with the algorithm {algorithm}")
    party = Party(settings.job, rank, size, timeout)
    # A plain address keeps the launcher's own name, which scripts may give to `wiresum priority`.
    if parse(settings.controller) and environment.text("job", job, "WIRESUM_JOB") is None:
        settings = settings._replace(job=told_apart(party))
    with named_or_private(settings.controller, through_launcher, party) as controller:
        settings = settings._replace(controller=controller)
        membership = join(settings)
    comm = Communicator(settings, membership)
    try:
        check_paths(comm._engine, membership, size, timeout)
        if engine_cores is not None:
            cores.divide(comm, engine_cores)
        if measures:
            comm._measure_links()
    except BaseException:
        comm._close_now()
        raise
    if rank == 0 and membership.routed and not membership.servers:
        warn_once_of_no_switch(is_one_machine=not any(membership.domains))
    return comm


class Communicator(Collectives):
    """One rank's handle on its job. Get one from `init`, `split`, `subgroup` or `shrink`.

    Every rank must call the same collectives in the same order. Each collective, and `send` and
    `recv`, also has a form with an `i` in front, which starts it and returns a `Work`. A call on
    memory that an unfinished call still uses waits for that one first.

    A tensor is a NumPy array, a PyTorch tensor on the CPU or a GPU, or any buffer of numbers. Its
    shape, strides and byte order may differ from rank to rank.

    Any collective may raise:
        InputError: An argument is wrong. Nothing was sent.
        MismatchError: The ranks made different calls. No tensor has changed, and the job can go on.
        PeerError: Another rank died or left. `shrink` goes on without it.
        DeadlineError: The call made no progress within the timeout. `shrink` helps here too.
        ClosedError: The communicator is closed, or this process is a forked child.

    Use it in a `with` block, or call `close`.
    """

    def __init__(self, settings: Settings, membership: Membership) -> None:
        rank, size = settings.rank, settings.size
        self._settings = settings
        self._membership = membership
        self._subgroups: Counter[tuple[int, ...]] = Counter()
        self._gone: tuple[int, ...] = ()
        self._last_completed = 0
        self._stager: Stager | None = None
        try:
            with cores.on_engine_cores():
                engine = membership.start_engine(settings)
        except OSError as error:
            membership.leave()
            raise Error(f"rank {rank} cannot start its engine: {error.strerror}") from None
        votes = self._votes_ring, self._votes_raw
        poster = Poster(engine, rank, size, *votes, membership.scatters, membership.wait)
        super().__init__(engine, poster, rank, size, settings.exact, settings.lanes)
        self._started = self._membership.now()
        self.set_remaining(settings.remaining)
        membership.report_with(self._report)
        membership.watch(self._suspect)
        membership.at_exit(self._close_now)
        try:
            self._offer_plans()
        except BaseException:
            self._close_now()
            raise

    @property
    def cores(self) -> Cores | None:
        """This process's share of its machine, or None if `engine_cores` was never set.

        It has the `engine` cores, the `compute` cores and the number of `threads` for computation.
        """
        return cores.current()

    @property
    def collectives_started(self) -> int:
        """The number of this rank's latest collective. They count from 1, as in error messages."""
        return max(self._poster.collectives, self._stager.collectives if self._stager else 0)

    @property
    def gone(self) -> tuple[int, ...]:
        """After `shrink`, the ranks of the old communicator that are not in this one."""
        return self._gone

    @property
    def last_completed(self) -> int:
        """After `shrink`, the old communicator's last collective that all survivors completed.

        It counts as `collectives_started` does, and is 0 if there was none.
        """
        return self._last_completed

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """Divides the ranks by color, and returns a communicator for those with this rank's color.

        Every rank must call it. The result is a `subgroup`.

        Args:
            color: Any whole number, or None to join no group and get None.
            key: The new ranks are in order of key, and then of their old ranks.

        Example:
            row = comm.split(color=comm.rank // 4)
        """
        row = [0, 0] if color is None else [1, _arguments.integer("color", color)]
        row.append(_arguments.integer("key", key))
        if not all(-(2**63) <= number < 2**63 for number in row):
            raise InputError(f"color and key must fit in 64 bits, not {color} and {key}")
        call = movements.allgather(self._rank, self._size, np.array(row, np.int64), None, "split")
        rows = self._wait(self._start(call)).tolist()
        if color is None:
            return None
        members = [rank for rank in range(self._size) if rows[rank][:2] == row[:2]]
        return self.subgroup(sorted(members, key=lambda rank: rows[rank][2]))

    def subgroup(
        self,
        ranks: Iterable[int],
        *,
        timeout: float | None = None,
        exact: bool | None = None,
        lanes: int | None = None,
    ) -> "Communicator":
        """Returns a communicator for some of the ranks. Only they call it, each with the same list.

        A subgroup is a job of its own, with its own order of calls, and inherits this one's
        settings. Close it like any communicator: closing the parent leaves it open.

        Args:
            ranks: The members, in the order of their new ranks.
            timeout, exact, lanes: Replace the parent's settings in the subgroup.

        Raises:
            InputError: `ranks` lacks the caller, or has a rank twice or one that does not exist.
            DeadlineError: Another member did not call it within the timeout.

        Example:
            if comm.rank in (3, 1):
                pair = comm.subgroup([3, 1])  # Rank 3 becomes rank 0.
        """
        return self._subgroup(ranks, timeout, exact, lanes)

    def _subgroup(
        self,
        ranks: Iterable[int],
        timeout: float | None = None,
        exact: bool | None = None,
        lanes: int | None = None,
        label: int = 0,
    ) -> "Communicator":
        """Subgroups of the same ranks pair up by `label`, or else in the order of their making."""
        self._check_open()
        timeout = self._timeout_or_default(timeout)
        listed = _arguments.integers("ranks", ranks)
        members = tuple(_arguments.rank("each of ranks", rank, self._size) for rank in listed)
        if len(set(members)) < len(members):
            raise InputError(f"the subgroup {listed} has a rank twice")
        if self._rank not in members:
            raise InputError(f"rank {self._rank} is not in the subgroup {listed}")
        inherited = self._settings.exact, self._settings.lanes
        exact, lanes = arithmetic.of_subgroup(len(members), exact, lanes, inherited)
        with self._lock:
            # Each member works out the same name alone, and a new one each time.
            self._subgroups[members] += not label
            which = f"label {label}" if label else self._subgroups[members]
            suffix = digest((self._membership.epoch, members, which), 6).hex()
        settings = self._settings._replace(
            job=f"{self._settings.job[: MAX_NAME_LENGTH - len(suffix) - 1]}.{suffix}",
            rank=members.index(self._rank),
            size=len(members),
            remaining=self._remaining(),
            plan=None,
            timeout=timeout,
            exact=exact,
            lanes=lanes,
        )
        return Communicator(settings, self._membership.join_subgroup(settings))

    def shrink(self, *, timeout: float | None = None) -> "Communicator":
        """Closes this communicator, and returns one of the ranks that are left, in their old order.

        Every rank that gets an error calls it, and all get the same `gone` and `last_completed`. A
        collective may have ended on one rank and failed on another, so go back to the state after
        `last_completed`.

        Args:
            timeout: The seconds to wait for ranks that have neither died nor missed a deadline. The
                default is the communicator's timeout.

        Raises:
            PeerError: The other ranks have gone on without this one.
            ControllerError: The controller stopped meanwhile. `shrink` may be called again.

        Example:
            try:
                comm.allreduce(gradient, "avg")
            except (wiresum.PeerError, wiresum.DeadlineError):
                comm = comm.shrink()
        """
        self._check_open()
        timeout = self._timeout_or_default(timeout)
        self._engine.abort()  # Ranks that are still in a call now fail, and so call `shrink` too.
        with self._lock:
            if self._stager:
                self._stager.stop()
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
        """Returns every rank's `shard`, joined by rows in rank order, times this rank's `weight`.

        It multiplies one piece while the next is on the wire. The operands are two NumPy arrays or
        two PyTorch tensors of one type, and no gradient is recorded.

        Args:
            shard: Of shape (..., m, k).
            weight: Of shape (k, n), or (..., k, n) with the batch axes of `shard`.
            pieces: How many pieces to cut a shard into, the same on every rank. 1 suits small ones.

        Returns:
            A new tensor of shape (..., size * m, n).
        """
        return cast(T, fused.allgather_matmul(self, shard, weight, pieces, self._membership.now))

    def matmul_reduce_scatter(
        self,
        left: T,
        weight: T,
        op: str = "sum",
        *,
        exact: bool | None = None,
        lanes: int = JOB_LANES,
        pieces: int = fused.PIECES,
    ) -> T:
        """Returns this rank's rows of the reduction of `left @ weight` over all ranks.

        It multiplies one piece while the one before is on the wire.

        Args:
            left: Of shape (..., size * m, k).
            weight, pieces: As for `allgather_matmul`, whose rules for the operands hold too.
            op, exact, lanes: As for `allreduce`.

        Returns:
            A new tensor of shape (..., m, n).
        """
        return cast(T, fused.matmul_reduce_scatter(self, left, weight, op, exact, lanes, pieces))

    def set_remaining(self, seconds: float | None) -> None:
        """Tells the scheduler how much longer the job expects to run, for `priority="auto"`.

        The estimate counts down by itself. None withdraws it.
        """
        seconds = _arguments.remaining(seconds)
        self._ends = None if seconds is None else self._membership.now() + seconds

    def close(self) -> None:
        """Waits for pending calls and leaves the job. Closing again does nothing.

        A pending receive ends with its message, or once its sender has closed too. The end of a
        `with` block calls this, but does not wait for pending calls if an exception ends it.
        """
        self._close(await_receives=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._close_now()

    def __repr__(self) -> str:
        state = ", closed" if self._closed else ""
        return f"<wiresum.Communicator: rank {self._rank} of {self._size}{state}>"

    def _post(self, call: Call[Any]) -> Progress:
        if self._stager is None:
            for view in (*call.reads, *call.writes):  # Small calls would feel a generator.
                if view.device:
                    break
            else:
                if not call.sequel:
                    return self._poster.post(call)
            from wiresum._devices.stager import Stager

            self._stager = Stager(
                self._poster,
                self._rank,
                self._size,
                lambda: self._settings.timeout,
                self._engine.abort,
            )
        return self._stager.post(call)

    def _offer_plans(self) -> None:
        if PlanBook.is_needed(self._settings, self._membership):
            book = PlanBook(self._settings, self._membership)
            self._poster.offers = Fitter(self._rank, self._size, book.find).offer

    def _measure_links(self) -> None:
        """Subgroups and survivors inherit the links with the other settings."""
        from wiresum._plans.measuring import measure_links

        settings = self._settings
        if not PlanBook.may_plan(settings):
            return
        self._settings = settings._replace(guarantee=0, quota=0)  # A probe needs no slots.
        links = measure_links(self, self._membership, self.subgroup, settings.timeout)
        self._settings = settings._replace(links=links)
        self._offer_plans()

    def _set_timeout(self, seconds: float) -> None:
        """Replaces the timeout for the calls that start from now on."""
        self._check_open()
        self._settings = self._settings._replace(timeout=_arguments.seconds("timeout", seconds))
        self._engine.set_timeout(self._settings.timeout)

    def _timeout_or_default(self, timeout: float | None) -> float:
        return self._settings.timeout if timeout is None else _arguments.seconds("timeout", timeout)

    def _votes_ring(self, tensor_bytes: int) -> bool:
        is_short = lacks_slots(self._membership.slots, self._membership.routed)
        return prefers_ring(self._settings.algorithm, is_short, self._size, tensor_bytes)

    def _votes_raw(self) -> bool:
        return self._settings.algorithm == "auto" and self._membership.raw_halves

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
        self._engine.suspect(list(ranks))

    def _close(self, await_receives: bool) -> None:
        """Waits for collectives and sends. If asked, the closing engine waits for receives."""
        try:
            if os.getpid() == self._process:
                with self._lock:
                    pending = list(self._backlog.works())
                for work in pending:
                    if not isinstance(work, Receipt):
                        work._settle(math.inf)
                if self._stager:
                    self._stager.flush()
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
            if self._stager:
                self._stager.stop()
            self._engine.close(await_receives)
        finally:
            self._membership.leave()
        with self._lock:
            self._backlog.forget_finished()
