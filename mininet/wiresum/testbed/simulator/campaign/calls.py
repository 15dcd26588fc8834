"""The calls that a trial's ranks make, with their data and the right answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wiresum._engine import ALL_PEERS
from wiresum.common.elements import Array
from wiresum.common.failures import Outcome
from wiresum.testbed.simulator.campaign import reference
from wiresum.testbed.simulator.workers import Worker

if TYPE_CHECKING:
    from wiresum._engine import Operation

_NOISE_VALUES = 1 << 20


class Posted(NamedTuple):
    operation: "Operation"
    outcome: Outcome  # What it must end with, unless its job is doomed.
    is_right: Callable[[], bool]


@cache
def _noise(normal: bool) -> Array:
    generator = np.random.default_rng(0)
    if normal:
        return generator.standard_normal(_NOISE_VALUES, np.float32)
    return generator.integers(256, size=4 * _NOISE_VALUES, dtype=np.uint8)


def _some(noise: Array, count: int, salt: int) -> Array:
    """Slicing is much quicker than drawing."""
    if count >= len(noise):
        return np.resize(noise, count)
    start = salt % (len(noise) - count)
    return noise[start : start + count]


@dataclass(kw_only=True)
class Reduction:
    ranks: int
    count: int
    dtype: np.dtype[np.generic]
    op: str
    exact: bool
    narrow: bool
    ring_voters: tuple[int, ...]
    exponents: tuple[int, ...]  # The scales that its floats take in turn.
    non_finite: tuple[tuple[int, int, float], ...]  # Rank, element and value.
    dissenter: tuple[int, int] | None  # A rank that gives another count.
    salt: int

    @cached_property
    def _inputs(self) -> Array:
        values = self.ranks * self.count
        if self.dtype.kind in "iu":
            data = _some(_noise(False), values * self.dtype.itemsize, self.salt).copy()
            return data.view(self.dtype).reshape(self.ranks, self.count)
        inputs = _some(_noise(True), values, self.salt).reshape(self.ranks, self.count)
        # Runs that do not line up with blocks give neighbouring chunks different exponents.
        runs = [
            2.0 ** self.exponents[run % len(self.exponents)] for run in range(self.count // 500 + 1)
        ]
        with np.errstate(all="ignore"):
            scales = np.array(runs, np.float32).repeat(500)[: self.count]
            scaled: Array = (inputs * scales).astype(self.dtype, copy=False)
        for rank, element, value in self.non_finite:
            scaled[rank, element] = value
        return scaled

    @cached_property
    def _expected(self) -> Array:
        return reference.expected(self._inputs, self.op, self.exact, self.narrow)

    @cached_property
    def _results(self) -> set[bytes]:
        return set()

    def post(self, worker: Worker) -> Iterator[Posted]:
        given = self._inputs[worker.rank]
        if self.dissenter and self.dissenter[0] == worker.rank:
            given = np.ones(self.dissenter[1], self.dtype)
        array, ring = given.copy(), worker.rank in self.ring_voters
        operation = worker.allreduce(
            array, self.op, exact=self.exact, ring=ring, narrow=self.narrow
        )
        if self.dissenter:
            yield Posted(operation, Outcome.MISMATCH, lambda: array.tobytes() == given.tobytes())
        else:
            yield Posted(operation, Outcome.DONE, lambda: self._is_right(array))

    def _is_right(self, result: Array) -> bool:
        """The first rank to finish is held to the reference, and the others to the first."""
        if self._results:
            return result.tobytes() == next(iter(self._results))
        self._results.add(result.tobytes())
        return reference.agrees(result, self._expected)


@dataclass(kw_only=True)
class Message:
    source: int
    target: int | None  # None multicasts it.
    length: int
    expected_length: int
    key: tuple[int, int]

    def post(self, worker: Worker) -> Iterator[Posted]:
        data = _some(_noise(False), self.length, self.key[1])
        if worker.rank == self.source:
            peer = ALL_PEERS if self.target is None else self.target
            yield Posted(worker.engine.send(peer, self.key, data), Outcome.DONE, lambda: True)
        elif self.target in (None, worker.rank):
            room = np.zeros(self.expected_length, np.uint8)
            operation = worker.engine.expect(self.source, self.key, room)
            if self.expected_length == self.length:
                yield Posted(operation, Outcome.DONE, lambda: room.tobytes() == data.tobytes())
            else:
                yield Posted(operation, Outcome.MISMATCH, lambda: not room.any())


Call = Reduction | Message
