"""What docs/numbers.md promises, written independently of the engine."""

import functools
import math

import ml_dtypes
import numpy as np

BLOCK = 352
UFUNCS = {"sum": np.add, "avg": np.add, "min": np.minimum, "max": np.maximum, "prod": np.multiply}
INTEGERS = [np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
FLOATS = [*HALVES, np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.longdouble)]


def random_inputs(size, length, dtype=np.float32, seed=0):
    generator = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return list(generator.random((size, length)) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return list(generator.integers(limits.min, limits.max, (size, length), dtype, True))
    return list(generator.standard_normal((size, length), np.float32).astype(dtype))


def fold(inputs, op):
    """The reduction in the type's own arithmetic, in rank order."""
    dtype = inputs[0].dtype
    if op == "avg" and dtype in HALVES:
        return fold([values.astype(np.float32) for values in inputs], op).astype(dtype)
    with np.errstate(all="ignore"):
        total = functools.reduce(UFUNCS[op], inputs)
    if op != "avg":
        return total
    if dtype.kind in "iu":
        return (total.astype(object) // len(inputs)).astype(dtype)
    return total / dtype.type(len(inputs))


def assert_within_bound(result, inputs, op="sum", lanes=32, kept=slice(None)):
    """`result` is the part `kept` of the whole."""
    size, length, block = len(inputs), len(inputs[0]), BLOCK * 32 // lanes
    exact, largest = np.zeros(length), np.zeros(length)
    for values in inputs:
        exact += values.astype(np.float64)
        np.maximum(largest, np.abs(values.astype(np.float64)), out=largest)
    block_largest = np.maximum.reduceat(largest, np.arange(0, length, block))
    quantised = size * 2.0 ** (math.ceil(math.log2(size)) - (lanes - 1)) * block_largest
    exact, quantised = exact[kept], np.repeat(quantised, block)[:length][kept]
    if op == "avg":
        exact, quantised = exact / size, quantised / size
    limits = ml_dtypes.finfo(result.dtype)
    rounding = float(limits.eps) / 2 * 1.001 * (np.abs(exact) + quantised)
    bound = quantised + np.maximum(rounding, float(limits.smallest_subnormal))
    assert (np.abs(result.astype(np.float64) - exact) <= bound).all()
