"""Samples running jobs and their switches, to explain a job's speed and to measure loss."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from wiresum import ControllerError, InputError
from wiresum.common.failures import name_ranks
from wiresum.controller import reports
from wiresum.controller.core import inspection
from wiresum.controller.core.base import Plane
from wiresum.controller.core.explaining.gathering import gather
from wiresum.controller.core.explaining.judgement import judge
from wiresum.controller.core.explaining.losses import Losses
from wiresum.controller.core.explaining.samples import RankSample, Sample
from wiresum.controller.core.explaining.ways import ways_of
from wiresum.controller.core.jobs import JobState, ManagedJob, Member, watched
from wiresum.rpc.limits import check_watch_seconds

if TYPE_CHECKING:
    from wiresum.controller.drivers.driver import Driver

_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.08, 1.0
_MOST_SAMPLES = 40
_POLL_SECONDS = 0.005
_ANSWER_SECONDS, _ANSWER_SECONDS_PER_RANK = 0.5, 0.002
_SWITCH_SECONDS = 1.0
_SLOTS_REVISITED, _SLOTS_EXPLORED = 8, 16  # In each switch and sample.
_STRIDE = 7919  # A prime, which spreads the slots that are read over the pool.
_LOSS_SECONDS = 10.0
_SHORTEST_LOSS_SECONDS = 1.5
_LONGEST_LOSS_SECONDS = 300.0


class Watcher:
    def __init__(
        self, plane: Plane, drivers: Mapping[str, "Driver"], prompt: Callable[[ManagedJob], None]
    ) -> None:
        """`prompt` makes a job's ranks report at once."""
        self._plane = plane
        self._drivers = drivers
        self._prompt = prompt
        self._recent: deque[Sample] = deque(maxlen=_MOST_SAMPLES)
        self._measuring = asyncio.Lock()

    async def explain(self, name: str, seconds: float) -> reports.Explanation:
        check_watch_seconds(seconds)
        job = self._running(name)
        jobs, slots = self._with_neighbours(job), _SlotReader(job)
        samples: list[Sample] = []
        ends, is_last = time.monotonic() + seconds, False
        while not is_last:
            is_last = bool(samples) and time.monotonic() >= ends
            sample = await self._sample(jobs, [job], samples[-1] if samples else None)
            await self._read_pools(sample, job, jobs, slots, counts=is_last or not samples)
            if job.state is not JobState.RUNNING:
                raise InputError(f"job {name!r} ended while it was watched")
            samples.append(sample)
            if not is_last:
                await _pause(sample, max(_PAUSE_SECONDS, seconds / _MOST_SAMPLES))
        for other in jobs:
            if other.state is not JobState.RUNNING:
                del samples[-1].ranks[other]
        return judge(gather(self._plane, job, samples))

    async def losses(self) -> list[reports.RankLoss]:
        """Over the last ten seconds if it is asked often, and else since it was last asked."""
        async with self._measuring:
            recent, now = self._recent, time.monotonic()
            while len(recent) > 1 and now - recent[1].time > _LOSS_SECONDS:
                recent.popleft()
            if recent and now - recent[-1].time > _LONGEST_LOSS_SECONDS:
                recent.clear()
            jobs = watched(self._running_jobs())
            if not jobs:
                recent.clear()
                return []
            if not recent or now - recent[-1].time >= _PAUSE_SECONDS:
                recent.append(await self._sample(jobs, jobs, recent[-1] if recent else None))
            while recent[-1].time - recent[0].time < _SHORTEST_LOSS_SECONDS:
                await _pause(recent[-1], _PAUSE_SECONDS)
                recent.append(await self._sample(jobs, jobs, recent[-1]))
            return list(Losses(list(recent), self._plane.profile).of_ranks())

    async def refresh(self) -> None:
        """Has the ranks report what they have not yet."""
        await self._sample(watched(self._running_jobs()), [], None)

    def _running_jobs(self) -> list[ManagedJob]:
        return [job for job in self._plane.jobs.values() if job.state is JobState.RUNNING]

    def _running(self, name: str) -> ManagedJob:
        jobs = self._plane.named(name)
        if running := [job for job in jobs if job.state is JobState.RUNNING]:
            return running[-1]
        awaited = name_ranks(jobs[-1].absent) or "its switches"
        raise ControllerError(f"job {name!r} has not started: it waits for {awaited}")

    def _with_neighbours(self, job: ManagedJob) -> list[ManagedJob]:
        """The job, and the others that may be using its hosts or its switches."""
        hosts = {host.name for host in job.placed.hosts}
        return [job] + [
            other
            for other in watched(self._running_jobs())
            if other is not job
            and (
                other.placed.switches & job.placed.switches
                or any(host.name in hosts for host in other.placed.hosts)
            )
        ]

    async def _sample(
        self, jobs: Sequence[ManagedJob], linked: Sequence[ManagedJob], previous: Sample | None
    ) -> Sample:
        """Asks the ranks of `jobs`, and at the same time reads the links of the `linked` ones."""
        sample = Sample(time.monotonic())
        ports: dict[str, set[int]] = {}
        for way in {
            way for job in linked if job.ended is None for way in ways_of(self._plane, job)
        }:
            for switch, port in filter(None, (way.out_of, way.into)):
                ports.setdefault(switch, set()).add(port)
        reading = (self._read_ports(sample, switch, each) for switch, each in ports.items())
        await asyncio.gather(self._ask_ranks(sample, jobs, previous), *reading)
        return sample

    async def _ask_ranks(
        self, sample: Sample, jobs: Sequence[ManagedJob], previous: Sample | None
    ) -> None:
        """It waits only once for a rank that does not answer."""
        missed = previous.unanswered if previous else {}
        awaited = {
            (job, rank): member.activity.report
            for job in jobs
            for rank, member in job.members.items()
            if member.is_attending
        }
        for job in jobs:
            self._prompt(job)
        deadline = sample.time + _ANSWER_SECONDS + _ANSWER_SECONDS_PER_RANK * len(awaited)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            awaited = {
                (job, rank): report
                for (job, rank), report in awaited.items()
                if job.members[rank].activity.report is report
            }
            if awaited.items() <= missed.items() or time.monotonic() > deadline:
                break
        sample.unanswered = awaited
        for job in jobs:
            latest = {rank: _latest(member) for rank, member in job.members.items()}
            sample.ranks[job] = {rank: each for rank, each in latest.items() if each}

    async def _read_ports(self, sample: Sample, switch: str, ports: Collection[int]) -> None:
        if driver := self._drivers.get(switch):
            async with _unless_unreadable():
                names = ("port_sent", "port_received")
                counts = await asyncio.gather(
                    *(driver.connection.read_counter(name, ports) for name in names)
                )
                for into, count in zip((sample.sent, sample.received), counts, strict=True):
                    into.update({(switch, port): each for port, each in count.items()})

    async def _read_pools(
        self,
        sample: Sample,
        job: ManagedJob,
        jobs: Sequence[ManagedJob],
        slots: "_SlotReader",
        *,
        counts: bool,
    ) -> None:
        """With `counts`, it reads the jobs' counters too."""

        async def read(driver: "Driver") -> None:
            switch = driver.name
            present = [each for each in jobs if self._plane.has_job(switch, each)]
            async with _unless_unreadable():
                connection = driver.connection
                if counts:
                    await asyncio.gather(*(driver.count(connection, each) for each in present))
                    counted = (each for each in present if switch in each.counters)
                    sample.counters[switch] = {each: each.counters[switch] for each in counted}
                if job.merges_on(switch) and job in present:
                    pools = await asyncio.gather(
                        *(inspection.read_pool(connection, each.job_id) for each in present)
                    )
                    sample.held[switch] = {
                        j: p["held"] for j, p in zip(present, pools, strict=True)
                    }
                    if sample.held[switch][job] and not job.is_routed:
                        sample.slots[switch] = await slots.read(driver, pools[0]["ever_used"])

        switches = {s for each in (jobs if counts else [job]) for s in each.placed.forest.switches}
        await asyncio.gather(*(read(self._drivers[s]) for s in switches if s in self._drivers))


class _SlotReader:
    """Finds a few of a job's slots without reading a whole pool. Freed slots are reused first."""

    def __init__(self, job: ManagedJob) -> None:
        self._job = job
        self._found: dict[str, deque[int]] = {}
        self._explored = 0

    async def read(self, driver: "Driver", ever_used: int) -> list[inspection.Slot]:
        found = self._found.setdefault(driver.name, deque(maxlen=_SLOTS_REVISITED))
        first, self._explored = self._explored, self._explored + _SLOTS_EXPLORED
        indexes = {*found, *(n * _STRIDE % max(ever_used, 1) for n in range(first, self._explored))}
        slots = await asyncio.gather(*(inspection.read_slot(driver.connection, i) for i in indexes))
        own = [slot for slot in slots if slot.epoch == self._job.epoch]
        found.extend(slot.position for slot in own if slot.position not in found)
        return own


async def _pause(latest: Sample, least: float) -> None:
    """A large job takes long to sample, and must leave the controller time for other work."""
    await asyncio.sleep(max(least, min(time.monotonic() - latest.time, _LONGEST_PAUSE_SECONDS)))


@contextlib.asynccontextmanager
async def _unless_unreadable() -> AsyncIterator[None]:
    with contextlib.suppress(ControllerError, TimeoutError):
        async with asyncio.timeout(_SWITCH_SECONDS):
            yield


def _latest(member: Member) -> RankSample | None:
    activity = member.activity
    return RankSample(activity.report, activity.vitals) if activity.report else None
