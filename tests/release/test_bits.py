"""The bits of each kind of result, through a real fabric.

Finite float sums and averages of 257 to 1,376 bytes without `exact=True` are left out: a tensor
of that size is summed at full precision, which corrects the release's result.
"""

import hashlib

import ml_dtypes
import numpy as np
import pytest

from release import pins
from support.ranks import Ranks

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
IN_16_BIT_LANES = ["float16", "bfloat16", "float32"]
FLOATS = [*IN_16_BIT_LANES, "float64", "longdouble"]
COMPLEX = ["complex64", "complex128"]
OPERATORS = ["sum", "avg", "min", "max", "prod"]
ADDITIONS = OPERATORS[:2]
MODES = {"default": {}, "exact": {"exact": True}, "lanes16": {"lanes": 16}}
ALWAYS_EXACT_BYTES = 256
PACKET_BYTES = 1376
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


def digest(ranks, call):
    """Of the tensors that `call` returns on all the ranks."""
    results = ranks.each(call)
    tensors = [part for each in results for part in (each if isinstance(each, list) else [each])]
    return hashlib.sha256(b"".join(map(portable_bytes, tensors))).hexdigest()[:10]


def modes(name, op):
    return [m for m in MODES if m != "lanes16" or (name in IN_16_BIT_LANES and op in ADDITIONS)]


def operators(name):
    if name in COMPLEX:
        return ADDITIONS
    return [op for op in OPERATORS if (name, op) != ("bool", "avg")]


def assert_same_bits(subject, ranks, name, call, ops=ADDITIONS, skipped=lambda op, mode: False):
    """Makes `call(comm, op=..., ...)` with each operator, in each mode that the type allows."""
    offered = []
    for op in ops:
        for mode in modes(name, op):
            if not skipped(op, mode):
                options = {"op": op, **MODES[mode]}
                bits = digest(ranks, lambda comm, options=options: call(comm, **options))
                offered.append(f"{op}/{mode}={bits}")
    pins.assert_kept("bits.txt", f"{name} {subject}", offered)


def allreduce_of(name, count):
    return lambda comm, **options: comm.allreduce(tensor(name, count, comm.rank), **options)


@pytest.fixture(scope="module")
def four(fabric):
    with Ranks(fabric, 4) as ranks:
        yield ranks


@pytest.mark.parametrize("name", ["bool", *INTEGERS, *FLOATS, *COMPLEX])
def test_each_type_with_each_operator_and_lane_width(four, name):
    def is_corrected(op, mode):
        return name in FLOATS + COMPLEX and op in ADDITIONS and mode != "exact"

    width, ops = tensor(name, 1, 0).itemsize, operators(name)
    tiny, packet = ALWAYS_EXACT_BYTES // width, PACKET_BYTES // width
    assert_same_bits("of 256 bytes", four, name, allreduce_of(name, tiny), ops)
    assert_same_bits("of a packet", four, name, allreduce_of(name, packet), ops, is_corrected)
    assert_same_bits("of several blocks", four, name, allreduce_of(name, LONG), ops)


@pytest.mark.parametrize("name", [*IN_16_BIT_LANES, "complex64"])
def test_the_shortest_tensor_that_needs_two_packets(four, name):
    count = PACKET_BYTES // tensor(name, 1, 0).itemsize + 1
    assert_same_bits("just over a packet", four, name, allreduce_of(name, count))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 17])
def test_other_job_sizes(fabric, size):
    with Ranks(fabric, size) as ranks:
        for name in [*IN_16_BIT_LANES, "int32", "float64"]:
            assert_same_bits(f"on {size} ranks", ranks, name, allreduce_of(name, LONG))


@pytest.mark.parametrize("count", [20, 300, LONG])
@pytest.mark.parametrize("name", [*IN_16_BIT_LANES, "float64"])
def test_a_block_that_is_not_finite(four, name, count):
    def call(comm, **options):
        return comm.allreduce(with_non_finite(tensor(name, count, comm.rank), comm.rank), **options)

    assert_same_bits(f"not finite, {count} long", four, name, call)


@pytest.mark.parametrize("name", IN_16_BIT_LANES)
def test_error_feedback_over_steps_of_which_one_overflows(four, name):
    def steps(comm, op):
        residual, seen = np.zeros(LONG, np.float32), []
        for step in range(4):
            values = tensor(name, LONG, comm.rank, f"step {step}")
            values = with_non_finite(values, comm.rank) if step == 2 else values
            seen += [comm.allreduce(values, op, lanes=16, residual=residual), residual.copy()]
        return seen

    offered = [f"{op}={digest(four, lambda comm, op=op: steps(comm, op))}" for op in ADDITIONS]
    pins.assert_kept("bits.txt", f"{name} with a residual", offered)


def as_list(values):
    """A part for each of four ranks, none of which ends with a block."""
    return np.split(values, [100, 700, 710])


CALLS = {
    "reduce": lambda comm, x, **options: comm.reduce(x, root=2, **options),
    "reduce_scatter": lambda comm, x, **options: comm.reduce_scatter(x, **options),
    "allreduce of a list": lambda comm, x, **options: comm.allreduce(as_list(x), **options),
    "reduce of a list": lambda comm, x, **options: comm.reduce(as_list(x), root=1, **options),
    "reduce_scatter of a list": lambda comm, x, **options: comm.reduce_scatter(
        as_list(x), **options
    ),
}


@pytest.mark.parametrize("form", CALLS)
@pytest.mark.parametrize("name", [*IN_16_BIT_LANES, "int32", "float64"])
def test_the_other_reductions_and_lists(four, name, form):
    def call(comm, **options):
        return CALLS[form](comm, tensor(name, LONG, comm.rank), **options)

    assert_same_bits(f"in {form}", four, name, call, ["sum", "avg", "max"])
