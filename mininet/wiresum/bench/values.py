"""Inputs whose right result every rank can work out alone, in little memory."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from wiresum._tensors import Array

UFUNCS = {"sum": np.add, "avg": np.add, "min": np.minimum, "max": np.maximum, "prod": np.multiply}

# Values repeat after a prime number of elements, so a chunk in the wrong place shows.
_PERIOD = 16381


class Workload(Protocol):
    """`call` numbers a call. Each has other values, so a stale result shows."""

    def fill(self, tensor: Array, call: int) -> None: ...

    def count_wrong(self, tensor: Array, call: int) -> int: ...


class Reduction:
    def __init__(self, rank: int, size: int, datatype: str, op: str) -> None:
        dtype = np.dtype(datatype)
        inputs = np.stack([_random_values(seed, dtype) for seed in range(size)])
        self._own: Array = inputs[rank].copy()
        self._tolerance: Array | None = None
        if dtype.kind in "iu":
            self._expected: Array = UFUNCS[op].reduce(inputs, dtype=dtype)
            return
        exact = inputs.astype(np.float64)
        self._expected = UFUNCS[op].reduce(exact) / (size if op == "avg" else 1)
        if op not in ("min", "max"):
            # A rounding for each rank, in any order; then fixed point's step, or an underflow.
            rounding = float(np.spacing(dtype.type(1)))
            magnitude = UFUNCS[op].reduce(np.abs(exact)) / (size if op == "avg" else 1)
            self._tolerance = size * rounding * magnitude + size**2 * min(rounding, 2.0**-30)
            self._tolerance += size * float(np.spacing(dtype.type(0)))

    def fill(self, tensor: Array, call: int) -> None:
        for piece, place in _pieces(tensor, call):
            piece[:] = self._own[place]

    def count_wrong(self, tensor: Array, call: int) -> int:
        right = 0
        for piece, place in _pieces(tensor, call):
            if self._tolerance is None:
                right += int(np.count_nonzero(piece == self._expected[place]))
            else:
                error = np.abs(piece.astype(np.float64) - self._expected[place])
                right += int(np.count_nonzero(error <= self._tolerance[place]))
        return tensor.size - right


def _random_values(seed: int, dtype: np.dtype[np.generic]) -> Array:
    generator = np.random.default_rng(seed)
    if dtype.kind in "iu":
        # Small, because Open MPI's vector instructions saturate where others wrap.
        return generator.integers(0 if dtype.kind == "u" else -3, 4, _PERIOD).astype(dtype)
    return generator.uniform(-1, 1, _PERIOD).astype(dtype)


def _pieces(tensor: Array, call: int) -> Iterator[tuple[Array, slice]]:
    """Cuts the tensor where the values repeat, and gives each piece's place in the period."""
    start, place = 0, call * 97 % _PERIOD
    while start < tensor.size:
        piece = tensor[start : start + _PERIOD - place]
        yield piece, slice(place, place + piece.size)
        start, place = start + piece.size, 0
