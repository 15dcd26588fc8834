"""A communicator's unfinished calls."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from wiresum._calls.overlap import MemoryMap
from wiresum._calls.steps import Call
from wiresum._calls.work import Work
from wiresum.common.elements import Array

_MIN_SWEEP_LENGTH = 16


class Backlog:
    """Keeps each unfinished `Work` alive, and finds those whose memory a new call would disturb.

    Starting a call costs the same however many are pending.

    Attributes:
        deferred: Makes the `Work` of a blocking call that began while `is_empty`. Only another
            thread, or what follows Ctrl-C, can need that, so the caller usually takes this back.
    """

    def __init__(self) -> None:
        self.deferred: Callable[[], tuple[Work[Any], Call[Any]]] | None = None
        self._works: deque[Work[Any]] = deque()
        self._memory: MemoryMap[Work[Any]] = MemoryMap()
        # The latest call enters the map only if another starts before it ends, so a program that
        # makes only blocking calls never pays for the map.
        self._unmapped: tuple[Work[Any], Call[Any]] | None = None
        self._sweep_at = _MIN_SWEEP_LENGTH

    def add(self, work: Work[Any], call: Call[Any]) -> None:
        """Call it straight after `conflict` has returned None for `call`."""
        self._unmapped = work, call
        self._works.append(work)

    def is_empty(self) -> bool:
        if self._works or self.deferred:
            self.forget_finished()
        return not self._works

    def works(self) -> Iterator[Work[Any]]:
        """In the order in which they started. Finished work may be among them."""
        self._add_deferred()
        return iter(self._works)

    def conflict(self, call: Call[Any]) -> Work[Any] | None:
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
        self._add_deferred()
        while self._works and self._forget_if_finished(self._works[0]):
            self._works.popleft()
        # A receive may stay pending at the front for long, so sweep the rest whenever it doubles.
        if len(self._works) >= self._sweep_at:
            self._works = deque(itertools.filterfalse(self._forget_if_finished, self._works))
            self._sweep_at = max(2 * len(self._works), _MIN_SWEEP_LENGTH)

    def _add_deferred(self) -> None:
        if self.deferred:
            self.add(*self.deferred())
            self.deferred = None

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
