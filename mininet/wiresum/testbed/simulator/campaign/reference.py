"""What a reduction must give, worked out with NumPy from the rules in docs/numbers.md."""

from functools import reduce

import ml_dtypes
import numpy as np

from wiresum.common.elements import Array
from wiresum.sansio import INLINE_BYTES

BLOCK_VALUES = 352
_ALWAYS_EXACT_BYTES = 256
_GROUP_VALUES = 128
_FLIPS = 0x03707344_13198A2E_85A308D3_243F6A88
_SIGNS = np.array([-1 if _FLIPS >> i & 1 else 1 for i in range(_GROUP_VALUES)], np.float32)
_COMBINE: dict[str, np.ufunc] = {
    "sum": np.add,
    "avg": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "prod": np.multiply,
}


def expected(inputs: Array, op: str, exact: bool, lanes: int) -> Array:
    """The reduction of `inputs`, which has a row for each rank."""
    fits_lane = inputs.dtype.kind not in "iu" and inputs.itemsize <= 4
    is_exact = exact or len(inputs) == 1 or inputs[0].nbytes <= _ALWAYS_EXACT_BYTES
    with np.errstate(all="ignore"):
        if fits_lane and op in ("sum", "avg") and not is_exact:
            fits_packet = inputs[0].nbytes <= INLINE_BYTES
            return _as_doubles(inputs, op) if fits_packet else _fixed_point(inputs, op, lanes)
        return _in_rank_order(inputs, op)


def residuals(inputs: Array, lanes: int) -> Array:
    """What narrow lanes round away from each row of float32, and zero in a non-finite block."""
    ranks, count = inputs.shape
    with np.errstate(all="ignore"):
        units, unit, is_finite = _quantise(inputs, lanes)
        lost = inputs - (units * unit).reshape(ranks, -1)[:, :count]
        is_kept = is_finite & (unit > 0)
        return np.where(is_kept.repeat(units.shape[-1])[:count], lost, 0).astype(np.float32)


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


def _hadamard(values: Array) -> Array:
    """Of each group, in the values' own arithmetic, with the nearest pairs first."""
    columns = values.reshape(-1, _GROUP_VALUES).T.copy()  # NumPy is quick only along long rows.
    for distance in (1, 2, 4, 8, 16, 32, 64):
        first, second = columns.reshape(-1, 2, distance * columns.shape[1]).swapaxes(0, 1)
        first[:], second[:] = first + second, first - second
    return columns.T.reshape(values.shape)


def _quantise(inputs: Array, lanes: int) -> tuple[Array, Array, Array]:
    """The integers by rank and block, each block's unit, and whether each block is finite."""
    length = BLOCK_VALUES * 32 // lanes
    ranks, count = inputs.shape
    padded = np.zeros((ranks, count + -count % length))
    padded[:, :count] = inputs
    blocks = padded.reshape(ranks, -1, length)
    if lanes == 8:
        signs = np.resize(_SIGNS, length)
        blocks[:] = _hadamard(blocks.astype(np.float32) * (signs / _GROUP_VALUES))
    largest = np.maximum(blocks.max(axis=0), -blocks.min(axis=0)).max(axis=1, keepdims=True)
    exponent = np.frexp(np.maximum(largest, 2.0**-127))[1]
    magnitude_bits = lanes - 1 - (ranks - 1).bit_length()
    unit = np.ldexp(1.0, exponent - magnitude_bits)
    blocks *= 1 / unit
    limit = 2.0**magnitude_bits - 1
    np.clip(np.rint(blocks, out=blocks), -limit if lanes < 32 else -np.inf, limit, out=blocks)
    if lanes == 8:
        is_normal = largest >= 2.0**-126
        blocks, unit = _hadamard(blocks) * signs * is_normal + 0.0, unit * is_normal
    return blocks, unit, np.isfinite(largest)


def _fixed_point(inputs: Array, op: str, lanes: int) -> Array:
    blocks, unit, is_finite = _quantise(inputs, lanes)
    (ranks, count), length = inputs.shape, blocks.shape[-1]
    # Integers have no negative zero, and adding zero removes it.
    sums = (blocks.sum(axis=0) + 0.0) * (unit / ranks if op == "avg" else unit)
    result: Array = sums.reshape(-1)[:count].astype(np.float32).astype(inputs.dtype)
    for block in np.flatnonzero(~is_finite):
        values = slice(block * length, (block + 1) * length)
        as_floats = _in_rank_order if lanes == 32 else _as_halves
        result[values] = np.nan if lanes == 8 else as_floats(inputs[:, values], op)
    return result
