"""`lanes` as a setting of the whole job."""

import numpy as np
import pytest

import wiresum
from support.ranks import Ranks
from support.sums import HALVES, random_inputs

SIZE, LENGTH = 3, 3000
SMALL = 2.0**-20
# What becomes of SMALL beside 1, and of its square, in each arithmetic.
OUTCOMES = {(False, False): "16 bits", (True, False): "32 bits", (True, True): "exact"}


@pytest.fixture(scope="module")
def narrow(fabric):
    with Ranks(fabric, SIZE, lanes=16) as ranks:
        yield ranks


def arithmetic(comm, **arguments):
    values = np.zeros(LENGTH, np.float32)
    values[:3] = 1, SMALL, SMALL**2
    return OUTCOMES[tuple((comm.allreduce(values, **arguments)[1:3] != 0).tolist())]


def every_sum(comm, own, op, **arguments):
    left, weight = own.reshape(-1, 1), np.ones((1, 2), own.dtype)
    results = [
        comm.allreduce(own.copy(), op, **arguments),
        comm.iallreduce(own.copy(), op, **arguments).wait(),
        np.concatenate(comm.allreduce(np.split(own.copy(), 2), op, **arguments)),
        comm.reduce(own.copy(), comm.size - 1, op, **arguments),
        comm.reduce_scatter(own, op=op, **arguments),
        comm.matmul_reduce_scatter(left, weight, op, pieces=2, **arguments),
    ]
    return [result.tobytes() for result in results]


@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize("dtype", [np.dtype(np.float32), *HALVES], ids=str)
def test_the_setting_reaches_every_sum_and_an_argument_wins(three, narrow, dtype, op):
    inputs = random_inputs(SIZE, LENGTH, dtype)

    def on(ranks, **arguments):
        return ranks.each(lambda comm: every_sum(comm, inputs[comm.rank], op, **arguments))[-1]

    rounded, wide = on(three, lanes=16), on(three)
    assert all(a != b for a, b in zip(rounded, wide, strict=True))
    assert on(narrow) == rounded
    assert on(narrow, lanes=32) == wide
    assert on(narrow) == rounded
    assert on(narrow, exact=True) == on(three, exact=True)


@pytest.mark.parametrize(
    ("dtype", "op", "length"),
    [
        *[(dtype, "sum", LENGTH) for dtype in ("int32", "float64", "complex64")],
        *[("float32", op, LENGTH) for op in ("max", "prod")],
        *[("float32", "avg", length) for length in (0, 1, 64, 344)],
        ("float16", "sum", 688),
    ],
)
def test_what_cannot_take_it_keeps_its_bits(three, narrow, dtype, op, length):
    inputs = random_inputs(SIZE, length, dtype)
    assert narrow.allreduce(inputs, op).tobytes() == three.allreduce(inputs, op).tobytes()


def test_a_call_that_asks_for_the_impossible_is_still_refused(narrow):
    for dtype, arguments, cause in [
        ("int32", {"lanes": 16}, "not a sum of int32"),
        ("float32", {"lanes": 16, "exact": True}, "cannot go with exact=True"),
        ("float32", {"lanes": None}, "must be 32, 16 or 8, not None"),
        ("float64", {"residual": np.zeros(LENGTH, np.float32)}, "a residual is for lanes=16"),
    ]:
        narrow.allreduce([np.ones(LENGTH, dtype)] * SIZE)
        with pytest.raises(wiresum.InputError, match=cause):
            narrow.comms[0].allreduce(np.ones(LENGTH, dtype), **arguments)


def test_a_residual_needs_no_argument_beside_it(narrow):
    residuals = np.zeros((SIZE, LENGTH), np.float32)
    narrow.each(lambda comm: arithmetic(comm, residual=residuals[comm.rank]))
    assert (residuals[:, 1] == SMALL).all()


def test_a_parameter_server_takes_it(narrow):
    def run(comm):
        with wiresum.ParameterServer(comm) as server:
            if comm.rank == 0:
                return server.serve(lambda sums: sums)
            return server.push({"x": np.array([1] + [SMALL] * LENGTH, np.float32)})["x"]

    assert narrow.each(run)[1][[1, -1]].tolist() == [0, 2 * SMALL]


@pytest.mark.parametrize(
    ("job", "subgroup", "expected"),
    [
        ({"lanes": 16}, {}, "16 bits"),
        ({"lanes": 16}, {"lanes": 32}, "32 bits"),
        ({"lanes": 16}, {"exact": True}, "exact"),
        ({"exact": True}, {"lanes": 16}, "16 bits"),
        ({"exact": True}, {"lanes": 32}, "exact"),
    ],
)
def test_a_subgroup_inherits_it_or_chooses(fabric, job, subgroup, expected):
    def run(comm):
        with comm.subgroup([1, 0], **subgroup) as group:
            return arithmetic(group)

    with Ranks(fabric, 2, **job) as ranks:
        assert ranks.each(run) == [expected] * 2


def test_survivors_inherit_it(fabric):
    def run(comm):
        if comm.rank == 2:
            return comm.close()
        with comm.shrink() as survivors:
            return survivors.size, arithmetic(survivors)

    with Ranks(fabric, 3, lanes=16) as ranks:
        assert ranks.each(run) == [(2, "16 bits"), (2, "16 bits"), None]


@pytest.mark.parametrize(
    ("variables", "arguments", "expected"),
    [
        ({"LANES": "16"}, {}, "16 bits"),
        ({"LANES": ""}, {}, "32 bits"),
        ({"LANES": "16"}, {"lanes": 32}, "32 bits"),
        ({"LANES": "16"}, {"exact": True}, "exact"),
        ({"EXACT": "1"}, {"lanes": 16}, "16 bits"),
        ({"EXACT": "1", "LANES": "32"}, {}, "exact"),
        ({"EXACT": "1", "LANES": "16"}, {"exact": False}, "16 bits"),
    ],
)
def test_an_argument_wins_over_the_environment(fabric, monkeypatch, variables, arguments, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"WIRESUM_{name}", value)
    with Ranks(fabric, 2, **arguments) as ranks:
        assert ranks.each(arithmetic) == [expected] * 2


@pytest.mark.parametrize(
    ("variables", "arguments", "cause"),
    [
        ({"LANES": "4"}, {}, "WIRESUM_LANES must be 32 or 16, not '4'"),
        ({"LANES": "8"}, {}, "WIRESUM_LANES=8 cannot be a whole job's .* error feedback"),
        ({}, {"lanes": 8}, "^lanes=8 cannot be a whole job's .* lanes8_hook"),
        ({}, {"lanes": "16"}, "^lanes must be 32 or 16, not '16'"),
        ({}, {"lanes": 0}, "^lanes must be 32 or 16, not 0"),
        ({}, {"lanes": 16, "exact": True}, "^lanes=16 .* exact=True"),
        ({"LANES": "16", "EXACT": "1"}, {}, "WIRESUM_LANES=16 .* WIRESUM_EXACT=1"),
        ({"LANES": "16"}, {"size": 129}, "WIRESUM_LANES=16 .* 129 ranks.* up to 128"),
        ({}, {"lanes": 16, "size": 129}, "^lanes=16 .* 129 ranks"),
    ],
)
def test_a_bad_setting_is_refused_before_joining(fabric, monkeypatch, variables, arguments, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"WIRESUM_{name}", value)
    with pytest.raises(wiresum.InputError, match=cause):
        wiresum.init(rank=0, controller=fabric.controller, timeout=5, **{"size": 2} | arguments)


def test_ranks_that_disagree_are_told_where_to_look_and_can_go_on(three):
    def run(comm):
        with comm.subgroup(range(SIZE), lanes=16 if comm.rank == 1 else 32) as group:
            with pytest.raises(wiresum.MismatchError, match=r"rank 1 [^;]*lanes=16.*WIRESUM_LANES"):
                arithmetic(group)
            return arithmetic(group, lanes=16)

    assert three.each(run) == ["16 bits"] * SIZE
