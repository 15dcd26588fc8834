"""Runs the control plane in real time: its clock, its switches and the workers' streams."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from wiresum import ControllerError, InputError
from wiresum.common.failures import name_ranks
from wiresum.controller.core.admission import ConflictError
from wiresum.controller.core.base import TICK_SECONDS, Plane
from wiresum.controller.core.call_log import CallLog
from wiresum.controller.core.jobs import JobState, ManagedJob, Member, RankState, watched
from wiresum.controller.core.receipts import Signer
from wiresum.controller.core.shrinking import Outcome
from wiresum.controller.planning.questions import Question
from wiresum.controller.reports import Event
from wiresum.controller.server import requests
from wiresum.controller.server.observer import Observer
from wiresum.controller.server.plans import Plans
from wiresum.controller.server.restoring import Restorer
from wiresum.controller.server.roll_calls import RollCalls
from wiresum.controller.server.watcher import Watcher
from wiresum.controller.store.checkpointer import Checkpointer
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import Host
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import AUTO, PROTOCOL, Priority

if TYPE_CHECKING:
    from wiresum.controller.drivers.driver import Driver

# The end of a killed process's stream may arrive just after its successor's join.
_CONFLICT_RETRIES = 5
_CONFLICT_RETRY_SECONDS = 0.1
_SLOW_SWITCH_SECONDS = 1.0
# News is gathered for this long, or n ranks joining one by one would cost n * n messages.
_NEWS_SECONDS_PER_RANK = 0.004
_URGENT_NEWS_SECONDS = 1.0  # The most for a change to the job's record, such as a rank's death.


class Runtime(ABC):
    """Applies ranks' and operators' requests to the plane, and publishes each change."""

    def __init__(self, plane: Plane, state: StateFile, signer: Signer) -> None:
        self._plane = plane
        # Before any driver runs, or it would wipe the running jobs from its switch.
        self._checkpointer = Checkpointer(plane, state)
        self._plans = Plans()
        self.drivers: dict[str, Driver] = {}  # The subclass keeps one for each switch.
        self._observer = Observer(plane, self.drivers, self._checkpointer.events)
        self.watcher = Watcher(plane, self.drivers, self._wake)
        self.calls = CallLog()
        self._restorer = Restorer(plane, self._checkpointer, self._observer, signer)
        self._roll_calls = RollCalls(plane, self._publish, self._on_shrink)
        self._tasks = asyncio.TaskGroup()
        # The newest stream of each rank, as the event that wakes it.
        self._streams: dict[ManagedJob, dict[int, asyncio.Event]] = {}
        self._with_news: dict[ManagedJob, asyncio.TimerHandle] = {}
        # What all of a job's ranks are told alike. Working it out takes a pass over them all.
        self._common_news: dict[ManagedJob, pb.MemberUpdate] = {}
        self._will_publish = False
        self._stopping = False

    async def run(self) -> None:
        """Drives the switches and the leases until cancelled."""
        async with self._tasks:
            self._begin()
            self._tasks.create_task(self._watch_evictions())
            try:
                await self._keep_time()
            finally:
                for driver in self.drivers.values():
                    driver.retire()

    def prepare_to_stop(self) -> None:
        """Ends the workers' streams, without taking that for their death: their jobs go on."""
        self._stopping = True
        self._checkpointer.save()
        for job in self._streams:
            self._wake(job)

    async def join(self, request: pb.JoinRequest) -> ManagedJob:
        requests.require_protocol(request)
        for _ in range(_CONFLICT_RETRIES):
            with contextlib.suppress(ConflictError):
                return self._join(request)
            await asyncio.sleep(_CONFLICT_RETRY_SECONDS)
        return self._join(request)

    def renew(self, lease: pb.Lease) -> ManagedJob:
        """Renews a lease, unless the rank is gone.

        A late call from a dead rank must not revive it, since it has no stream whose end would show
        its death again.
        """
        member = self._authenticate(lease)
        if member and member.state is RankState.GONE:
            return self._plane.jobs[lease.epoch]
        return self._renew(lease)

    def resume(self, lease: pb.Lease) -> ManagedJob:
        """Renews the lease of a rank that reopens its stream, and restores its job if need be."""
        if lease.receipt and lease.epoch not in self._plane.jobs:
            self._restorer.restore(lease)
        self._authenticate(lease)
        return self._renew(lease)

    async def shrink(self, request: pb.ShrinkRequest) -> AsyncGenerator[pb.MemberUpdate]:
        """Says who goes on, and gives a survivor its `updates` in the new job."""
        self._checkpointer.commit()  # The old job must not end if the new one cannot be stored.
        try:
            job = self.renew(request.lease)
        except ControllerError:
            yield pb.MemberUpdate(survivors=pb.Survivors())
            return
        outcome = await self._roll_calls.answer(job, request)
        survivors = pb.Survivors(ranks=outcome.survivors, completed=outcome.completed)
        if outcome.successor is None or request.lease.rank not in outcome.survivors:
            yield pb.MemberUpdate(survivors=survivors)
            return
        survivors.job = outcome.successor.name
        rank = outcome.survivors.index(request.lease.rank)
        async with contextlib.aclosing(
            self.updates(outcome.successor, rank, is_new=True)
        ) as updates:
            # With its stream begun, the rank's death is noticed from here on.
            first = await anext(updates, None)
            yield pb.MemberUpdate(survivors=survivors)
            if first is not None:
                yield first
            async for update in updates:
                yield update

    async def plans(self, request: pb.PlanRequest) -> pb.PlanList:
        job = self.renew(request.lease)
        return await self._plans.answer(job, request, self._question(job, request))

    async def set_priority(self, request: pb.PriorityRequest) -> None:
        priority: Priority = request.priority if request.HasField("priority") else AUTO
        running = [job for job in self._plane.named(request.job) if job.state is JobState.RUNNING]
        self._checkpointer.commit(
            [replace(self._checkpointer.record(job), override=priority) for job in running]
        )
        self._plane.set_priority(request.job, priority)
        self._publish()
        await self._settle(self.drivers)

    async def leave(self, lease: pb.Lease) -> None:
        """Takes a rank out of its job. The last one waits briefly for the switches to be clean.

        If the change cannot be stored it raises, but the rank has still left, or it would be taken
        for dead.
        """
        member, job = self._authenticate(lease), self._plane.jobs.get(lease.epoch)
        if member and job:
            self._take_vitals(job, lease)
        self._plane.depart(lease.epoch, lease.rank, RankState.LEFT, time.monotonic())
        self._publish()
        if job is not None and job.layout is not None and job.state is JobState.FINISHED:
            await self._settle(job.layout.forest.switches)
        if self._checkpointer.problem:
            raise ControllerError(self._checkpointer.problem)

    async def events(self, after: int) -> list[Event]:
        """Includes the latest evictions, unless a switch is slow to answer."""
        async with unless_slow():
            await self._observer.poll_evictions()
        self._checkpointer.save()
        return self._checkpointer.events.after(after)

    async def updates(
        self, job: ManagedJob, rank: int, *, is_new: bool = False
    ) -> AsyncGenerator[pb.MemberUpdate]:
        """A rank's news. Closing this says that the rank is gone, unless it has left.

        It ends with the job, so that a silent rank resumes when it wakes. A rank that `is_new`
        has yet to be admitted.
        """
        news = self._streams.setdefault(job, {})[rank] = asyncio.Event()
        held, routes = b"", None
        try:
            while not self._stopping and job.state is not JobState.FINISHED:
                news.clear()
                update = self._update(job, rank)
                if job.state is JobState.RUNNING and held != (
                    receipt := self._restorer.receipt(job)
                ):
                    update.receipt = held = receipt
                if is_new and update.HasField("admission"):
                    is_new = False
                    self._introduce(job, update)
                if update.HasField("routes"):
                    if (latest := self._common_news[job].routes) == routes:
                        update.ClearField("routes")
                    routes = latest
                yield update
                await news.wait()
            if job.refusal:
                raise ControllerError(job.refusal)
        finally:
            if self._streams.get(job, {}).get(rank) is news and not self._stopping:
                del self._streams[job][rank]
                if not self._streams[job]:
                    del self._streams[job]
                self._plane.disconnect(job.epoch, rank, time.monotonic())
                self._publish_soon()

    async def locate(self, request: pb.LocateRequest) -> pb.Location:
        raise InputError("this controller has no topology whose hosts it learns")

    def report_paths(self, report: pb.PathReport) -> None:
        raise InputError("this controller has a cabled fabric, whose paths are in its topology")

    def serve(self, request: pb.ServerRequest) -> AsyncGenerator[pb.ServerUpdate]:
        """A server's news. Closing this says that the server is gone."""
        raise InputError("this controller has a cabled fabric, which no server can join")

    @abstractmethod
    def _begin(self) -> None:
        """Starts the subclass's own tasks."""

    @abstractmethod
    def _admit(self, request: pb.JoinRequest) -> ManagedJob:
        """Hands a rank's request to the plane."""

    @abstractmethod
    def _obstacle(self, job: ManagedJob) -> str:
        """Why a placed job cannot start yet; empty if it can."""

    @abstractmethod
    def _describe_network(self, job: ManagedJob, update: pb.MemberUpdate) -> None:
        """Adds to the news of a running job how all its ranks are to send."""

    @abstractmethod
    def _introduce(self, job: ManagedJob, update: pb.MemberUpdate) -> None:
        """Adds to a rank's first admission what it is told only once."""

    @abstractmethod
    def _add_destination(self, host: Host, admission: pb.Admission) -> None:
        """Adds where the ranks on this host are to send."""

    @abstractmethod
    def _question(self, job: ManagedJob, request: pb.PlanRequest) -> Question: ...

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            async with unless_slow():
                await asyncio.gather(*map(self._read_demand, self.drivers.values()))
            self._plane.tick(time.monotonic())
            self._publish()
            self._checkpointer.save()

    async def _settle(self, switches: Iterable[str]) -> None:
        async with unless_slow():
            for driver in [self.drivers[name] for name in switches if name in self.drivers]:
                await driver.settle()

    async def _watch_evictions(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await self._observer.poll_evictions()

    async def _read_demand(self, driver: "Driver") -> None:
        """Reads the jobs' counters on a switch, if there are several jobs to contend for it."""
        jobs = self._plane.jobs_on(driver.switch.name)
        with contextlib.suppress(ControllerError):
            for job in watched(jobs) if len(jobs) > 1 else ():
                await driver.count(driver.connection, job)

    def _authenticate(self, lease: pb.Lease) -> Member | None:
        """The lease's rank, if the plane has it. Raises unless the lease has that rank's key."""
        job = self._plane.jobs.get(lease.epoch)
        member = job.members.get(lease.rank) if job else None
        if member:
            requests.require_key(lease, member.key_digest)
        return member

    def _renew(self, lease: pb.Lease) -> ManagedJob:
        job = self._plane.renew(
            lease.epoch, lease.rank, time.monotonic(), requests.report_of(lease)
        )
        if self._plane.has_changes:
            self._publish()
        self._take_vitals(job, lease)
        return job

    def _take_vitals(self, job: ManagedJob, lease: pb.Lease) -> None:
        if lease.HasField("vitals") and job.layout:
            vitals = requests.vitals_of(lease)
            job.members[lease.rank].activity.take_vitals(vitals, time.time())
            if vitals is not None and lease.vitals.spans:
                self.calls.add(job, lease.rank, lease.vitals.spans)

    def _join(self, request: pb.JoinRequest) -> ManagedJob:
        if self._checkpointer.problem:
            try:
                self._checkpointer.commit()
            except ControllerError as error:
                for job in list(self._plane.jobs.values()):
                    if job.name == request.job and job.state is JobState.FORMING:
                        self._plane.refuse(job, str(error), time.monotonic())
                self._publish()
                raise
        job = self._admit(request)
        if job.state is JobState.INSTALLING:
            self._install(job)
        elif job.refusal:
            self._observer.announce("failure", job.refusal, job.name)
            self._wake(job)
        self._publish()
        return job

    def _update(self, job: ManagedJob, rank: int) -> pb.MemberUpdate:
        if job not in self._common_news:
            self._common_news[job] = self._common_update(job)
        update = pb.MemberUpdate()
        update.CopyFrom(self._common_news[job])
        if update.HasField("admission"):
            admission, host = update.admission, job.placed.hosts[rank]
            admission.host = host.name
            self._add_destination(host, admission)
            admission.local_ports.extend(job.local_ports(rank))
        return update

    def _common_update(self, job: ManagedJob) -> pb.MemberUpdate:
        if job.layout is None:
            return pb.MemberUpdate(absent=job.absent)
        if job.state is JobState.INSTALLING:
            return pb.MemberUpdate(obstacle=self._obstacle(job))
        admission = pb.Admission(
            job_id=job.job_id,
            epoch=job.epoch,
            window=job.layout.window,
            blocks=self._plane.blocks(job),
            protocol=PROTOCOL,
            domains=job.domains,
        )
        slots = self._plane.fewest_slots(job)
        update = pb.MemberUpdate(admission=admission, lost=job.lost, silent=job.silent, slots=slots)
        update.raw_halves = self._plane.suits_raw_halves(job)
        update.scatters = True
        self._describe_network(job, update)
        return update

    def _on_shrink(self, job: ManagedJob, outcome: Outcome) -> None:
        if successor := outcome.successor:
            gone = name_ranks(
                [rank for rank in sorted(job.members) if rank not in outcome.survivors]
            )
            news = f"{job.name} goes on as {successor.name}{gone and f', without {gone}'}"
            self._observer.announce("recovery", news, job.name)
            if successor.state is JobState.INSTALLING:
                self._install(successor)
        self._publish()

    @abstractmethod
    def _install(self, job: ManagedJob) -> None:
        """Sees to it that a job that has just been placed is started or refused."""

    def _start(self, job: ManagedJob) -> None:
        try:
            self._checkpointer.commit([self._checkpointer.record(job)])
        except ControllerError as error:
            self._plane.refuse(job, str(error), time.monotonic())
        else:
            self._plane.start(job, time.monotonic())
        self._wake(job)

    def _publish_soon(self) -> None:
        """Publishes once for all the ranks of a dead process, which may number a thousand."""
        if not self._will_publish:
            self._will_publish = True
            asyncio.get_running_loop().call_soon(self._publish)

    def _publish(self) -> None:
        """Stores the plane's changes, and then wakes the drivers and streams that they concern."""
        self._will_publish = False
        changes = self._plane.take_changes()
        self._observer.notice_jobs(changes.jobs | changes.records)
        # Nothing awaits before this, so no switch or rank hears of what is not yet stored.
        # Events alone wait for the next write or tick, since each write waits for the disk.
        if records := self._checkpointer.take_uncommitted(changes.records):
            self._checkpointer.save(records)
        self._restorer.notice_changes(changes.records)
        for switch in changes.switches:
            self.drivers[switch].refresh()
        for job in changes.jobs:
            self._wake_soon(job, is_urgent=job in changes.records or job in changes.routes)

    def _wake_soon(self, job: ManagedJob, *, is_urgent: bool = False) -> None:
        self._common_news.pop(job, None)
        loop, delay = asyncio.get_running_loop(), job.terms.size * _NEWS_SECONDS_PER_RANK
        due = loop.time() + (min(delay, _URGENT_NEWS_SECONDS) if is_urgent else delay)
        if timer := self._with_news.get(job):
            if timer.when() <= due:
                return
            timer.cancel()
        self._with_news[job] = loop.call_at(due, self._wake, job)

    def _wake(self, job: ManagedJob) -> None:
        self._common_news.pop(job, None)
        if timer := self._with_news.pop(job, None):
            timer.cancel()
        for news in self._streams.get(job, {}).values():
            news.set()


@contextlib.asynccontextmanager
async def unless_slow() -> AsyncIterator[None]:
    """Gives up on the block, quietly, if a switch keeps it waiting."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SLOW_SWITCH_SECONDS):
            yield
