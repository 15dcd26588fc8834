"""Finds out whether arrays may share memory."""

import bisect
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from wiresum.common.elements import Array

User = TypeVar("User", bound=Hashable)

# NumPy's `max_work`. It is enough to tell the columns of one matrix apart, which bounds alone
# cannot.
_MAX_WORK = 1000
# With this many pairs, it pays to compare all their bounds at once first.
_MANY_PAIRS = 4096


def overlap(some: Sequence[Array], others: Sequence[Array]) -> bool:
    if len(some) * len(others) < _MANY_PAIRS:
        return any(_share(one, other) for one in some for other in others)
    lows, highs = np.array([byte_bounds(other) for other in others], np.uint64).T
    return any(
        _share(one, others[index])
        for one, (low, high) in zip(some, map(byte_bounds, some), strict=True)
        for index in np.flatnonzero((lows < high) & (low < highs)).tolist()
    )


@dataclass(eq=False, slots=True)
class _Region(Generic[User]):
    """Addresses from `low` up to `high`, with the arrays there that each user reads or writes."""

    low: int
    high: int
    reads: dict[User, tuple[Array, ...]] = field(default_factory=dict)
    writes: dict[User, tuple[Array, ...]] = field(default_factory=dict)


class MemoryMap(Generic[User]):
    """Finds who uses an array's memory, at a cost that does not grow with unrelated users."""

    def __init__(self) -> None:
        self._regions: list[_Region[User]] = []  # In order, and none overlaps another.
        self._starts: dict[User, tuple[int, ...]] = {}

    def add(self, user: User, reads: Sequence[Array], writes: Sequence[Array]) -> None:
        starts = []
        for array, is_written in _uses(reads, writes):
            low, high = byte_bounds(array)
            region = self._cover(low, high)
            _record(region.writes if is_written else region.reads, user, (array,))
            starts.append(low)
        self._starts[user] = tuple(starts)

    def discard(self, user: User) -> None:
        for start in self._starts.pop(user, ()):
            span = self._span(start, start + 1)
            for region in self._regions[span]:
                region.reads.pop(user, None)
                region.writes.pop(user, None)
                if not region.reads and not region.writes:
                    del self._regions[span]

    def conflict(self, reads: Sequence[Array], writes: Sequence[Array]) -> User | None:
        """A user that writes any of these arrays, or reads one of `writes`."""
        for array, is_written in _uses(reads, writes):
            for region in self._regions[self._span(*byte_bounds(array))]:
                for users in (region.writes, region.reads) if is_written else (region.writes,):
                    for user, arrays in reversed(users.items()):
                        if overlap([array], arrays):
                            return user
        return None

    def _span(self, low: int, high: int) -> slice:
        first = bisect.bisect_right(self._regions, low, key=attrgetter("high"))
        return slice(first, bisect.bisect_left(self._regions, high, first, key=attrgetter("low")))

    def _cover(self, low: int, high: int) -> _Region[User]:
        """Merges the regions that touch these addresses, into the one with the most users."""
        span = self._span(low, high)
        touched = self._regions[span] or [_Region(low, high)]
        merged = max(touched, key=lambda region: len(region.reads) + len(region.writes))
        merged.low, merged.high = min(low, touched[0].low), max(high, touched[-1].high)
        for region in touched:
            if region is not merged:
                for ours, theirs in ((merged.reads, region.reads), (merged.writes, region.writes)):
                    for user, arrays in theirs.items():
                        _record(ours, user, arrays)
        self._regions[span] = [merged]
        return merged


def _record(users: dict[User, tuple[Array, ...]], user: User, arrays: tuple[Array, ...]) -> None:
    """Keeps tuples of arrays, which Python's garbage collector skips. It would revisit lists."""
    users[user] = users.get(user, ()) + arrays


def _uses(reads: Sequence[Array], writes: Sequence[Array]) -> Iterator[tuple[Array, bool]]:
    yield from ((array, False) for array in reads if array.size)
    yield from ((array, True) for array in writes if array.size)


def _share(one: Array, other: Array) -> bool:
    return np.may_share_memory(one, other, _MAX_WORK)  # type: ignore[arg-type]
