"""Calls that cannot go ahead: every rank is told why, nothing is written, and the job goes on."""

import numpy as np
import pytest

import wiresum
from wiresum._calls.signature import Signature, mismatch_error

LONG = 50_000


def ones(length, dtype=np.float32):
    return np.ones(length, dtype)


def odd(comm, usual, other):
    return other if comm.rank == 1 else usual


DISAGREEMENTS = {
    "rank 1 called broadcast.*root=1": lambda c, x: c.broadcast(x, odd(c, 0, 1)),
    "rank 1 called broadcast.7 x": lambda c, x: c.broadcast(odd(c, x, x[:7])),
    "rank 1 called broadcast.*int32": lambda c, x: c.broadcast(odd(c, x, x.view("i4"))),
    "another type": lambda c, x: c.broadcast(x.view(odd(c, "U1", "S4"))),
    "rank 1 called reduce.*root=2": lambda c, x: c.reduce(x, odd(c, 0, 2)),
    "rank 1 called allgather": lambda c, x: odd(c, c.alltoall, c.allgather)(ones(x.size), None),
    "rank 1 called allgather.5 x": lambda c, x: c.allgather(ones(odd(c, LONG, 5))),
    "rank 1 called split": lambda c, x: c.split(0) if c.rank == 1 else c.allgather(ones(3, int)),
    "rank 1 called gather.*root=1": lambda c, x: c.gather(ones(LONG), x, odd(c, 0, 1)),
    "lanes=16": lambda c, x: c.allreduce(x, lanes=odd(c, 32, 16)),
    "lanes=16.; rank 1 called .*lanes=8": lambda c, x: c.allreduce(x, lanes=odd(c, 16, 8)),
    "sum.; rank 1 called .*lanes=8": lambda c, x: c.allreduce(x, lanes=odd(c, 32, 8)),
    "allreduce.*layout": lambda c, x: c.allreduce(np.split(x, [odd(c, 5, 6)])),
    "allgather.*layout": lambda c, x: c.allgather(
        ones([1, odd(c, 2, 3), 3][c.rank]), np.split(x[:6], [1, odd(c, 3, 4)])
    ),
    "reduce_scatter.*layout": lambda c, x: c.reduce_scatter(np.split(x, [1, odd(c, 3, 4)])),
    "sent by rank 1 are not those expected by rank 0": lambda c, x: c.gather(
        ones(odd(c, LONG, 4)), x
    ),
    "sent by rank 0 are not those expected by rank 1": lambda c, x: c.scatter(
        ones(3 * LONG), x[: odd(c, LONG, 4)]
    ),
    "sent by rank 1 are not those expected by rank 1, rank 2": lambda c, x: c.alltoall(
        ones(3 * LONG), x, splits=odd(c, None, [LONG, LONG + 1, LONG - 1])
    ),
}


@pytest.mark.parametrize("cause", DISAGREEMENTS)
def test_every_rank_learns_of_a_disagreement(three, cause):
    def run(comm):
        tensor = np.full(3 * LONG, comm.rank + 2, np.float32)
        with pytest.raises(wiresum.MismatchError, match=cause):
            DISAGREEMENTS[cause](comm, tensor)
        assert (tensor == comm.rank + 2).all()
        return comm.alltoall(tensor)[::LONG].tolist()

    assert three.each(run) == [[2, 3, 4]] * 3


def test_roots_that_differ_only_above_one_byte_disagree():
    calls = [Signature("reduce", 11, 4, True, 5, root=root).pack() for root in (255, 2047)]
    assert str(mismatch_error(1, b"".join(calls))).endswith(
        "rank 0 called reduce(5 x float32, root=255, op=prod, exact=True); "
        "rank 1 called reduce(5 x float32, root=2047, op=prod, exact=True)"
    )


def test_a_message_of_the_wrong_length_is_dropped_and_the_next_arrives(three):
    sender, receiver, _ = three.comms
    sender.send(ones(3), 1)
    sender.send(ones(2), 1)
    room = np.zeros(2, np.float32)
    with pytest.raises(wiresum.MismatchError, match="rank 0 sent 12 bytes where 8 were"):
        receiver.recv(room, 0)
    assert not room.any()
    assert receiver.recv(room, 0).all()


BAD_INPUT = {
    "root must be a rank from 0 to 2, not 3": lambda c: c.broadcast(ones(1), 3),
    "root must be a whole number, not 'sum'": lambda c: c.reduce(ones(1), "sum"),
    "cannot share evenly": lambda c: c.reduce_scatter(ones(4)),
    "out has 2 elements, but rank 0's part has 1": lambda c: c.reduce_scatter(ones(3), ones(2)),
    "each of 3 ranks, not 2": lambda c: c.allgather(ones(1), [ones(1), ones(1)]),
    "out holds float64": lambda c: c.allgather(ones(1), ones(3, float)),
    "part of out has 2": lambda c: c.allgather(ones(1), ones(6)),
    "3 rows, but its splits add up to 4": lambda c: c.alltoall(ones(3), splits=[1, 1, 2]),
    "negative": lambda c: c.alltoall(ones(3), splits=[3, 1, -1]),
    "must pass out": lambda c: c.scatter(None, root=1),
    "not plain bytes": lambda c: c.broadcast(np.array([None])),
    "one call for each type": lambda c: c.allreduce([ones(1), ones(1, int)]),
    "empty": lambda c: c.allreduce([]),
    "rank 0 itself": lambda c: c.send(ones(1), 0),
    "tag must be from 0": lambda c: c.recv(ones(1), 1, -1),
    "32, 16 or 8, not 4": lambda c: c.allreduce(ones(1), lanes=4),
    "lanes=8 is for a sum or avg": lambda c: c.allreduce(ones(1, float), lanes=8),
    "lanes=8 rounds": lambda c: c.allreduce(ones(1), exact=True, lanes=8),
    "lanes=8 cannot be a whole job's": lambda c: c.subgroup([0, 1, 2], lanes=8),
    "not a max of float32": lambda c: c.allreduce(ones(1), "max", lanes=16),
    "not a sum of int32": lambda c: c.allreduce(ones(1, np.int32), lanes=16),
    "exact=True": lambda c: c.allreduce(ones(1), exact=True, lanes=16),
    "residual is for lanes=16": lambda c: c.allreduce(ones(1), residual=ones(1)),
    "must be 1 x float32, not 2": lambda c: c.allreduce(ones(1), lanes=16, residual=ones(2)),
    "shares memory": lambda c: c.allreduce(x := ones(1), lanes=16, residual=x),
    "has a rank twice": lambda c: c.subgroup([0, 1, 1]),
    "rank 0 is not in the subgroup": lambda c: c.subgroup([1, 2]),
    "color must be a whole number": lambda c: c.split("red"),
}


@pytest.mark.parametrize("cause", BAD_INPUT)
def test_bad_input_is_named_and_sends_nothing(three, cause):
    with pytest.raises(wiresum.InputError, match=cause):
        BAD_INPUT[cause](three.comms[0])
    assert three.errors(lambda comm: comm.barrier()) == [None] * 3
