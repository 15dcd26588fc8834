"""Each library behind one interface, in a module of its name that only its own workers import.

The method named after a collective binds a tensor and returns the call to time, so that no library
is charged for the benchmark's own conversions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from wiresum.bench.values import part
from wiresum.common.elements import Array

Call = Callable[[], object]


@dataclass(frozen=True, kw_only=True)
class Place:
    """A worker's place in its group."""

    rank: int
    size: int
    directory: Path
    """Private to the group."""
    first_address: str
    """Rank 0's IP address."""
    timeout: float

    def own(self, tensor: Array) -> Array:
        return tensor[part(self.rank, self.size, tensor.size)]

    def neighbour(self, step: int) -> int:
        return (self.rank + step) % self.size


class Library(ABC):
    _place: Place

    def algorithms(self, collective: str) -> list[str]:
        """Those that the benchmark must choose from, where the library's own choice may be poor."""
        return []

    def use(self, collective: str, algorithm: str) -> None:  # noqa: B027
        """Selects one of `algorithms`."""

    def counters(self) -> Mapping[str, int]:
        return {}

    @abstractmethod
    def allreduce(self, tensor: Array, op: str) -> Call: ...

    @abstractmethod
    def barrier(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def _averaging(self, total: Call, result: Array, op: str) -> Call:
        """Adds the division of "avg" to a call, for a library that has only sums."""

        def average() -> None:
            total()
            result[:] /= self._place.size

        return average if op == "avg" else total
