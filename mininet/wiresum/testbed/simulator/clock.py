"""Virtual time, shared by the network's events and Python's."""

import heapq
import itertools
from collections.abc import Callable

from wiresum import InputError
from wiresum.testbed.simulator._network import Network

NEVER = (1 << 63) - 1
_LONGEST_SECONDS = 1e9

Callback = Callable[[], object]


def nanoseconds(seconds: float) -> int:
    """Converts a duration, and refuses one that is negative or too long for the clock."""
    if not 0 <= seconds <= _LONGEST_SECONDS:
        raise InputError(f"a time must be from 0 to {_LONGEST_SECONDS:g} seconds, not {seconds}")
    return round(seconds * 1e9)


class Clock:
    """Merges two queues of events: frames and timers in the C loop, and Python's callbacks."""

    def __init__(self, network: Network, traces: bool) -> None:
        self.network = network
        # By socket. Each is told that its engine completed something, and whether it has closed.
        self.listeners: dict[int, Callable[[bool], None]] = {}
        self.notes: list[tuple[int, str]] = []
        self._traces = traces
        self._calls: list[tuple[int, int, Callback]] = []
        self._order = itertools.count()

    @property
    def now(self) -> float:
        return self.network.now / 1e9

    def after(self, seconds: float, callback: Callback) -> None:
        due = self.network.now + nanoseconds(seconds)
        heapq.heappush(self._calls, (due, next(self._order), callback))

    def note(self, text: str) -> None:
        """Adds a line to the trace."""
        if self._traces:
            self.notes.append((self.network.now, text))

    def step(self, until: int) -> bool:
        """Runs the network until Python has work, and does it. False if `until` comes first."""
        is_due = bool(self._calls) and self._calls[0][0] <= until
        completed = self.network.run(self._calls[0][0] if is_due else until)
        for socket, closed in completed:
            if socket in self.listeners:
                self.listeners[socket](closed)
        if is_due and not completed:
            heapq.heappop(self._calls)[2]()
        return is_due or bool(completed)

    def clear(self) -> None:
        self._calls.clear()
        self.listeners.clear()
