"""Inputs whose right result every rank can work out alone, in little memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from wiresum.common.elements import Array
from wiresum.sansio import INLINE_BYTES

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
    """`kept` gives the part of the result that a rank gets, from rank, size and length.

    A `narrow` sum of over a packet is held to the bound of 16-bit lanes in docs/numbers.md.
    """

    def __init__(
        self,
        rank: int,
        size: int,
        datatype: DTypeLike,
        op: str,
        kept: Callable[[int, int, int], slice] = lambda rank, size, length: slice(0, length),
        narrow: bool = False,
    ) -> None:
        self._kept = partial(kept, rank, size)
        dtype = np.dtype(datatype)
        inputs = np.stack([_random_values(seed, dtype) for seed in range(size)])
        self._own = inputs[rank].copy()
        if dtype.kind in "iu" or op in ("min", "max"):
            result = UFUNCS[op].reduce(inputs, dtype=dtype)
            self._short_bounds = self._long_bounds = result, result
            return
        exact, divisor = inputs.astype(np.float64), size if op == "avg" else 1
        expected = UFUNCS[op].reduce(exact) / divisor
        # A rounding for each rank in any order, fixed point's steps, and underflow.
        rounding = float(np.spacing(dtype.type(1)))
        tolerance = size * rounding * UFUNCS[op].reduce(np.abs(exact)) / divisor
        tolerance += size**2 * min(rounding, 2.0**-30) + size * float(np.spacing(dtype.type(0)))

        def within(error: Array | float) -> tuple[Array, Array]:
            """The ends are rounded as a result is."""
            low, high = ((expected + each).astype(dtype) for each in (-error, error))
            return low, high

        # No input is larger than 1.
        lanes_error = size * 2.0 ** ((size - 1).bit_length() - 15) / divisor
        self._short_bounds = within(tolerance)
        self._long_bounds = within(lanes_error) if narrow else self._short_bounds

    def count_wrong(self, tensor: Array, call: int) -> int:
        right, kept = 0, self._kept(tensor.size)
        low, high = self._long_bounds if tensor.nbytes > INLINE_BYTES else self._short_bounds
        for piece, place in _pieces(tensor[kept], call, kept.start):
            within = (low[place] <= piece) & (piece <= high[place])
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
