from pathlib import Path

import numpy as np
import pytest

from support.descriptors import open_files
from support.ranks import Ranks
from wiresum import InputError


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


def test_the_last_of_a_family_to_close_gives_back_the_engines_descriptors_at_once(fabric):
    def timers():
        links = map(Path, open_files())
        return sum("timerfd" in link.name for link in links)

    before = timers()
    with Ranks(fabric, 4) as ranks:
        groups = ranks.each(lambda comm: comm.split(0))
        ranks.each(lambda comm: comm.close())
        assert timers() == before + 4
        sums = ranks.each(lambda comm: groups[comm.rank].allreduce(np.ones(1)).item())
        assert sums == [4] * 4
        ranks.each(lambda comm: groups[comm.rank].close())
    assert timers() == before
    assert groups[0].stats().chunks_in_switch == 0


def test_a_subgroup_carries_on_the_countdown(four):
    def run(comm):
        comm.set_remaining(500)
        with comm.split(0) as group:
            return group._report().remaining

    assert all(400 < seconds < 500 for seconds in four.each(run))


@pytest.mark.parametrize("arguments", [{"ranks": np.array(0)}, {"ranks": [0], "timeout": 10**400}])
def test_odd_arguments_are_bad_input(four, arguments):
    def run(comm):
        with pytest.raises(InputError, match=list(arguments)[-1]):
            comm.subgroup(**arguments)

    four.each(run)
