"""Builds the operator's reports from the control plane and from the switches."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from wiresum import ControllerError, InputError, p4
from wiresum.common.failures import name_ranks
from wiresum.controller import reports
from wiresum.controller.core import inspection
from wiresum.controller.core.base import Plane
from wiresum.controller.core.diagnosis import algorithm, choices, straggler, why_on_hosts
from wiresum.controller.core.domains import ranks_of
from wiresum.controller.core.jobs import JobState, Layout, ManagedJob, name_choices
from wiresum.controller.core.routed import SERVER_KIND
from wiresum.rpc.limits import check_job_name

if TYPE_CHECKING:
    from wiresum.controller.drivers.driver import Driver

_Report = TypeVar("_Report")


class Queries(ABC):
    """Answers each question of an operator with a class of `reports`."""

    def __init__(self, plane: Plane, drivers: Mapping[str, "Driver"]) -> None:
        self._plane = plane
        self._drivers = drivers

    @abstractmethod
    def fabric(self) -> reports.Fabric: ...

    @abstractmethod
    def tree(self, name: str) -> reports.Tree: ...

    @abstractmethod
    def preview(self, size: int, hosts: Sequence[str]) -> reports.Tree: ...

    def jobs(self, *, finished: bool, now: float) -> list[reports.JobStatus]:
        jobs = [*(self._plane.finished if finished else ()), *self._plane.jobs.values()]
        return [
            reports.JobStatus(
                name=job.name,
                state=job.state.value,
                size=job.terms.size,
                priority=job.priority,
                quota=job.terms.quota,
                job_id=job.job_id if job.layout else None,
                epoch=job.epoch if job.layout else None,
                window=job.layout.window if job.layout else None,
                slots=self._plane.fewest_slots(job) if job.layout else None,
                root=job.layout.root if job.layout and not job.is_routed else None,
                age_seconds=(now if job.ended is None else job.ended) - job.created,
                ranks=ranks_of_job(job),
                why_on_hosts=why_on_hosts(self._plane, job),
                straggler=rank,
                straggling=sentence,
                algorithm=algorithm(self._plane, job),
                choices=choices(self._plane, job),
                sites=len(set(job.sites)),
                servers=self._servers_of(job),
            )
            for job, (rank, sentence) in zip(jobs, map(straggler, jobs), strict=True)
        ]

    async def counters(self, name: str) -> reports.JobCounters:
        job, layout = self._newest_placed(name)
        final = job.state is JobState.FINISHED
        switches = dict.fromkeys([*layout.forest.switches, *job.counters])
        usages = await asyncio.gather(*(self._usage(job, switch) for switch in switches))
        return reports.JobCounters(name, final, tuple(usages))

    async def pools(self) -> list[reports.Pool]:
        return await self._of_each(self._pool, self._drivers.values())

    async def live_slots(self) -> list[reports.LiveSlot]:
        found = await self._of_each(self._live_slots, self._ready_drivers())
        return [slot for slots in found for slot in slots]

    async def links(self) -> list[reports.LinkLoad]:
        found = await self._of_each(self._links, self._ready_drivers())
        return [link for links in found for link in links]

    @abstractmethod
    def _ports(self, switch: str) -> tuple[dict[int, str], dict[int, str]]:
        """What each of a switch's ports leads to: those to hosts, and those to other switches."""

    async def _links(self, driver: "Driver") -> list[reports.LinkLoad]:
        """What comes from another switch is left for that one to report."""
        name, network = driver.name, self._plane.network
        hosts, switches = self._ports(name)
        peers = hosts | switches
        async with driver.reading() as connection:
            sent = await connection.read_counter("port_sent", peers)
            received = await connection.read_counter("port_received", hosts)
        loads = [(host, name, port, *received[port]) for port, host in hosts.items()]
        loads += [(name, peer, port, *sent[port]) for port, peer in peers.items()]
        rates = network.stated_rates if network else {}
        return [
            reports.LinkLoad(source, target, octets, packets, rates.get((name, port)))
            for source, target, port, packets, octets in loads
        ]

    async def _of_each(
        self, read: Callable[["Driver"], Awaitable[_Report]], drivers: Iterable["Driver"]
    ) -> list[_Report]:
        """Leaves out a server that cannot be read, since it is on its way out."""

        async def attempt(driver: "Driver") -> list[_Report]:
            with self._unless_leaving():
                return [await read(driver)] if driver.name in self._drivers else []
            return []

        return [each for found in await asyncio.gather(*map(attempt, drivers)) for each in found]

    def _unless_leaving(self) -> contextlib.suppress:
        """A cabled switch that cannot be read is an error, but such a server is leaving."""
        errors = [ControllerError] if self._plane.is_routed else []
        return contextlib.suppress(*errors)

    def _servers_of(self, job: ManagedJob) -> tuple[str, ...]:
        return ()

    def _switches(self) -> tuple[reports.SwitchStatus, ...]:
        return tuple(
            reports.SwitchStatus(name, d.switch.kind, d.switch.address or "", d.ready, d.problem)
            for name, d in self._drivers.items()
        )

    def _ready_drivers(self) -> list["Driver"]:
        return [driver for driver in self._drivers.values() if driver.ready]

    def _newest_placed(self, name: str) -> tuple[ManagedJob, Layout]:
        check_job_name(name)
        jobs = [j for j in (*self._plane.finished, *self._plane.jobs.values()) if j.name == name]
        if not jobs:
            known = *self._plane.jobs.values(), *reversed(self._plane.finished)
            raise InputError(f"there is no job {name!r}{name_choices(known)}")
        for job in sorted(jobs, key=lambda job: job.created, reverse=True):
            if job.layout is not None:
                return job, job.layout
        absent = name_ranks(jobs[-1].absent)
        raise ControllerError(f"job {name!r} has no tree yet: it waits for {absent}")

    async def _usage(self, job: ManagedJob, switch: str) -> reports.Usage:
        """A server that has left has no driver, but the job keeps what it counted."""
        held = 0
        if driver := self._drivers.get(switch):
            await driver.settle()
        if driver and self._plane.has_job(switch, job):
            with self._unless_leaving():
                async with driver.reading() as connection:
                    await driver.count(connection, job)
                    held = (await inspection.read_pool(connection, job.job_id))["held"]
        counters = job.counters.get(switch, dict.fromkeys(p4.EVENTS, 0))
        # Each bypass or eviction sends up one packet that would have been added here.
        additions = counters["merged"] + counters["bypassed"] + counters["evictions_suffered"]
        share = self._plane.share(job, switch)
        return reports.Usage(
            job=job.name,
            switch=switch,
            kind=driver.switch.kind if driver else SERVER_KIND,
            priority=share.priority,
            quota=self._plane.quota(job, switch),
            held=held,
            counters=counters,
            guarantee=share.guarantee,
            share_in_switch=counters["merged"] / additions if additions else None,
        )

    async def _pool(self, driver: "Driver") -> reports.Pool:
        name = driver.switch.name
        memory, held, usages = self._plane.memory[name], 0, []
        if ready := driver.ready:
            async with driver.reading() as connection:
                held = (await inspection.read_pool(connection))["in_use"]
            usages = [await self._usage(job, name) for job in self._plane.jobs_on(name)]
        return reports.Pool(
            switch=name,
            kind=driver.switch.kind,
            ready=ready,
            slots=memory.slots,
            held=held,
            slot_bytes=memory.slots * self._plane.profile.slot_bytes,
            ticket_bytes=memory.ticket_bytes,
            jobs=tuple(usages),
        )

    async def _live_slots(self, driver: "Driver") -> list[reports.LiveSlot]:
        async with driver.reading() as connection:
            slots = await inspection.live_slots(connection)
        return [
            reports.LiveSlot(
                switch=driver.name,
                index=slot.position,
                job=job.name,
                sequence=slot.sequence,
                ranks=ranks_of(job.domain_ranks, node.below & slot.domains),
                waiting_for=ranks_of(job.domain_ranks, node.below - slot.domains),
            )
            for slot in slots
            if (job := self._plane.jobs.get(slot.epoch))
            and job.layout
            and (node := job.layout.forest.node_of(driver.name, slot.sequence))
        ]


def ranks_of_job(job: ManagedJob) -> tuple[reports.RankStatus, ...]:
    return tuple(
        reports.RankStatus(rank, member.host.name if member.host else None, member.state.value)
        if (member := job.members.get(rank))
        else reports.RankStatus(rank, None, "absent")
        for rank in range(job.terms.size)
    )
