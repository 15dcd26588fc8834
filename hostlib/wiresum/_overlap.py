"""Finds out whether two sets of arrays may share memory."""

from collections.abc import Sequence

import numpy as np

from wiresum._tensors import Array

# With this much effort NumPy tells the columns of one matrix apart. Without it, it says "maybe".
_EFFORT = 1000
_PAIRS_WORTH_SIEVING = 4096


def overlap(some: Sequence[Array], others: Sequence[Array]) -> bool:
    if len(some) * len(others) < _PAIRS_WORTH_SIEVING:
        return any(_share(one, other) for one in some for other in others)
    lows, highs = np.array([_bounds(other) for other in others], np.uint64).T
    return any(
        _share(one, others[index])
        for one, (low, high) in zip(some, map(_bounds, some), strict=True)
        for index in np.flatnonzero((lows < high) & (low < highs)).tolist()
    )


def _share(one: Array, other: Array) -> bool:
    return np.may_share_memory(one, other, _EFFORT)  # type: ignore[arg-type]


def _bounds(array: Array) -> tuple[int, int]:
    start = array.ctypes.data
    reaches = [step * (count - 1) for step, count in zip(array.strides, array.shape, strict=True)]
    low = start + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + array.itemsize
