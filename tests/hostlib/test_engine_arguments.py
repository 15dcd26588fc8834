"""Python decides how a sum travels, and the engine refuses a decision that it cannot carry out."""

import socket

import numpy as np
import pytest

from wiresum._engine import LANE_TYPES, Engine
from wiresum.common.elements import BY_NAME, OPERATORS, TYPES
from wiresum.common.failures import Cause


@pytest.fixture
def engine():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        own.connect(own.getsockname())
        shape = {"rank": 0, "size": 2, "job": 1, "epoch": 1, "window": 16, "blocks": 1}
        engine = Engine(own.fileno(), **shape, timeout=60, congestion=(0, 0, 0))
        yield engine
        engine.suspect([1])  # There is no such rank, so closing need not wait for it.
        engine.abort()
        engine.close()


def test_the_types_that_travel_in_lanes():
    names = {each.name for each in TYPES if LANE_TYPES >> each.code & 1}
    assert names == {"int32", "uint32", "float16", "bfloat16", "float32"}


@pytest.mark.parametrize(
    ("type_name", "op", "length", "choices"),
    [
        ("int8", "sum", 4096, {"lane_bits": 32}),
        ("float32", "max", 4096, {"lane_bits": 32}),
        ("int32", "sum", 4096, {"lane_bits": 16}),
        ("float32", "sum", 4096, {"lane_bits": 24}),
        ("float32", "sum", 4096, {"lane_bits": 16, "offer": 1, "plan_sums": True}),
        ("float64", "sum", 4096, {"offer": 1, "plan_sums": True}),
        ("float32", "sum", 1024, {"lane_bits": 32, "offer": 1, "plan_sums": True}),
    ],
)
def test_an_impossible_reduction_is_refused_and_sends_nothing(
    engine, type_name, op, length, choices
):
    data = np.zeros(length, np.uint8)
    codes = BY_NAME[type_name].engine_code, OPERATORS.index(op)
    with pytest.raises(ValueError, match="out of range"):
        engine.reduce(bytes(16), data, data, *codes, **choices)
    assert engine.statistics()["packets_sent"] == 0
    assert engine.failure()[0] == Cause.HEALTHY


@pytest.mark.parametrize("cause", [Cause.HEALTHY, len(Cause)])
def test_an_abort_needs_a_real_cause(engine, cause):
    with pytest.raises(ValueError, match="no such cause"):
        engine.abort(cause)
    assert engine.failure()[0] == Cause.HEALTHY
