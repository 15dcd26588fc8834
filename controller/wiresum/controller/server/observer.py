"""Keeps the event log up with the control plane and with the switches."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING

from wiresum import ControllerError
from wiresum.controller.core import inspection
from wiresum.controller.core.base import Plane
from wiresum.controller.core.diagnosis import why_on_hosts
from wiresum.controller.core.events import EventDetector, EventLog
from wiresum.controller.core.jobs import JobState, ManagedJob, protocol_problem, watched
from wiresum.controller.core.preemptions import Preemptions
from wiresum.controller.core.reconciler import OUT_OF_MULTICAST
from wiresum.controller.topology.network import name_link

if TYPE_CHECKING:
    from wiresum.controller.drivers.driver import Driver

_logger = logging.getLogger(__name__)


class Observer:
    def __init__(self, plane: Plane, drivers: Mapping[str, "Driver"], log: EventLog) -> None:
        self._plane = plane
        self._drivers = drivers
        self._log = log
        self._policy_problem = ""
        self._detector = EventDetector(log)
        self._preemptions: dict[str, Preemptions] = {}
        self._seen_ready: set[str] = set()
        self._polling = asyncio.Lock()
        for job in plane.jobs.values():
            self._detector.adopt(job, why_on_hosts(plane, job))
            if problem := protocol_problem(job.protocol):
                self.announce("failure", f"{job.name} cannot go on: {problem}", job.name)

    def notice_jobs(self, jobs: Iterable[ManagedJob]) -> None:
        self.notice_switches()  # A failure comes before the moves that it causes.
        for job in sorted(jobs, key=lambda job: job.created):
            self._detector.notice_job(job, why_on_hosts(self._plane, job))
            if job.state is JobState.RUNNING:
                for switch in job.placed.forest.switches:
                    self._preemptions_on(switch).follow(job)
        faults = {name_link(link): problem for link, problem in self._plane.faults.items()}
        self._detector.notice_problems("link", faults)
        if (problem := self._plane.scheduler.problem) != self._policy_problem:
            self._policy_problem = problem
            self._log.add("failure", f"{problem}; slots go to whoever comes first")
            _logger.warning("%s", problem)

    def notice_restored(self, job: ManagedJob, rank: int) -> None:
        self._detector.adopt(job, why_on_hosts(self._plane, job))
        self.announce("recovery", f"{job.name} was restored by rank {rank}", job.name)

    def forget_removed(self, links: Container[str] = ()) -> None:
        """Switches that have no driver now, and links but these, are not reported as recovered."""
        self._seen_ready &= self._drivers.keys()
        self._preemptions = {s: p for s, p in self._preemptions.items() if s in self._drivers}
        self._detector.forget_all_but("switch", self._drivers)
        self._detector.forget_all_but("link", links)

    def announce(
        self, kind: str, message: str, job: str | None = None, switch: str | None = None
    ) -> None:
        """Makes an event, and a line in the controller's log."""
        self._log.add(kind, message, job=job, switch=switch)
        _logger.log(logging.WARNING if kind == "failure" else logging.INFO, "%s", message)

    def notice_switches(self) -> None:
        """Logs switches that are lost or back. One that has never been ready is not lost."""
        self._seen_ready.update(name for name, driver in self._drivers.items() if driver.ready)
        lost = {name: self._drivers[name] for name in self._seen_ready}
        problems = {name: f"lost ({d.problem})" for name, d in lost.items() if not d.ready}
        for name, driver in self._drivers.items():
            if waiting := [job.name for job in driver.crowded_out if job.state is JobState.RUNNING]:
                problems[name] = f"{OUT_OF_MULTICAST}, and holds up {', '.join(sorted(waiting))}"
        self._detector.notice_problems("switch", problems)

    async def poll_evictions(self) -> None:
        async with self._polling:
            await asyncio.gather(*map(self._poll, self._drivers.values()))

    async def _poll(self, driver: "Driver") -> None:
        jobs = self._plane.jobs_on(driver.name)
        with contextlib.suppress(ControllerError):
            await driver.settle()
            evictors, rivals = {}, watched(jobs)
            for job in rivals if len(jobs) > 1 else ():
                pool = await inspection.read_pool(driver.connection, job.job_id)
                evictors[job] = pool["last_evictor"]
            if any(evictors.values()):
                await asyncio.gather(*(driver.count(driver.connection, job) for job in rivals))
            self._preemptions_on(driver.name).notice(jobs, evictors, time.monotonic())

    def _preemptions_on(self, switch: str) -> Preemptions:
        return self._preemptions.setdefault(switch, Preemptions(switch, self._log))
