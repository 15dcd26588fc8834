"""Keeps the state file equal to the control plane and its events."""

import logging
import time
from collections.abc import Iterable

from wiresum import ControllerError, InputError
from wiresum.controller.events import EventLog
from wiresum.controller.jobs import Job, JobState
from wiresum.controller.plane import ControlPlane
from wiresum.controller.snapshots import save_job
from wiresum.controller.state import StateFile

_log = logging.getLogger(__name__)


class Persistence:
    def __init__(self, plane: ControlPlane, file: StateFile) -> None:
        """Gives `plane` what the file holds."""
        self.problem = ""  # why the file is behind, if it is
        self.events = EventLog(time.time, file.events)
        self._events_saved = self.events.latest
        self._plane = plane
        self._file = file
        self._fabric = file.fabric
        self._unsaved: dict[int, Job | None] = {}  # by epoch; None for a job to forget
        plane.restore_fabric(file.fabric)
        for saved in file.jobs:
            try:
                plane.restore_job(saved, now=time.monotonic(), wall_clock=time.time())
            except InputError as error:
                _log.warning("cannot carry on job %r: %s", saved.name, error)
                self._unsaved[saved.epoch] = None

    def save(self, jobs: Iterable[Job]) -> None:
        """Stores the changed `jobs`. What cannot be written is tried again by the next call."""
        for job in jobs:
            self._unsaved[job.epoch] = job if job.state is JobState.RUNNING else None
        fabric = self._plane.saved_fabric()
        events = self.events.after(self._events_saved)
        if fabric == self._fabric and not self._unsaved and not events:
            return
        profile, clock_offset = self._plane.profile.name, time.time() - time.monotonic()
        try:
            self._file.write(
                fabric,
                [save_job(job, profile, clock_offset) for job in self._unsaved.values() if job],
                [epoch for epoch, job in self._unsaved.items() if job is None],
                events,
            )
        except ControllerError as error:
            if not self.problem:
                _log.warning("%s; it admits no jobs until it can", error)
            self.problem = str(error)
        else:
            self._fabric, self.problem = fabric, ""
            self._events_saved = self.events.latest
            self._unsaved.clear()
