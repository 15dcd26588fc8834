"""The bits of each kind of result, through a real fabric.

Two kinds are left out, because version 0.1.0 lost small values in them: finite float sums and
averages of 257 to 1,376 bytes without `exact=True`, and PyTorch's coalesced calls.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from release import pins
from release.tensors import COMPLEX, INTEGERS, LONG, digest_of, tensor, with_non_finite
from support.ranks import Ranks

IN_16_BIT_LANES = ["float16", "bfloat16", "float32"]
FLOATS = [*IN_16_BIT_LANES, "float64", "longdouble"]
OPERATORS = ["sum", "avg", "min", "max", "prod"]
ADDITIONS = OPERATORS[:2]
MODES = {"default": {}, "exact": {"exact": True}, "lanes16": {"lanes": 16}}
ALWAYS_EXACT_BYTES = 256
PACKET_BYTES = 1376


def digest(ranks, call):
    """Of the tensors that `call` returns on all the ranks."""
    results = ranks.each(call)
    tensors = [part for each in results for part in (each if isinstance(each, list) else [each])]
    return digest_of(tensors)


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


def test_pytorchs_reductions_and_the_hook(fabric, clean_environment, tmp_path):
    clean_environment.setenv("WIRESUM_CONTROLLER", fabric.controller)
    program = [sys.executable, "-m", "release.torch_job", tmp_path]
    subprocess.run(program, cwd=Path(__file__).parents[1], check=True, timeout=170)
    pins.assert_all_kept("torch-bits.txt", json.loads((tmp_path / "digests.json").read_text()))
