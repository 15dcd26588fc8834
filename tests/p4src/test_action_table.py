"""The rows of the protocol's action table, and the tickets that choose among them."""

import pytest

from support.bench import CHILD, UP, Job, Slot
from support.packets import rank_set


def test_first_arrival_takes_a_free_slot(bench):
    job = bench.install(Job())
    assert bench.send(job.chunk(1, 5)) == []
    assert bench.slots() == [Slot(job.id, 5, rank_set(1))]
    assert bench.held(job) == 1
    assert bench.events(job) == {"taken": 1}


def test_middle_arrival_merges(bench):
    job = bench.install(Job())
    bench.absorb(job.chunk(2), job.chunk(0))
    assert bench.slots() == [Slot(job.id, 0, rank_set(0, 2))]
    assert bench.events(job) == {"taken": 1, "merged": 1}


def test_last_arrival_merges_frees_the_slot_and_goes_up(bench):
    job = bench.install(Job())
    bench.absorb(job.chunk(2), job.chunk(0))
    assert bench.send(job.chunk(1)) == [(UP, job.sum([2, 0, 1]))]
    assert bench.slots() == []
    assert bench.held(job) == 0
    assert bench.events(job) == {"taken": 1, "merged": 2}


def test_last_arrival_without_a_slot_goes_up_unchanged(bench):
    job = bench.install(Job(ports=(CHILD, CHILD, UP)))
    assert bench.send(job.sum([0, 1])) == [(UP, job.sum([0, 1]))]
    assert bench.slots() == []
    assert bench.events(job) == {"passed": 1}


def test_arrival_swaps_with_a_slot_of_lower_priority(bench):
    bench.configure(slots=1)
    low, high = bench.install(Job(1)), bench.install(Job(2, priority=2))
    bench.absorb(low.chunk(0, 3), low.chunk(1, 3))
    assert bench.send(high.chunk(2, 6)) == [(UP, low.sum([0, 1], 3))]
    assert bench.slots() == [Slot(high.id, 6, rank_set(2))]
    assert (bench.held(low), bench.held(high)) == (0, 1)
    assert bench.events(high) == {"evictions_made": 1}
    assert bench.events(low) == {"taken": 1, "merged": 1, "evictions_suffered": 1}

    assert bench.send(low.chunk(2, 3)) == [(UP, low.chunk(2, 3))]
    bench.absorb(high.chunk(0, 6))
    assert bench.send(high.chunk(1, 6)) == [(UP, high.sum([2, 0, 1], 6))]


def test_arrival_that_gets_no_slot_goes_up_unchanged(bench):
    bench.configure(slots=0)
    job = bench.install(Job())
    for rank in range(3):
        assert bench.send(job.chunk(rank)) == [(UP, job.chunk(rank))]
    assert bench.events(job) == {"bypassed": 2, "passed": 1}


def test_split_chunk_does_not_wait_for_a_rank_that_went_by(bench):
    bench.configure(slots=0)
    job = bench.install(Job())
    assert bench.send(job.chunk(0)) == [(UP, job.chunk(0))]
    bench.configure(slots=1)
    bench.absorb(job.chunk(1))
    assert bench.send(job.chunk(2)) == [(UP, job.sum([1, 2]))]


def test_job_without_tickets_only_forwards(bench):
    job = bench.install(Job(has_tickets=False))
    for rank in (0, 0, 1, 2):
        assert bench.send(job.chunk(rank)) == [(UP, job.chunk(rank))]
    assert bench.slots() == []
    assert bench.events(job) == {"bypassed": 4}


def test_duplicate_is_dropped_before_and_after_its_chunk_leaves(bench):
    job = bench.install(Job(ports=(1, CHILD, CHILD, UP)))
    overlapping = job.sum([1, 2])
    bench.absorb(job.chunk(1), job.chunk(1), overlapping, job.chunk(0))
    assert bench.send(job.chunk(2)) == [(UP, job.sum([1, 0, 2]))]
    bench.absorb(job.chunk(0))
    assert bench.slots() == []
    assert bench.events(job) == {"taken": 1, "merged": 2, "dropped_duplicate": 3}


@pytest.mark.parametrize(
    ("old", "new"),
    [(1, 9), (1, 17), (1, 2**32 + 1), (2**32 - 7, 2**32 + 1), (1, 2**56 - 7)],
    ids=["one window", "two windows", "same low half", "across 2^32", "top bit"],
)
def test_newer_chunk_resets_the_ticket_and_older_is_dropped(bench, old, new):
    job = bench.install(Job())
    bench.absorb(job.chunk(0, old), job.chunk(0, new), job.chunk(1, old), job.chunk(1, new))
    assert bench.slots() == [Slot(job.id, new, rank_set(0, 1))]
    assert bench.send(job.chunk(2, new)) == [(UP, job.sum([0, 1, 2], new))]
    assert bench.events(job) == {"taken": 2, "released": 1, "dropped_old": 1, "merged": 2}


def test_new_epoch_inherits_nothing_from_its_tickets(bench):
    first = bench.install(Job())
    bench.absorb(first.chunk(0, 0), first.chunk(0, 801))
    bench.remove(first)
    second = bench.install(first.but(epoch=7))
    for sequence in (0, 1):
        bench.absorb(second.chunk(0, sequence), second.chunk(1, sequence))
        assert bench.send(second.chunk(2, sequence)) == [(UP, second.sum([0, 1, 2], sequence))]
    assert bench.slots() == []
    assert bench.held(second) == 0


def test_ticket_does_not_follow_its_slot_to_another_job(bench):
    """Both jobs have the same epoch and sequence, and sets that could merge."""
    bench.configure(slots=1)
    low, high = bench.install(Job(1, ports=(1, 2, UP))), bench.install(Job(2, priority=2))
    bench.absorb(low.chunk(0))
    assert bench.send(high.chunk(2)) == [(UP, low.chunk(0))]
    assert bench.send(low.chunk(1)) == [(UP, low.chunk(1))]
    assert bench.send(low.chunk(0, 8)) == [(UP, low.chunk(0, 8))]
    assert bench.slots() == [Slot(high.id, 0, rank_set(2))]


def test_result_from_a_host_frees_its_slot_and_closes_the_ticket(bench):
    job = bench.install(Job())
    bench.absorb(job.chunk(0, 3), job.chunk(0, 4))
    result = job.host_result(3, 3)
    assert bench.send(result) == [(1, result), (2, result), (3, result)]
    bench.absorb(job.chunk(1, 3))
    assert bench.slots() == [Slot(job.id, 4, rank_set(0))]
    assert bench.events(job) == {"taken": 2, "released": 1, "dropped_duplicate": 1}


def test_result_for_an_older_chunk_leaves_the_lane_alone(bench):
    job = bench.install(Job())
    bench.absorb(job.chunk(0, 11))
    result = job.host_result(3, 3)
    assert bench.send(result) == [(1, result), (2, result), (3, result)]
    bench.absorb(job.chunk(1, 11))
    assert bench.send(job.chunk(2, 11)) == [(UP, job.sum([0, 1, 2], 11))]
