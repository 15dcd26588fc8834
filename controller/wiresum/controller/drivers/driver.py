"""Keeps one switch equal to what the control plane wants, through restarts of either."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping

import finsy

from wiresum import ControllerError
from wiresum.controller.core.entries import Batch, Entry, job_id_of, job_ids_by_epoch, plan_changes
from wiresum.controller.core.jobs import Job
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.drivers import election, inspection
from wiresum.controller.drivers.connection import Connection, RefusedGroupsError, SwitchAccess
from wiresum.controller.topology import Switch

OUT_OF_MULTICAST = (
    "out of multicast groups or nodes (BMv2 has more if it is started with --max-mc-groups, "
    "--max-l1-entries and --max-l2-entries)"
)
_FIRST_RETRY_SECONDS = 0.05
_LAST_RETRY_SECONDS = 1.0
_IN_THE_CLEAR = SwitchAccess()

_log = logging.getLogger(__name__)


class Driver:
    def __init__(
        self,
        switch: Switch,
        plane: ControlPlane,
        schema: finsy.P4Schema,
        on_change: Callable[[], None],
        on_frame: Callable[[str, int, bytes], None],
        access: SwitchAccess = _IN_THE_CLEAR,
    ) -> None:
        """`on_change` is called when `problem` or the jobs that the switch holds have changed.

        `on_frame` gets the switch's name, the port and the frame of each probe that arrives.
        """
        self.switch = switch
        self.problem = "connecting"  # empty while the switch is ready
        self.surveyed = asyncio.Event()  # once its jobs have been read, or could not be
        self.crowded_out: set[Job] = set()  # the jobs whose multicast groups it has no room for
        self._is_retired = False
        self._watch = election.PrimaryWatch()
        self._plane = plane
        self._schema = schema
        self._on_change = on_change
        self._on_frame = functools.partial(on_frame, switch.name)
        self._access = access
        self._lost_at = time.monotonic()
        self._connection: Connection | None = None
        self._present: frozenset[Entry] = frozenset()
        # For each installed job, what to add to the switch's counters to get the job's own.
        self._offsets: dict[Job, dict[str, int]] = {}
        self._stale = asyncio.Event()
        self._settled = asyncio.Event()
        self._settled.set()

    @property
    def ready(self) -> bool:
        return self._connection is not None

    @property
    def seconds_away(self) -> float:
        return 0 if self.ready else time.monotonic() - self._lost_at

    @property
    def connection(self) -> Connection:
        if self._connection is None:
            raise ControllerError(self.problem)
        return self._connection

    def holds(self, job: Job) -> bool:
        return job in self._offsets

    def refresh(self) -> None:
        """Says that the switch's wanted entries have changed."""
        if self.ready:
            self._stale.set()
            self._settled.clear()

    async def settle(self) -> None:
        """Waits until the switch is up to date, or is found to be unreachable."""
        await self._settled.wait()

    @contextlib.asynccontextmanager
    async def reading(self) -> AsyncIterator[Connection]:
        """The connection, once the switch is up to date. Failures get the switch's name."""
        await self.settle()
        try:
            yield self.connection
        except ControllerError as error:
            raise ControllerError(f"cannot read switch {self.switch.name}: {error}") from None

    async def count(self, connection: Connection, job: Job) -> None:
        """Brings `job.counters` up to date for this switch, if the job is still on it."""
        if (offsets := self._offsets.get(job)) is None:
            return
        events = await inspection.read_events(connection, job.job_id)
        if self._offsets.get(job) is offsets and not self._is_retired:
            job.counters[self.switch.name] = {name: events[name] + offsets[name] for name in events}

    async def run(self) -> None:
        """Connects, and reconnects, until cancelled."""
        delay = _FIRST_RETRY_SECONDS
        while not self._is_retired:
            try:
                await self._session()
            except* ControllerError as errors:
                if self.ready:
                    delay = _FIRST_RETRY_SECONDS
                self._fail(str(errors.exceptions[0]))
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _LAST_RETRY_SECONDS)

    def retire(self) -> None:
        """Says that the plane no longer has this switch. Cancelling `run` takes effect later."""
        self._is_retired = True
        self._disconnect("it has left the topology")

    def _disconnect(self, problem: str) -> None:
        self._connection, self.problem, self.crowded_out = None, problem, set()
        self._settled.set()
        self.surveyed.set()

    def _fail(self, problem: str) -> None:
        if self.ready:
            _log.warning("lost switch %s: %s", self.switch.name, problem)
            self._lost_at = time.monotonic()
        self._disconnect(problem)
        self._on_change()

    async def _session(self) -> None:
        connection = Connection(self.switch, self._schema, self._access)
        try:
            await connection.open(self._watch)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(connection.listen(self._on_frame))
                tasks.create_task(_beat(connection))
                tasks.create_task(self._follow(connection))
        finally:
            await connection.close()

    async def _follow(self, connection: Connection) -> None:
        self._present = await connection.read_entries()
        epochs = job_ids_by_epoch(self._present)
        self._plane.postpone_job_ids(epochs.values())
        self.surveyed.set()
        # A job that is missing was on the switch before it restarted, as were its counters.
        self._offsets = {job: at for job, at in self._offsets.items() if job.epoch in epochs}
        await self._reconcile(connection, sweep=True)
        self._connection, self.problem = connection, ""
        self.refresh()
        self._on_change()
        while True:
            await self._stale.wait()
            self._stale.clear()
            await self._reconcile(connection, sweep=False)
            if not self._stale.is_set():
                self._settled.set()
            self._on_change()

    async def _reconcile(self, connection: Connection, *, sweep: bool) -> None:
        """Removes before it adds, since a new job may have an old one's id or tickets."""
        if self._is_retired:
            raise ControllerError(self.problem)
        wanted = self._plane.entries(self.switch.name)
        jobs = set(self._plane.jobs_on(self.switch.name))
        plan = plan_changes(self._present, wanted)
        for batch in plan.removals:
            await connection.write(batch)
            self._log_removals(job_ids_by_epoch(entry for _, entry in batch))
        for job in self._offsets.keys() - jobs:
            await inspection.free_slots(connection, job.job_id)
            await self.count(connection, job)
            del self._offsets[job]
        if sweep:
            epochs = {job.epoch for job in jobs}
            slots = await inspection.live_slots(connection)
            for job_id in {slot.job_id for slot in slots if slot.epoch not in epochs}:
                await inspection.free_slots(connection, job_id)
        arrivals = {job: await self._offset(connection, job) for job in jobs - self._offsets.keys()}
        refused, unwritten = await _add(connection, plan.additions)
        for job_id in set(plan.unseated) & {job.job_id for job in jobs - arrivals.keys()}:
            await inspection.free_slots(connection, job_id)
        self.crowded_out = {job for job in jobs if job.job_id in refused}
        self._offsets.update({j: at for j, at in arrivals.items() if j not in self.crowded_out})
        if unwritten:
            keys = {entry.key for entry in unwritten}
            wanted = wanted - unwritten | {entry for entry in self._present if entry.key in keys}
        self._present = wanted

    def _log_removals(self, job_ids: Mapping[int, int]) -> None:
        if not job_ids:
            return
        known = {
            job.epoch: job for job in (*self._plane.finished, *self._offsets)
        } | self._plane.jobs
        for epoch, job_id in job_ids.items():
            job = known.get(epoch)
            _log.log(
                logging.INFO if job else logging.WARNING,
                "removed %s (id %d, epoch %d) from switch %s",
                f"job {job.name!r}" if job else "an unknown job",
                job_id,
                epoch,
                self.switch.name,
            )

    async def _offset(self, connection: Connection, job: Job) -> dict[str, int]:
        so_far = job.counters.get(self.switch.name, {})
        baseline = await inspection.read_events(connection, job.job_id)
        return {name: so_far.get(name, 0) - count for name, count in baseline.items()}


async def _add(connection: Connection, batches: list[Batch]) -> tuple[set[int | None], set[Entry]]:
    """Leaves out the jobs whose groups are refused. Returns their ids, and what was not written."""
    refused: set[int | None] = set()
    unwritten: set[Entry] = set()
    for batch in batches:
        if refused:
            unwritten.update(entry for _, entry in batch if job_id_of(entry) in refused)
        try:
            await connection.write([change for change in batch if change[1] not in unwritten])
        except RefusedGroupsError as error:
            refused.update(map(job_id_of, error.groups))
            unwritten.update(error.groups)
    return refused, unwritten


async def _beat(connection: Connection) -> None:
    """A switch that hangs or loses power closes no connection."""
    while True:
        await asyncio.sleep(election.HEARTBEAT_SECONDS)
        await inspection.ping(connection)
