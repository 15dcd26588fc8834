"""Makes a switch hold the entries that the control plane wants.

The coroutines here await nothing but the `SwitchConnection` that they are given. So the daemon runs
them on asyncio over P4Runtime, and the simulator steps through the same code in virtual time.
"""

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from wiresum import ControllerError
from wiresum.controller.core import inspection
from wiresum.controller.core.base import Plane
from wiresum.controller.core.entries import Batch, Entry, job_id_of, job_ids_by_epoch, plan_changes
from wiresum.controller.core.inspection import RefusedGroupsError, SwitchConnection
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.topology.network import name_link

if TYPE_CHECKING:
    from wiresum.controller.core.plane import ControlPlane

OUT_OF_MULTICAST = (
    "out of multicast groups or nodes (BMv2 has more if it is started with --max-mc-groups, "
    "--max-l1-entries and --max-l2-entries)"
)

_log = logging.getLogger(__name__)


class Reconciler:
    """Remembers what one switch holds, and writes the difference from what it should hold.

    Call `take_over` on each new connection, `reconcile` whenever the plane has changed the switch's
    entries, and `disconnect` when the connection is lost.
    """

    def __init__(self, name: str, plane: Plane) -> None:
        self.name = name
        self.problem = "connecting"  # why the switch is not ready; empty while it is
        # The jobs whose multicast groups it has no room for.
        self.crowded_out: set[ManagedJob] = set()
        self._plane = plane
        self._is_retired = False
        self._present: frozenset[Entry] = frozenset()
        # Job ids are reused, and counters restart with the switch. So each installed job has
        # offsets, which turn the switch's counters into its own.
        self._offsets: dict[ManagedJob, dict[str, int]] = {}

    @property
    def ready(self) -> bool:
        return not self.problem

    def holds(self, job: ManagedJob) -> bool:
        return job in self._offsets

    def disconnect(self, problem: str) -> None:
        self.problem, self.crowded_out = problem, set()

    def retire(self) -> None:
        """Says that the plane no longer has this switch. A pass may still be under way."""
        self._is_retired = True
        self.disconnect("it has left the topology")

    async def take_over(
        self, connection: SwitchConnection, on_read: Callable[[], None] = lambda: None
    ) -> None:
        """Reads what the switch holds, calls `on_read`, and brings the switch up to date."""
        self._present = await connection.read_entries()
        job_ids = job_ids_by_epoch(self._present)
        self._plane.postpone_job_ids(job_ids.values())
        on_read()
        # If a job's entries are missing, the switch has restarted and lost its counters too.
        self._offsets = {job: at for job, at in self._offsets.items() if job.epoch in job_ids}
        await self.reconcile(connection, frees_unknown=True)
        self.problem = ""

    async def reconcile(self, connection: SwitchConnection, *, frees_unknown: bool = False) -> None:
        """One pass. It removes before it adds, since a new job may have an old one's id or tickets.

        With `frees_unknown` it reads every slot, and frees those of jobs that should not be here.
        """
        if self._is_retired:
            raise ControllerError(self.problem)
        self._plane.schedule()
        wanted = self._plane.entries(self.name)
        # Ordered, unlike a set, so that a simulation frees slots in the same order in every run.
        jobs = dict.fromkeys(self._plane.jobs_on(self.name))
        plan = plan_changes(self._present, wanted)
        for batch in plan.removals:
            await connection.write(batch)
            self._log_removals(job_ids_by_epoch(entry for _, entry in batch))
        for job in [job for job in self._offsets if job not in jobs]:
            await inspection.free_slots(connection, job.job_id)
            await self.count(connection, job)
            del self._offsets[job]
        if frees_unknown:
            epochs = {job.epoch for job in jobs}
            slots = await inspection.live_slots(connection)
            for job_id in {slot.job_id for slot in slots if slot.epoch not in epochs}:
                await inspection.free_slots(connection, job_id)
        arrivals = {job: await self._offset(connection, job) for job in jobs if not self.holds(job)}
        refused, unwritten = await _add(connection, plan.additions)
        for job_id in set(plan.without_tickets) & {job.job_id for job in self._offsets}:
            await inspection.free_slots(connection, job_id)
        self.crowded_out = {job for job in jobs if job.job_id in refused}
        self._offsets.update({j: at for j, at in arrivals.items() if j not in self.crowded_out})
        if unwritten:
            keys = {entry.key for entry in unwritten}
            wanted = wanted - unwritten | {entry for entry in self._present if entry.key in keys}
        self._present = wanted

    async def count(self, connection: SwitchConnection, job: ManagedJob) -> None:
        """Brings `job.counters` up to date for this switch, if the job is still on it."""
        if (offsets := self._offsets.get(job)) is None:
            return
        events = await connection.read_events(job.job_id)
        if self._offsets.get(job) is offsets and not self._is_retired:
            job.counters[self.name] = {name: events[name] + offsets[name] for name in events}

    async def _offset(self, connection: SwitchConnection, job: ManagedJob) -> dict[str, int]:
        so_far = job.counters.get(self.name, {})
        baseline = await connection.read_events(job.job_id)
        return {name: so_far.get(name, 0) - count for name, count in baseline.items()}

    def _log_removals(self, job_ids: Mapping[int, int]) -> None:
        if not job_ids:
            return
        known = {j.epoch: j for j in (*self._plane.finished, *self._offsets)} | self._plane.jobs
        for epoch, job_id in job_ids.items():
            job = known.get(epoch)
            level = logging.INFO if job else logging.WARNING
            who = f"job {job.name!r}" if job else "an unknown job"
            message = "removed %s (id %d, epoch %d) from switch %s"
            _log.log(level, message, who, job_id, epoch, self.name)


def obstacle(plane: "ControlPlane", switches: Mapping[str, Reconciler], job: ManagedJob) -> str:
    """Why a placed job cannot start yet; empty if it can."""
    obstacles, in_trees = [], job.placed.forest.switches
    for name in sorted(job.placed.switches):
        if not switches[name].ready:
            obstacles.append(f"switch {name} is not ready ({switches[name].problem})")
        elif name in in_trees and not switches[name].holds(job):
            obstacles.append(f"switch {name} has not taken its entries")
    return ", ".join(
        obstacles or (f"link {name_link(k)} is {plane.faults[k]}" for k in plane.faults_of(job))
    )


async def _add(
    connection: SwitchConnection, batches: list[Batch]
) -> tuple[set[int | None], set[Entry]]:
    """Leaves out the jobs whose groups are refused. Returns their ids, and what was not written."""
    refused: set[int | None] = set()
    unwritten: set[Entry] = set()
    for batch in batches:
        if refused:
            unwritten.update(entry for _, entry in batch if job_id_of(entry) in refused)
            batch = [(change, entry) for change, entry in batch if entry not in unwritten]
        try:
            await connection.write(batch)
        except RefusedGroupsError as error:
            refused.update(map(job_id_of, error.groups))
            unwritten.update(error.groups)
    return refused, unwritten
