import numpy as np
import pytest

from support.ranks import Ranks


@pytest.fixture(scope="module")
def four(fabric):
    with Ranks(fabric, 4, window=16, name="x" * 200) as ranks:
        yield ranks


def test_split_orders_by_key_and_leaves_out_none(four):
    def run(comm):
        group = comm.split([5, None, 5, 5][comm.rank], key=-(comm.rank // 2))
        if group is None:
            return None
        with group:
            return group.rank, group.allgather(np.array(comm.rank)).tolist()

    assert four.each(run) == [(2, [2, 3, 0]), None, (0, [2, 3, 0]), (1, [2, 3, 0])]


def test_rows_columns_and_the_whole_run_at_once_in_any_order(four):
    def run(comm):
        with comm.split(comm.rank // 2) as row, comm.split(comm.rank % 2) as column:
            groups = [row, column, comm]
            tensors = [np.full(100_000, 2**comm.rank, np.float32) for _ in groups]
            order = np.roll(range(3), comm.rank)
            for work in [groups[index].iallreduce(tensors[index]) for index in order]:
                work.wait()
            return [np.unique(tensor).item() for tensor in tensors]

    assert four.each(run) == [[3, 5, 15], [3, 10, 15], [12, 5, 15], [12, 10, 15]]


def test_members_alone_make_a_subgroup_twice_and_split_it_again(four):
    def run(comm):
        if comm.rank not in (3, 1):
            return None
        with comm.subgroup([3, 1]) as one, comm.subgroup([3, 1]) as two, two.split(0) as three:
            return [group.broadcast(np.array(comm.rank)).item() for group in (one, two, three)]

    assert four.each(run) == [None, [3, 3, 3], None, [3, 3, 3]]
