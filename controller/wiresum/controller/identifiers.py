"""Epochs, which are never reused, and job ids, which are reused as late as possible."""

from collections import deque

from wiresum import ControllerError, InputError

_EPOCHS = (1 << 32) - 1


class Epochs:
    """Counts up, skipping zero. A restarted controller carries on from the stored `count`.

    The first count is the wall clock in milliseconds. Jobs arrive more slowly than those pass, so
    even a controller that has lost its state begins beyond its predecessor's epochs.
    """

    def __init__(self, wall_clock: float) -> None:
        self.count = int(wall_clock * 1000)

    def take(self) -> int:
        self.count += 1
        return self.count % _EPOCHS + 1


class JobIds:
    def __init__(self, highest: int) -> None:
        self._highest = highest
        self._free = deque(range(1, highest + 1))

    def take(self) -> int:
        if not self._free:
            raise ControllerError(f"the fabric already has {self._highest} jobs, its limit")
        return self._free.popleft()

    def claim(self, job_id: int) -> None:
        if job_id not in self._free:
            raise InputError(f"job id {job_id} is not free")
        self._free.remove(job_id)

    def release(self, job_id: int) -> None:
        self._free.append(job_id)
