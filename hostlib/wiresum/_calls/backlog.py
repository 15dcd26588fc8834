"""A communicator's unfinished calls."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from wiresum._calls.overlap import MemoryMap
from wiresum._calls.steps import Call
from wiresum._calls.tensors import Array
from wiresum._calls.work import Work

_LEAST_WORTH_SWEEPING = 16


class Backlog:
    """Keeps unfinished work alive, and keeps two calls from using the same memory at once.

    Starting a call costs the same however many are here.
    """

    def __init__(self) -> None:
        self._works: deque[Work[Any]] = deque()
        self._memory: MemoryMap[Work[Any]] = MemoryMap()
        # A call is mapped only once another starts beside it, which spares blocking calls.
        self._unmapped: tuple[Work[Any], Call[Any]] | None = None
        self._sweep_at = _LEAST_WORTH_SWEEPING

    def add(self, work: Work[Any], call: Call[Any]) -> None:
        """For a call that `obstacle` has just let through."""
        self._unmapped = work, call
        self._works.append(work)

    def works(self) -> Iterator[Work[Any]]:
        """In the order in which they started. Finished work may be among them."""
        return iter(self._works)

    def obstacle(self, call: Call[Any]) -> Work[Any] | None:
        """Unfinished work that writes what `call` uses, or reads what it writes."""
        self.forget_finished()
        if not self._works:
            return None
        if self._unmapped is not None:
            self._memory.add(self._unmapped[0], *_arrays(self._unmapped[1]))
            self._unmapped = None
        reads, writes = _arrays(call)
        while (work := self._memory.conflict(reads, writes)) and work.done():
            self._memory.discard(work)
        return work

    def forget_finished(self) -> None:
        while self._works and self._forget_if_finished(self._works[0]):
            self._works.popleft()
        # A receive may stay at the front for long, and must not hold on to all that follows it.
        if len(self._works) >= self._sweep_at:
            self._works = deque(itertools.filterfalse(self._forget_if_finished, self._works))
            self._sweep_at = max(2 * len(self._works), _LEAST_WORTH_SWEEPING)

    def _forget_if_finished(self, work: Work[Any]) -> bool:
        if not work.done():
            return False
        if self._unmapped and work is self._unmapped[0]:
            self._unmapped = None
        self._memory.discard(work)
        return True


def _arrays(call: Call[Any]) -> tuple[list[Array], list[Array]]:
    return (
        [array for view in call.reads for array in view.arrays],
        [array for view in call.writes for array in view.arrays],
    )
