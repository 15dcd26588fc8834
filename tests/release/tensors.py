"""Inputs, and digests of results, that are the same on every processor and with every NumPy."""

import hashlib

import ml_dtypes
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMPLEX = ["complex64", "complex128"]
LONG = 1500  # Elements: several blocks of either lane width, and part of another.


def noise(seed, count, dtype):
    """Unlike NumPy's random streams, a hash is the same in every version."""
    dtype = np.dtype(dtype)
    data = hashlib.shake_128(seed.encode()).digest(count * dtype.itemsize)
    return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)


def tensor(name, count, rank, seed=""):
    dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    own = f"{seed} rank {rank}"
    if name == "bool":
        return noise(own, count, "u1") < 128
    if name in INTEGERS:
        return noise(own, count, dtype)
    if name in COMPLEX:
        return tensor(np.finfo(dtype).dtype.type.__name__, 2 * count, rank, seed).view(dtype)
    if name == "longdouble":
        # Its precision depends on the processor. Four of these add and multiply exactly in 64 bits.
        return np.ldexp(
            noise(own, count, "i2").astype(dtype), noise(f"{own} scale", count, "u1") % 45
        )
    # Neighbours are far apart in size, so that fixed point rounds even the 16-bit types.
    exponents = noise(f"{seed} scale", count, "u1").astype(int) % 28 - np.arange(count) // 400
    values = np.ldexp((noise(own, count, "i8") >> 11).astype(np.float64), exponents - 76)
    return values if name == "float64" else values.astype(np.float32).astype(dtype)


def with_non_finite(values, rank):
    """Only the first block gets any."""
    for index, of_ranks in enumerate([{0: np.inf}, {1: np.nan}, {0: np.inf, 2: -np.inf}]):
        values[5 + index] = of_ranks.get(rank, values[5 + index])
    return values


def portable_bytes(values):
    """Without what depends on the processor: byte order, a NaN's bits, and long double's layout."""
    if values.dtype.kind == "c":
        values = values.view(values.real.dtype)
    if values.dtype == np.longdouble:
        high = values.astype(np.float64)
        values = np.stack([high, (values - high).astype(np.float64)])
    bits = values.view(f"u{values.itemsize}").copy()
    bits[values != values] = np.iinfo(bits.dtype).max
    return bits.astype(bits.dtype.newbyteorder("<")).tobytes()


def digest_of(tensors):
    return hashlib.sha256(b"".join(map(portable_bytes, tensors))).hexdigest()[:10]
