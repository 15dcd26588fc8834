"""Many calls at once: each costs the same to start, and none uses another's memory."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.simulated_ranks import finish, lose, simulate
from wiresum._calls.overlap import MemoryMap

MANY = 1500
STARTS = {
    "sums": lambda comm, row, _: comm.iallreduce(row),
    "messages": lambda comm, row, _: comm.isend(row, 0) if comm.rank else comm.irecv(row, 1),
    "tags": lambda comm, row, n: comm.isend(row, 0, n) if comm.rank else comm.irecv(row, None, n),
    "any sender": lambda comm, row, _: comm.isend(row, 0) if comm.rank else comm.irecv(row),
}


def function_calls(action):
    """A measure of work that does not depend on the machine's load."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        return action(), len(events)
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("kind", STARTS)
def test_the_last_calls_cost_as_much_to_start_as_the_first(three, kind):
    tables = np.arange(3.0 * MANY).reshape(3, MANY, 1)
    wanted = tables.sum(axis=0) if kind == "sums" else tables[1].copy()

    def start(rank, numbers):
        return [STARTS[kind](three.comms[rank], tables[rank, n], n) for n in numbers]

    works, few = function_calls(lambda: start(0, range(MANY // 10)))
    rest, most = function_calls(lambda: start(0, range(MANY // 10, MANY)))
    assert most < 11 * few
    works += rest + start(1, range(MANY)) + (start(2, range(MANY)) if kind == "sums" else [])
    for work in works:
        work.wait()
    assert np.array_equal(tables[0], wanted)


MEMORY = np.zeros(40)
VIEWS = st.lists(st.slices(len(MEMORY)).map(MEMORY.__getitem__), max_size=2)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(VIEWS, VIEWS, st.integers(0, 20)), max_size=15))
def test_the_memory_map_finds_exactly_the_conflicts(calls):
    def share(some, others):
        return any(np.shares_memory(one, other) for one in some for other in others)

    memory, users = MemoryMap(), {}
    for user, (reads, writes, finished) in enumerate(calls):
        conflicts = [
            earlier
            for earlier, (read, written) in users.items()
            if share(written, reads + writes) or share(read, writes)
        ]
        assert memory.conflict(reads, writes) in (conflicts or [None])
        memory.add(user, reads, writes)
        users[user] = reads, writes
        memory.discard(finished)
        users.pop(finished, None)


@pytest.mark.parametrize("seed", range(12))
def test_a_receive_from_any_sender_finds_a_message_that_overtook_another(seed):
    """Rank 2's second message can be taken only once a receive has claimed its lost first."""

    def program(comm):
        if comm.rank:
            yield 1 + 5e-5 * (comm.rank == 1)
            sends = [comm.isend(np.full(1, 10 * comm.rank + n), 0) for n in range(comm.rank)]
            return (yield from finish(sends))
        receipts = [comm.irecv(np.zeros(1, int), source) for source in (None, 2, None)]
        return sorted(message.item() for message in (yield from finish(receipts)))

    assert simulate(program, 3, seed=seed, disturb=lose(0.2))[0] == [10, 20, 21]
