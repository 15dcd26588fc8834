"""A reduce_scatter sends each sum to its keeper alone, and an allgather runs beside it."""

import ml_dtypes
import numpy as np
import pytest

from support.sums import random_inputs
from support.traffic import cabled, routed, run
from wiresum import MismatchError
from wiresum.testbed.simulator.campaign import reference

VALUES = 240_000
HOSTS = [1, 2, 3, 4]
RATE = 10**8


def scatter(inputs, ends=None, **arguments):
    def call(comm):
        own = inputs[comm.rank]
        return comm.reduce_scatter(own if ends is None else np.split(own, ends), **arguments)

    return call


def assert_parts_agree(done, inputs, op="sum", lanes=32):
    wanted = reference.expected(inputs, op, False, lanes)
    assert reference.agrees(np.concatenate(done.results), wanted)


@pytest.mark.parametrize(
    ("network", "hosts", "settings"),
    [
        (lambda: cabled("star:2"), [1, 2], {}),
        (lambda: cabled("star:4", slots=2), HOSTS, {"algorithm": "switch"}),
        (lambda: cabled("star:4"), HOSTS, {"algorithm": "ring", "loss": 0.02}),
        (lambda: cabled("star:4", mtu=9000), HOSTS, {"window": 2}),
        (lambda: cabled("leafspine:2,3,2"), range(1, 7), {"loss": 0.03}),
        (lambda: cabled("star:4"), [1, 2, 1, 3, 1], {"loss": 0.03}),
        (lambda: routed([0, 0, 1, 1]), [1, 2, 3, 4, 4], {"loss": 0.01}),
    ],
    ids=["two", "few slots", "ring", "jumbo", "loss", "shared", "routed"],
)
def test_every_route_gives_the_bits_of_an_allreduce(network, hosts, settings):
    inputs = np.array(random_inputs(len(hosts), VALUES))
    inputs[1, 100_000] = np.inf
    assert_parts_agree(run(network(), hosts, scatter(inputs), **settings), inputs)


@pytest.mark.parametrize("ends", [[0, 0, 7], [100, 100, 200_001], [60_001, 120_002, VALUES]])
def test_parts_may_be_uneven_or_empty(ends):
    inputs = np.array(random_inputs(4, VALUES))
    assert_parts_agree(run(cabled("star:4"), HOSTS, scatter(inputs, ends)), inputs)


@pytest.mark.parametrize("shift", [-30_000, -1000, 0, 1000, 30_000])
def test_the_output_may_overlap_the_input_anywhere(shift):
    inputs = np.arange(4 * VALUES, dtype=np.int32).reshape(4, VALUES)
    inputs[:, 20_000:50_000] = 0
    margin, length = 30_000, VALUES // 4

    def call(comm):
        memory = np.pad(inputs[comm.rank], margin)
        out = memory[margin + comm.rank * length + shift :][:length]
        return comm.reduce_scatter(memory[margin:-margin], out)

    assert_parts_agree(run(cabled("star:4"), HOSTS, call), inputs)


@pytest.mark.parametrize(
    ("dtype", "op", "lanes", "sent", "received"),
    [
        (np.float32, "avg", 32, 0.75, 0.25),
        (np.int32, "sum", 32, 0.75, 0.25),
        (ml_dtypes.bfloat16, "sum", 16, 0.75, 0.25),
        (ml_dtypes.bfloat16, "sum", 32, 0.75, 0.75),
        (np.float64, "max", 32, 0.75, 0.75),
    ],
)
def test_a_rank_sends_the_parts_of_others_and_gets_only_its_own(dtype, op, lanes, sent, received):
    inputs = (100 * np.array(random_inputs(4, VALUES))).astype(dtype)
    done = run(cabled("star:4"), HOSTS, scatter(inputs, op=op, lanes=lanes))
    assert_parts_agree(done, inputs, op, lanes)
    headers = 0.1
    assert sent < done.most("bytes_sent") / inputs[0].nbytes < sent + headers
    assert received < done.most("bytes_received") / inputs[0].nbytes < received + headers


def test_sums_that_lack_only_their_keeper_count_as_the_switches():
    done = run(cabled("leafspine:2,2,2"), HOSTS, scatter(np.ones((4, VALUES), np.float32)))
    assert done.most("chunks_on_host") == 0


def test_one_rank_that_cannot_scatter_makes_it_an_allreduce():
    """So it is with a rank of an earlier release, or under its controller."""
    inputs = np.array(random_inputs(4, VALUES))

    def call(comm):
        comm._poster._scatters = comm.rank != 2
        return scatter(inputs)(comm)

    done = run(cabled("star:4"), HOSTS, call)
    assert_parts_agree(done, inputs)
    assert min(stats.bytes_received for stats in done.stats) > inputs[0].nbytes


@pytest.mark.parametrize("step", [1, -1], ids=["sum first", "allgather first"])
def test_an_allgather_and_a_reduce_scatter_together_beat_any_ring(step):
    whole = np.arange(1 << 20, dtype=np.float32)

    def call(comm):
        shard = np.split(whole, 4)[comm.rank]
        starts = [lambda: comm.ireduce_scatter(whole), lambda: comm.iallgather(shard)]
        return [work.wait() for work in [start() for start in starts[::step]]][::step]

    done = run(cabled("star:4", rate=RATE), HOSTS, call)
    sums, copies = zip(*done.results, strict=True)
    assert np.array_equal(np.concatenate(sums), 4 * whole)
    assert all(np.array_equal(copy.ravel(), whole) for copy in copies)
    rings_seconds = 2 * 0.75 * whole.nbytes * 8 / RATE * 1514 / 1448
    assert done.seconds < rings_seconds / 1.25


@pytest.mark.parametrize("name", ["allgather", "alltoall"])
def test_data_moves_behind_a_long_sum_but_the_calls_end_in_order(name):
    def call(comm):
        out = np.zeros((4, 1000), np.float32)
        own = np.full(1000 if name == "allgather" else 4000, comm.rank + 1, np.float32)
        long = comm.iallreduce(np.ones(1 << 19, np.float32))
        short = getattr(comm, f"i{name}")(own, out)
        comm._membership.process.sleep(0.05)
        early = out[comm.rank - 1].all(), long.done(), short.done()
        short.wait()
        return early, long.done(), out.mean(axis=1).tolist()

    done = run(cabled("star:4", rate=RATE), HOSTS, call)
    assert done.results == [((True, False, False), True, [1, 2, 3, 4])] * 4


@pytest.mark.parametrize("name", ["allgather", "alltoall"])
def test_a_disagreement_behind_a_long_sum_moves_nothing(name):
    def call(comm):
        length = 1000 + (comm.rank == 2)
        out = np.zeros((4, length), np.float32)
        long = comm.iallreduce(np.ones(1 << 17, np.float32))
        short = getattr(comm, f"i{name}")(np.ones_like(out if name == "alltoall" else out[0]), out)
        with pytest.raises(MismatchError):
            short.wait()
        return long.wait().min(), out.any(), comm.allgather(np.ones(1000)).sum()

    assert run(cabled("star:4", rate=RATE), HOSTS, call).results == [(4, False, 4000)] * 4
