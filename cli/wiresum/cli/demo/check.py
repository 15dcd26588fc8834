"""Holds a sum to the documented error bound, without the library's own arithmetic."""

from collections.abc import Sequence

import numpy as np

from wiresum.cli.demo.model import Floats

_BLOCK = 352


def share_of_bound(result: Floats, parts: Sequence[Floats]) -> float:
    """The worst element's distance from the float64 sum of `parts`, where 1 is the bound."""
    terms = np.array(parts, np.float64)
    ranks, length = terms.shape
    expected = terms.sum(axis=0)
    block_peaks = np.maximum.reduceat(np.abs(terms).max(axis=0), np.arange(0, length, _BLOCK))
    peaks = np.repeat(block_peaks, _BLOCK)[:length]
    headroom = 2 ** (ranks - 1).bit_length()
    bound = ranks * headroom * 2.0**-31 * peaks + 2.0**-24 * np.abs(expected)
    error = np.nan_to_num(np.abs(result - expected), nan=np.inf)
    with np.errstate(divide="ignore", over="ignore"):
        return float(np.divide(error, bound, out=np.zeros(length), where=error > 0).max())
