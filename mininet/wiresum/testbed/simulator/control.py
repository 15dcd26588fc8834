"""Runs the controller's own plane and reconcilers in virtual time, in place of its daemon."""

import types
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Mapping

from wiresum import p4
from wiresum.controller.core.base import Plane
from wiresum.controller.core.entries import Batch, Entry
from wiresum.controller.core.inspection import Reply
from wiresum.controller.core.jobs import JobState, ManagedJob
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.reconciler import Reconciler, obstacle
from wiresum.testbed.simulator.clock import Clock
from wiresum.testbed.simulator.switches import Switch

_Task = Coroutine[float, None, None]
"""It yields the virtual seconds that it sleeps for."""


@types.coroutine
def _sleep(seconds: float) -> Generator[float, None, None]:
    yield seconds


class _Connection:
    """A simulated switch as the reconciler's `SwitchConnection`. Only writes take time."""

    def __init__(self, switch: Switch, write_time: Callable[[], float]) -> None:
        self._switch = switch
        self._write_time = write_time

    async def read_entries(self) -> frozenset[Entry]:
        return frozenset(self._switch.entries)

    async def write(self, batch: Batch) -> None:
        if seconds := self._write_time():
            await _sleep(seconds)
        self._switch.write(batch)

    async def read_events(self, job_id: int) -> dict[str, int]:
        return self._switch.events(job_id)

    async def ask(self, operation: p4.Operation, *, job: int = 0, index: int = 0) -> Reply:
        return self._switch.ask(operation, job=job, index=index)

    async def ask_each(self, operation: p4.Operation, job: int, count: int) -> AsyncIterator[Reply]:
        for index in range(count):
            yield self._switch.ask(operation, job=job, index=index)


class Controller(ABC):
    """Each batch of writes takes `write_time()`, so packets meet switches that are half changed."""

    def __init__(
        self,
        plane: Plane,
        switches: Mapping[str, Switch],
        clock: Clock,
        write_time: Callable[[], float],
        tell: Callable[[ManagedJob], None],
    ) -> None:
        self.is_paused = False
        self._plane = plane
        self._switches = switches
        self._clock = clock
        self._write_time = write_time
        self._tell = tell
        self._reconcilers = {name: Reconciler(name, plane) for name in switches}
        self._stale: set[str] = set()
        self._tasks: dict[str, _Task] = {}  # by switch, while it is being written to

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def apply(self) -> None:
        """Passes the plane's changes on to switches and workers."""
        if self.is_paused:
            return
        changes = self._plane.take_changes()
        for name in sorted(changes.switches):
            self.connect(name)
        for job in sorted(changes.jobs, key=lambda job: job.epoch):
            self._tell(job)

    def connect(self, name: str) -> None:
        """Brings a switch up to date, once it has booted or when its entries have changed."""
        self._stale.add(name)
        if name not in self._tasks and self._switches[name].is_up:
            self._tasks[name] = self._follow(name)
            self._resume(name, self._tasks[name])

    def disconnect(self, name: str) -> None:
        self._tasks.pop(name, None)
        self._reconcilers[name].disconnect("it is down")

    def _resume(self, name: str, task: _Task) -> None:
        if self._tasks.get(name) is not task:
            return
        try:
            self._clock.after(task.send(None), lambda: self._resume(name, task))
        except StopIteration:
            del self._tasks[name]
            self._on_written(name)

    async def _follow(self, name: str) -> None:
        reconciler = self._reconcilers[name]
        connection = _Connection(self._switches[name], self._write_time)
        while name in self._stale:
            self._stale.remove(name)
            jobs = [job.name for job in self._plane.jobs_on(name)]
            await (reconciler.reconcile if reconciler.ready else reconciler.take_over)(connection)
            self._clock.note(f"{name} holds the jobs {jobs}")

    @abstractmethod
    def _on_written(self, name: str) -> None:
        """The switch now holds all that it should."""


class CabledController(Controller):
    """Starts each job once its switches hold its entries."""

    _plane: ControlPlane

    def _on_written(self, name: str) -> None:
        plane = self._plane
        for job in plane.jobs.values():
            if job.state is JobState.INSTALLING and not obstacle(plane, self._reconcilers, job):
                plane.start(job, self._clock.now)
                self._clock.after(0, self.apply)
