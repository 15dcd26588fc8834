"""Keeps the state file equal to the control plane and its events."""

import contextlib
import logging
import time
from collections.abc import Iterable, Sequence

from wiresum import ControllerError, InputError
from wiresum.controller.core.base import Plane
from wiresum.controller.core.events import EventLog
from wiresum.controller.core.jobs import JobState, ManagedJob
from wiresum.controller.core.snapshots import SavedJob, save_job
from wiresum.controller.store.state_file import StateFile

_log = logging.getLogger(__name__)


class Checkpointer:
    """Stores each change before anyone hears of it.

    A change that may be refused, such as a job's start, is committed before the plane makes it.
    Others are saved afterwards, and tried again if the file cannot be written.
    """

    def __init__(self, plane: Plane, file: StateFile) -> None:
        """Gives `plane` what the file holds."""
        self.problem = ""  # why the file is behind, if it is
        self.events = EventLog(time.time, file.events)
        self._events_saved = self.events.latest
        self._plane = plane
        self._file = file
        self._fabric = file.fabric
        self._clock_offset = time.time() - time.monotonic()
        self._unsaved: dict[int, ManagedJob | None] = {}  # by epoch; None for a job to forget
        self._ahead: dict[int, SavedJob] = {}  # stored before the plane made the change
        plane.restore_fabric(file.fabric)
        for saved in file.jobs:
            try:
                plane.restore_job(saved, now=time.monotonic(), wall_clock=time.time())
            except InputError as error:
                _log.warning("cannot carry on job %r: %s", saved.name, error)
                self._unsaved[saved.epoch] = None
        plane.schedule()

    def record(self, job: ManagedJob) -> SavedJob:
        return save_job(job, self._plane.profile.name, self._clock_offset, self._plane.learned)

    def take_uncommitted(self, jobs: Iterable[ManagedJob]) -> list[ManagedJob]:
        """Those of `jobs` whose change was not committed ahead."""
        ahead, self._ahead = self._ahead, {}
        return [
            job
            for job in jobs
            if job.state is not JobState.RUNNING or ahead.get(job.epoch) != self.record(job)
        ]

    def save(self, jobs: Iterable[ManagedJob] = ()) -> None:
        """Stores the changed `jobs`. What cannot be written is tried again by the next call."""
        self._clock_offset = time.time() - time.monotonic()
        for job in jobs:
            self._unsaved[job.epoch] = job if job.state is JobState.RUNNING else None
        is_behind = self._unsaved or self.events.latest != self._events_saved
        if is_behind or self._plane.saved_fabric() != self._fabric:
            with contextlib.suppress(ControllerError):
                self.commit()

    def commit(self, records: Sequence[SavedJob] = ()) -> None:
        """Stores all that is unsaved and the `records` of changes about to be made, or raises."""
        fabric = self._plane.saved_fabric()
        try:
            self._file.write(
                fabric,
                [*(self.record(job) for job in self._unsaved.values() if job), *records],
                [epoch for epoch, job in self._unsaved.items() if job is None],
                self.events.after(self._events_saved),
            )
        except ControllerError as error:
            if not self.problem:
                _log.warning("%s; it refuses jobs and priorities until it can", error)
            self.problem = str(error)
            raise
        if self.problem:
            _log.warning("the state file can be written again")
        self._fabric, self.problem = fabric, ""
        self._events_saved = self.events.latest
        self._unsaved.clear()
        self._ahead.update((record.epoch, record) for record in records)
