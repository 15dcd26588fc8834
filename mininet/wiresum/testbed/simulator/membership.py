"""What passes between ranks and the controller, as plain calls in virtual time instead of gRPC."""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from typing import Any

from wiresum import DeadlineError, InputError, PeerError
from wiresum.common.congestion import RULES
from wiresum.common.failures import members
from wiresum.controller.core.activity import RankReport
from wiresum.controller.core.admission import named_host
from wiresum.controller.core.base import Plane
from wiresum.controller.core.jobs import JobState, ManagedJob, RankState, Terms
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.shrinking import Answer, RollCall
from wiresum.controller.planning.questions import Advice, Question, pose
from wiresum.rpc import controller_pb2 as pb
from wiresum.sansio import Operation, Settings
from wiresum.testbed.simulator._network import Engine
from wiresum.testbed.simulator.clock import Clock
from wiresum.testbed.simulator.control import Controller
from wiresum.testbed.simulator.process import Process

_FIRST_UDP_PORT = 32768
_POLL_SECONDS = 0.05  # Between two looks at a roll call that has just begun.


class Membership:
    """One rank's place in one job. It is the `sansio.Membership` of a real `Communicator`."""

    engine: Engine
    unequal_links = False  # So a rank asks for plans only under the algorithm "plan".
    connections = 0
    routed = raw_halves = False
    scatters = True

    def __init__(self, registry: "Registry", process: Process, job: ManagedJob, rank: int) -> None:
        host = job.members[rank].host
        assert host is not None
        self.job, self.rank, self.epoch, self.host = job, rank, job.epoch, host.name
        self.slots = 0
        self.process = process
        self.is_admitted = self.has_left = self._is_closed = False
        self.on_admitted: Callable[[], None] = process.wake
        self.close: Callable[[], None] = lambda: None  # Its communicator's, once there is one.
        self.reporter: Callable[[], pb.Report] = pb.Report
        self._registry = registry
        self._lost: frozenset[int] = frozenset()
        self._on_lost: Callable[[frozenset[int]], None] = lambda ranks: None

    @property
    def blocks(self) -> int:
        return self._registry.plane.blocks(self.job)

    def now(self) -> float:
        return self.process.now

    def wait(self, operations: Sequence[Operation], timeout: float) -> bool:
        return self.process.wait_until(lambda: all(each.wait(0) for each in operations), timeout)

    def start_engine(
        self, settings: Settings, directory: tuple[bytes, bytes] | None = None
    ) -> Engine:
        job = self.job
        assert job.layout is not None
        host, port = self._registry.host_numbers[self.host], job.members[self.rank].udp_port
        self.engine = Engine(
            socket=self.process.open_socket(host, port, lambda: setattr(self, "_is_closed", True)),
            rank=self.rank,
            size=settings.size,
            job=job.job_id,
            epoch=job.epoch,
            window=job.layout.window,
            blocks=self.blocks,
            timeout=settings.timeout,
            congestion=RULES[settings.congestion],
            domains=job.domains,
            directory=directory,
        )
        return self.engine

    def check_paths(self) -> None:
        """What `init` does before it returns, which takes no time on a cabled fabric."""

    def watch(self, on_lost: Callable[[frozenset[int]], None]) -> None:
        self._on_lost = on_lost
        if self._lost:
            on_lost(self._lost)

    def report_with(self, reporter: Callable[[], pb.Report]) -> None:
        self.reporter = reporter

    def at_exit(self, close: Callable[[], None]) -> None:
        self.close = close

    def ask_for_plans(self, request: pb.PlanRequest, timeout: float) -> Any:
        """Planning takes no virtual time, so the future is done when it is returned."""
        # The tree affects only the rivals' predicted times, and without it more jobs share a plan.
        question = replace(self._registry.pose(self.job, request), tree=None)
        ((common, hops),) = _advise(question)
        plan = pb.Plan.FromString(common.SerializeToString() + hops[self.rank])
        answer: Future[pb.PlanList] = Future()
        answer.set_result(pb.PlanList(plans=[plan]))
        return answer

    def join_subgroup(self, settings: Settings) -> "Membership":
        domain = self.job.domains[self.rank : self.rank + 1]
        joined = self._registry.join(self.process, settings._replace(host=self.host), domain)
        self._registry.controller.apply()
        return joined._await_admission(settings.timeout)

    def join_survivors(
        self, completed: int, failure: tuple[int, int, bytes, bytes], timeout: float
    ) -> "tuple[Membership, pb.Survivors]":
        absent, late = (frozenset(members(ranks)) for ranks in failure[2:])
        now, port = self.now(), self._registry.port_for(self.process, self.host)
        answer = Answer(completed, absent, late, now, now + timeout, port)
        roll_call = self._registry.answer_roll_call(self, answer)
        self.process.wait_until(lambda: roll_call.outcome is not None)
        outcome = roll_call.outcome
        if not (outcome and outcome.successor and self.rank in outcome.survivors):
            raise PeerError(f"rank {self.rank} cannot shrink: the other ranks have given up on it")
        joined = self._registry.by_job[outcome.successor][outcome.survivors.index(self.rank)]
        survivors = pb.Survivors(
            ranks=outcome.survivors, completed=outcome.completed, job=outcome.successor.name
        )
        return joined._await_admission(timeout), survivors

    def leave(self) -> None:
        """A simulated engine's `close` returns at once, so this waits for it to finish."""
        self.process.wait_until(lambda: self._is_closed)
        self.depart(RankState.LEFT)

    def depart(self, state: RankState) -> None:
        """Tells the controller that the rank has left or is gone, unless it knows."""
        if not self.has_left:
            self.has_left = True
            self._registry.plane.depart(self.epoch, self.rank, state, self.now())
            self._registry.controller.apply()

    def renew(self) -> None:
        """Renews the lease with the communicator's report, if the process is able to."""
        is_member = self.is_admitted and self.job.members[self.rank].present
        if is_member and self.process.is_running:
            report = RankReport(
                **{field.name: value for field, value in self.reporter().ListFields()}
            )
            self._registry.plane.renew(self.epoch, self.rank, self.now(), report)

    def update(self, slots: int, lost: frozenset[int]) -> None:
        """Takes the controller's news of the running job."""
        self.slots = slots
        if not self.is_admitted:
            self.is_admitted = True
            self.on_admitted()
        if lost != self._lost and not self.has_left:
            self._lost = lost
            self._on_lost(lost)

    def _await_admission(self, timeout: float) -> "Membership":
        if not self.process.wait_until(lambda: self.is_admitted, timeout):
            self.depart(RankState.LEFT)
            raise DeadlineError(f"job {self.job.name!r} did not start within {timeout:g} s")
        return self


class Registry(ABC):
    """The controller's side of every membership: it admits ranks, and passes on its news."""

    def __init__(
        self,
        plane: Plane,
        controller: Controller,
        clock: Clock,
        host_numbers: Mapping[str, int],
    ) -> None:
        self.plane = plane
        self.controller = controller
        self.host_numbers = host_numbers
        self.by_job: dict[ManagedJob, dict[int, Membership]] = defaultdict(dict)
        self.by_process: dict[Process, list[Membership]] = defaultdict(list)
        self.clock = clock
        self._roll_calls: dict[ManagedJob, RollCall] = {}
        self._udp_ports: dict[str, Iterator[int]] = defaultdict(
            lambda: itertools.cycle(range(_FIRST_UDP_PORT, 1 << 16))
        )

    @abstractmethod
    def check_host(self, name: str) -> None:
        """Raises InputError if the network has no such host."""

    @abstractmethod
    def pose(self, job: ManagedJob, request: pb.PlanRequest) -> Question: ...

    def port_for(self, process: Process, host: str) -> int:
        """The UDP port with which a process joins its next job."""
        return next(self._udp_ports[host])

    def join(self, process: Process, settings: Settings, machine: bytes) -> Membership:
        """Adds a rank to its job. The job starts after `controller.apply`, once it is complete.

        Ranks on one host share memory if they give the same `machine`, unless it is empty.
        """
        assert settings.host is not None
        terms = Terms(
            settings.size, settings.priority, settings.quota, settings.window, settings.guarantee
        )
        address = settings.host, self.port_for(process, settings.host)
        job = self._admit(settings.job, settings.rank, terms, address, machine)
        if job.refusal:
            raise InputError(job.refusal)
        return self._add(process, job, settings.rank)

    def answer_roll_call(self, membership: Membership, answer: Answer) -> RollCall:
        """Takes a rank's call of `shrink`. Its process is woken when there is an outcome."""
        job = membership.job
        if job not in self._roll_calls:
            self._roll_calls[job] = RollCall(self.plane, job)
        self._roll_calls[job].answers[membership.rank] = answer
        self._decide(job, since=self.clock.now)
        return self._roll_calls[job]

    def tell(self, job: ManagedJob) -> None:
        """Passes a change of a running job on to its ranks."""
        if job.state is JobState.RUNNING:
            slots, lost = self.plane.fewest_slots(job), frozenset(job.lost)
            raw_halves = self.plane.suits_raw_halves(job)
            for membership in self.by_job[job].values():
                membership.raw_halves = raw_halves
                membership.update(slots, lost)

    def tick(self) -> None:
        """One period of the controller's daemon, in which every rank that can renews its lease."""
        if not self.controller.is_paused:
            for job in self.plane.jobs.values():
                for membership in self.by_job[job].values():
                    membership.renew()
            self.plane.tick(self.clock.now)

    @abstractmethod
    def _admit(
        self, name: str, rank: int, terms: Terms, address: tuple[str, int], machine: bytes
    ) -> ManagedJob:
        """Joins a rank at the plane. Its `address` is a host's name and a port."""

    def _make(self, process: Process, job: ManagedJob, rank: int) -> Membership:
        return Membership(self, process, job, rank)

    def _add(self, process: Process, job: ManagedJob, rank: int) -> Membership:
        self.by_job[job][rank] = membership = self._make(process, job, rank)
        self.by_process[process].append(membership)
        return membership

    def _decide(self, job: ManagedJob, since: float) -> None:
        roll_call, now = self._roll_calls[job], self.clock.now
        if roll_call.outcome:
            return
        if self.controller.is_paused or not (outcome := roll_call.decide(now)):
            # Looking ever less often keeps a long wait cheap.
            self.clock.after(_POLL_SECONDS * (1 + now - since), lambda: self._decide(job, since))
            return
        for new_rank, rank in enumerate(outcome.survivors):
            assert outcome.successor is not None
            self._add(self.by_job[job][rank].process, outcome.successor, new_rank)
        for membership in self.by_job[job].values():
            membership.process.wake()
        self.controller.apply()


class CabledRegistry(Registry):
    plane: ControlPlane

    def check_host(self, name: str) -> None:
        named_host(self.plane.topology, name)

    def pose(self, job: ManagedJob, request: pb.PlanRequest) -> Question:
        return pose(self.plane, job, request)

    def _admit(
        self, name: str, rank: int, terms: Terms, address: tuple[str, int], machine: bytes
    ) -> ManagedJob:
        (host, port), now = address, self.clock.now
        return self.plane.join(
            name, rank, terms, host=host, udp_port=port, now=now, machine=machine
        )


@lru_cache(maxsize=4096)
def _advise(question: Question) -> list[Advice]:
    """A plan costs as much as several seeds of the campaign, so simulations share them."""
    from wiresum.controller.planning.advice import advise  # It takes half a second to load.

    return advise(question)
