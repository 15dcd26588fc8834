"""Epochs, which are never reused, and job ids, which are reused as late as possible."""

from collections import deque

from wiresum import ControllerError

_EPOCHS = (1 << 32) - 1


class Epochs:
    """Counts up from the wall clock in milliseconds, skipping zero.

    Jobs arrive more slowly than milliseconds pass, so a restarted controller begins beyond every
    epoch that its predecessor gave out.
    """

    def __init__(self, wall_clock: float) -> None:
        self._count = int(wall_clock * 1000)

    def take(self) -> int:
        self._count += 1
        return self._count % _EPOCHS + 1


class JobIds:
    def __init__(self, highest: int) -> None:
        self._highest = highest
        self._free = deque(range(1, highest + 1))

    def take(self) -> int:
        if not self._free:
            raise ControllerError(f"the fabric already has {self._highest} jobs, its limit")
        return self._free.popleft()

    def release(self, job_id: int) -> None:
        self._free.append(job_id)
