"""Chunks whose sum only their owner keeps, and to which it adds its own values itself."""

import pytest

from support.bench import CHILD, ROOT, UP, Job
from support.packets import FOR_OWNER, summed


def for_owner(job, rank, owner):
    return job.chunk(rank, owner, host_flags=FOR_OWNER)


def test_the_owner_is_not_awaited(bench):
    job = bench.install(Job())
    first, second = for_owner(job, 0, 1), for_owner(job, 2, 1)
    bench.absorb(first)
    assert bench.send(second) == [(UP, summed(first, second))]
    assert bench.slots() == []


def test_all_are_awaited_when_the_owner_is_elsewhere(bench):
    job = bench.install(Job())
    chunks = [for_owner(job, rank, 3) for rank in range(3)]
    bench.absorb(*chunks[:2])
    assert bench.send(chunks[2]) == [(UP, summed(*chunks))]


def test_the_root_sends_the_sum_to_the_owner_alone(bench):
    job = bench.install(Job(ports=(1, 2, 3), parents=(ROOT,)))
    first, second = for_owner(job, 0, 1), for_owner(job, 2, 1)
    bench.absorb(first)
    assert bench.send(second) == [(2, summed(first, second))]
    assert bench.events(job) == {"taken": 1, "merged": 1, "sent_to_owner": 1}


@pytest.mark.parametrize("owner", [63, 64, 255])
def test_an_owner_of_any_number_is_left_out(bench, owner):
    ports = [UP] * 256
    ports[0], ports[1], ports[owner] = 1, 2, CHILD
    job = bench.install(Job(ports=tuple(ports)))
    first, second = for_owner(job, 0, owner), for_owner(job, 1, owner)
    bench.absorb(first)
    assert bench.send(second) == [(UP, summed(first, second))]


@pytest.mark.parametrize(("victims", "preemptors"), [(FOR_OWNER, 0), (0, FOR_OWNER)])
def test_an_evicted_sum_keeps_its_own_flag(bench, victims, preemptors):
    bench.configure(slots=1)
    low, high = bench.install(Job(1)), bench.install(Job(2, priority=2))
    victim = low.chunk(0, 1, host_flags=victims)
    bench.absorb(victim)
    assert bench.send(high.chunk(0, 1, host_flags=preemptors)) == [(UP, victim)]
