"""What a reduction must give, worked out with NumPy from the rules in docs/numbers.md."""

from functools import reduce

import ml_dtypes
import numpy as np

from wiresum.common.elements import Array
from wiresum.sansio import INLINE_BYTES

BLOCK_VALUES = 352
_ALWAYS_EXACT_BYTES = 256
_COMBINE: dict[str, np.ufunc] = {
    "sum": np.add,
    "avg": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "prod": np.multiply,
}


def expected(inputs: Array, op: str, exact: bool, narrow: bool) -> Array:
    """The reduction of `inputs`, which has a row for each rank."""
    fits_lane = inputs.dtype.kind not in "iu" and inputs.itemsize <= 4
    is_exact = exact or len(inputs) == 1 or inputs[0].nbytes <= _ALWAYS_EXACT_BYTES
    with np.errstate(all="ignore"):
        if fits_lane and op in ("sum", "avg") and not is_exact:
            fits_packet = inputs[0].nbytes <= INLINE_BYTES
            return _as_doubles(inputs, op) if fits_packet else _fixed_point(inputs, op, narrow)
        return _in_rank_order(inputs, op)


def residuals(inputs: Array) -> Array:
    """What 16-bit lanes round away from each row of float32, and zero in a non-finite block."""
    ranks, count = inputs.shape
    with np.errstate(all="ignore"):
        units, unit, is_finite = _quantise(inputs, narrow=True)
        lost = inputs - (units * unit).reshape(ranks, -1)[:, :count]
        return np.where(is_finite.repeat(units.shape[-1])[:count], lost, 0).astype(np.float32)


def agrees(result: Array, wanted: Array) -> bool:
    """Compares bit for bit, except that IEEE 754 leaves a NaN's bits open."""
    bits = f"u{result.itemsize}"
    both_nan = (result != result) & (wanted != wanted)
    return bool(((result.view(bits) == wanted.view(bits)) | both_nan).all())


def _in_rank_order(inputs: Array, op: str) -> Array:
    is_integer = inputs.dtype.kind in "iu"
    widens = op == "avg" and not is_integer and inputs.itemsize == 2
    total: Array = reduce(_COMBINE[op], inputs.astype(np.float32) if widens else inputs)
    if op == "avg":
        total = total // len(inputs) if is_integer else total / len(inputs)
    return total.astype(inputs.dtype)


def _as_halves(inputs: Array, op: str) -> Array:
    half = np.float16 if inputs.dtype == np.float16 else ml_dtypes.bfloat16
    return _in_rank_order(inputs.astype(half).astype(np.float32), op).astype(half)


def _as_doubles(inputs: Array, op: str) -> Array:
    sums = _in_rank_order(inputs.astype(np.float64), "sum") + 0.0
    result = (sums / (len(inputs) if op == "avg" else 1)).astype(np.float32).astype(inputs.dtype)
    for first in range(0, len(sums), BLOCK_VALUES):
        values = slice(first, first + BLOCK_VALUES)
        if not np.isfinite(sums[values]).all():
            result[values] = _in_rank_order(inputs[:, values], op)
    return result


def _quantise(inputs: Array, narrow: bool) -> tuple[Array, Array, Array]:
    """The integers by rank and block, each block's unit, and whether each block is finite."""
    length, lane_bits = (2 * BLOCK_VALUES, 16) if narrow else (BLOCK_VALUES, 32)
    ranks, count = inputs.shape
    padded = np.zeros((ranks, count + -count % length))
    padded[:, :count] = inputs
    blocks = padded.reshape(ranks, -1, length)
    largest = np.maximum(blocks.max(axis=0), -blocks.min(axis=0)).max(axis=1, keepdims=True)
    exponent = np.frexp(np.maximum(largest, 2.0**-127))[1]
    magnitude_bits = lane_bits - 1 - (ranks - 1).bit_length()
    unit = np.ldexp(1.0, exponent - magnitude_bits)
    blocks *= 1 / unit
    limit = 2.0**magnitude_bits - 1
    np.clip(np.rint(blocks, out=blocks), -limit if narrow else -np.inf, limit, out=blocks)
    return blocks, unit, np.isfinite(largest)


def _fixed_point(inputs: Array, op: str, narrow: bool) -> Array:
    blocks, unit, is_finite = _quantise(inputs, narrow)
    (ranks, count), length = inputs.shape, blocks.shape[-1]
    # Integers have no negative zero, and adding zero removes it.
    sums = (blocks.sum(axis=0) + 0.0) * (unit / ranks if op == "avg" else unit)
    result: Array = sums.reshape(-1)[:count].astype(np.float32).astype(inputs.dtype)
    for block in np.flatnonzero(~is_finite):
        values = slice(block * length, (block + 1) * length)
        result[values] = (_as_halves if narrow else _in_rank_order)(inputs[:, values], op)
    return result
