"""Epochs, which are never reused, and job ids, which are reused as late as possible."""

from collections import deque
from collections.abc import Container, Iterable

from wiresum import ControllerError, InputError

EPOCHS = (1 << 32) - 1


class Epochs:
    """Counts up, skipping zero. A restarted controller carries on from the stored `count`.

    The first count is the wall clock in milliseconds. Jobs arrive more slowly than those pass, so
    even a controller that has lost its state begins beyond its predecessor's epochs.
    """

    def __init__(self, wall_clock: float) -> None:
        self.count = int(wall_clock * 1000)

    def take(self, in_use: Container[int] = ()) -> int:
        """The next epoch that is not `in_use`, as one of a job restored from a receipt may be."""
        self.count += 1
        while (epoch := self.count % EPOCHS + 1) in in_use:
            self.count += 1
        return epoch


class JobIds:
    """Hands out the id that has been free longest."""

    def __init__(self, highest: int) -> None:
        self.latest = 0
        self._highest = highest
        self._free = deque(range(1, highest + 1))

    def take(self) -> int:
        if not self._free:
            raise ControllerError(f"the fabric already has {self._highest} jobs, its limit")
        self.latest = self._free.popleft()
        return self.latest

    def postpone(self, job_ids: Iterable[int]) -> None:
        """Moves these ids, if they are free, to the end of the queue."""
        if late := set(job_ids):
            self._free = deque(sorted(self._free, key=late.__contains__))

    def claim(self, job_id: int) -> None:
        if job_id not in self._free:
            raise InputError(f"job id {job_id} is not free")
        self._free.remove(job_id)

    def release(self, job_id: int) -> None:
        self._free.append(job_id)
