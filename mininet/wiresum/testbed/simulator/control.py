"""Drives the controller's logic in virtual time, as its daemon does in real time."""

from collections.abc import Callable, Iterator, Mapping

from wiresum.controller.core.entries import plan_changes
from wiresum.controller.core.jobs import Job, JobState
from wiresum.controller.core.plane import ControlPlane
from wiresum.testbed.simulator.clock import Clock
from wiresum.testbed.simulator.switches import Switch


class Controller:
    """Each batch of writes takes `write_time()`, so packets meet switches that are half changed."""

    def __init__(
        self,
        plane: ControlPlane,
        switches: Mapping[str, Switch],
        clock: Clock,
        write_time: Callable[[], float],
        tell: Callable[[Job], None],
    ) -> None:
        self.is_paused = False
        self._plane = plane
        self._switches = switches
        self._clock = clock
        self._write_time = write_time
        self._tell = tell
        self._held: dict[str, list[Job]] = {name: [] for name in switches}
        self._stale: set[str] = set()
        self._writing: dict[str, Iterator[None]] = {}

    @property
    def is_idle(self) -> bool:
        return not self._writing

    def apply(self) -> None:
        """Passes the plane's changes on to switches and workers."""
        if self.is_paused:
            return
        changes = self._plane.take_changes()
        for name in sorted(changes.switches):
            self._refresh(name)
        for job in sorted(changes.jobs, key=lambda job: job.epoch):
            self._tell(job)

    def connect(self, name: str) -> None:
        """Programs a switch that has just booted."""
        self._held[name] = []
        self._refresh(name)

    def disconnect(self, name: str) -> None:
        self._writing.pop(name, None)

    def _refresh(self, name: str) -> None:
        self._stale.add(name)
        if name not in self._writing and self._switches[name].is_up:
            self._writing[name] = self._reconcile(self._switches[name])
            self._write(name, self._writing[name])

    def _write(self, name: str, writes: Iterator[None]) -> None:
        if self._writing.get(name) is not writes:
            return
        for _ in writes:
            if seconds := self._write_time():
                self._clock.after(seconds, lambda: self._write(name, writes))
                return
        del self._writing[name]
        self._start_installed_jobs()

    def _reconcile(self, switch: Switch) -> Iterator[None]:
        while switch.name in self._stale:
            self._stale.remove(switch.name)
            jobs = self._plane.jobs_on(switch.name)
            plan = plan_changes(switch.entries, self._plane.entries(switch.name))
            for batch in plan.removals:
                yield
                switch.write(batch)
            for job in self._held[switch.name]:
                if job not in jobs:
                    switch.free_slots(job.job_id)
            for batch in plan.additions:
                yield
                switch.write(batch)
            for job in self._held[switch.name]:
                if job in jobs and job.job_id in plan.unseated:
                    switch.free_slots(job.job_id)
            self._held[switch.name] = jobs
            self._clock.note(f"{switch.name} holds the jobs {[job.name for job in jobs]}")

    def _start_installed_jobs(self) -> None:
        for job in self._plane.jobs.values():
            if job.state is not JobState.INSTALLING or job.layout is None:
                continue
            has_routes = all(self._switches[name].entries for name in job.layout.switches)
            if has_routes and all(job in self._held[name] for name in job.layout.forest.switches):
                self._plane.start(job, self._clock.now)
                self._clock.after(0, self.apply)
