"""Inputs whose right result every rank can work out alone, in little memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from wiresum.common.elements import Array

UFUNCS = {"sum": np.add, "avg": np.add, "min": np.minimum, "max": np.maximum, "prod": np.multiply}

# Values repeat after a prime number of elements, so a chunk in the wrong place shows.
_PERIOD = 16381


class Workload(ABC):
    """One rank's inputs and right results. They differ for each `call`, so a stale result shows."""

    _own: Array

    def fill(self, tensor: Array, call: int) -> None:
        for piece, place in _pieces(tensor, call):
            piece[:] = self._own[place]

    @abstractmethod
    def count_wrong(self, tensor: Array, call: int) -> int: ...


def part(rank: int, size: int, length: int) -> slice:
    return slice(length * rank // size, length * (rank + 1) // size)


class Reduction(Workload):
    """`kept` gives the part of the result that a rank gets, from rank, size and length."""

    def __init__(
        self,
        rank: int,
        size: int,
        datatype: DTypeLike,
        op: str,
        kept: Callable[[int, int, int], slice] = lambda rank, size, length: slice(0, length),
    ) -> None:
        self._kept = partial(kept, rank, size)
        dtype = np.dtype(datatype)
        inputs = np.stack([_random_values(seed, dtype) for seed in range(size)])
        self._own = inputs[rank].copy()
        if dtype.kind in "iu" or op in ("min", "max"):
            self._low = self._high = UFUNCS[op].reduce(inputs, dtype=dtype)
            return
        exact, divisor = inputs.astype(np.float64), size if op == "avg" else 1
        expected = UFUNCS[op].reduce(exact) / divisor
        # A rounding for each rank in any order, fixed point's steps, and underflow.
        rounding = float(np.spacing(dtype.type(1)))
        tolerance = size * rounding * UFUNCS[op].reduce(np.abs(exact)) / divisor
        tolerance += size**2 * min(rounding, 2.0**-30) + size * float(np.spacing(dtype.type(0)))
        self._low = (expected - tolerance).astype(dtype)
        self._high = (expected + tolerance).astype(dtype)

    def count_wrong(self, tensor: Array, call: int) -> int:
        right, kept = 0, self._kept(tensor.size)
        for piece, place in _pieces(tensor[kept], call, kept.start):
            within = (self._low[place] <= piece) & (piece <= self._high[place])
            right += int(np.count_nonzero(within))
        return tensor[kept].size - right


class Route(NamedTuple):
    """Where a stretch of a rank's result comes from."""

    target: slice
    source: int
    start: int


class Movement(Workload):
    def __init__(
        self,
        rank: int,
        size: int,
        datatype: DTypeLike,
        op: str,
        routes: Callable[[int, int, int], list[Route]],
    ) -> None:
        self._inputs = [_random_values(seed, np.dtype(datatype)) for seed in range(size)]
        self._own = self._inputs[rank]
        self._routes = partial(routes, rank, size)

    def count_wrong(self, tensor: Array, call: int) -> int:
        return sum(
            int(np.count_nonzero(piece != self._inputs[source][place]))
            for target, source, start in self._routes(tensor.size)
            for piece, place in _pieces(tensor[target], call, start)
        )


def _random_values(seed: int, dtype: np.dtype[np.generic]) -> Array:
    generator = np.random.default_rng(seed)
    if dtype.kind in "iu":
        # Small, because Open MPI's vector instructions saturate where others wrap.
        return generator.integers(0 if dtype.kind == "u" else -3, 4, _PERIOD).astype(dtype)
    return generator.uniform(-1, 1, _PERIOD).astype(dtype)


def _pieces(tensor: Array, call: int, first: int = 0) -> Iterator[tuple[Array, slice]]:
    """Cuts the tensor where the values repeat, and gives each piece's place in the period."""
    start, place = 0, (first + call * 97) % _PERIOD
    while start < tensor.size:
        piece = tensor[start : start + _PERIOD - place]
        yield piece, slice(place, place + piece.size)
        start, place = start + piece.size, 0
