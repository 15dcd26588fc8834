"""Every collective, type and operator against NumPy, through a real fabric."""

import numpy as np
import pytest
import torch

import wiresum
from support.collective_cases import MOVING, REDUCING, every_case
from support.ranks import Ranks


@pytest.fixture(scope="module", params=[1, 2, 3, 8])
def ranks(request, fabric):
    with Ranks(fabric, request.param, window=32) as ranks:
        yield ranks


@pytest.mark.parametrize("collective", REDUCING + MOVING)
def test_every_type_and_operator_agrees_with_numpy(ranks, collective):
    cases = every_case(collective, ranks.size, seed=1)

    def run(comm):
        started = [case.start(comm) for case in cases]
        return [[work.wait() for work in works] for works in started]

    for rank, results in enumerate(ranks.each(run)):
        for case, result in zip(cases, results, strict=True):
            case.check(rank, *result)


def test_results_keep_the_tensors_library_and_rows(three):
    def run(comm):
        own = torch.full((6, 2), comm.rank + 1.0, dtype=torch.bfloat16)
        return comm.allgather(own), comm.reduce_scatter(own), comm.alltoall(own), comm.gather(own)

    gathered, part, exchanged, at_root = three.each(run)[0]
    assert gathered.shape == (3, 6, 2)
    assert torch.equal(gathered, at_root)
    assert torch.equal(part, torch.full((2, 2), 6.0, dtype=torch.bfloat16))
    assert exchanged[:, 0].tolist() == [1, 1, 2, 2, 3, 3]


def test_a_type_that_numpy_lacks_is_moved(three):
    def run(comm):
        return comm.allgather(torch.full((2,), float(comm.rank)).to(torch.float8_e5m2))

    assert three.each(run)[1].float().tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("length", [4, 60_000])
def test_input_and_output_may_share_memory(three, length):
    inputs = np.arange(9 * length, dtype=np.int32).reshape(3, 3, length)

    def run(comm):
        exchanged, gathered, shifted, own, first = (inputs[comm.rank].copy() for _ in range(5))
        comm.alltoall(exchanged, exchanged)
        comm.allgather(gathered[comm.rank], gathered)
        comm.allgather(shifted[0], shifted)
        comm.reduce_scatter(own, own[comm.rank])
        comm.reduce_scatter(first, first[2])
        assert np.array_equal(exchanged, inputs[:, comm.rank])
        assert np.array_equal(gathered, inputs[range(3), range(3)])
        assert np.array_equal(shifted, inputs[:, 0])
        assert np.array_equal(own[comm.rank], inputs.sum(0)[comm.rank])
        assert np.array_equal(first[2], inputs.sum(0)[comm.rank])

    three.each(run)


def test_columns_are_received_into(three):
    def run(comm):
        matrix = np.zeros((1000, 3), ">i4")
        comm.allgather(np.full(1000, comm.rank, np.int32), list(matrix.T))
        return matrix

    assert all((matrix == [0, 1, 2]).all() for matrix in three.each(run))


def test_a_call_waits_for_an_earlier_one_that_writes_its_input(three):
    def run(comm):
        group = [np.full(700, comm.rank, np.int32) for _ in range(80)]
        first = comm.ibroadcast(group, root=2)
        comm.allreduce(group)
        assert first.done()
        return np.unique(group).tolist()

    assert three.each(run) == [[6]] * 3


def test_a_group_of_small_tensors_is_one_operation(three):
    before = three.total("packets_sent")
    groups = three.each(lambda comm: comm.allreduce([np.ones(3, np.float32) for _ in range(500)]))
    assert np.unique(groups).tolist() == [3]
    assert three.total("packets_sent") - before < 500


def test_a_broadcast_group_may_mix_types(three):
    def run(comm):
        group = [np.full(3, comm.rank, np.int8), torch.full((2, 400), comm.rank + 0.5)]
        small, large = comm.broadcast(group, root=1)
        return small.tolist(), large.unique().tolist()

    assert three.each(run) == [([1, 1, 1], [1.5])] * 3


def test_a_barrier_outlasts_earlier_collectives_but_not_a_receive(three):
    def run(comm):
        receive = comm.irecv(np.zeros(1), (comm.rank - 1) % 3)
        work = comm.ibroadcast(np.zeros(300_000, np.uint8))
        comm.barrier()
        assert work.done()
        comm.send(np.ones(1), (comm.rank + 1) % 3)
        return receive.wait().item()

    assert three.each(run) == [1, 1, 1]


def test_tags_are_received_in_any_order_and_each_in_order(three):
    sender, _, receiver = three.comms
    for value, tag in enumerate([7, 8, 7, 8]):
        sender.send(np.array([value]), 2, tag)
    values = [receiver.recv(np.zeros(1, int), 0, tag).item() for tag in (8, 7, 7, 8)]
    assert values == [1, 0, 2, 3]


def test_receives_from_any_rank_say_who_sent_and_keep_their_turn(three):
    receives = [three.comms[0].irecv(np.zeros(1, int), source, 3) for source in (None, 1, None)]
    for value, rank in enumerate([1, 2, 1]):
        three.comms[rank].send(np.array([value]), 0, 3)
    assert [(work.wait().item(), work.source) for work in receives] == [(0, 1), (2, 1), (1, 2)]


def test_a_receive_from_any_rank_fails_only_once_all_have_closed(fabric):
    with Ranks(fabric, 3) as ranks:
        server, early, late = ranks.comms
        first = server.irecv(np.zeros(1))
        early.close()
        late.send(np.ones(1), 0)
        assert first.source == 2
        late.close()
        with pytest.raises(wiresum.PeerError, match=r"any rank.*rank 1, rank 2 closed"):
            server.recv(np.zeros(1))
