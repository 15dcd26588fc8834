"""Who gets a slot, and who loses one."""

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from support.bench import AT_ONCE, OTHER_UP, ROOT, UP, Job, Slot
from support.packets import rank_set
from wiresum.p4 import Operation


def test_quota_limits_a_job_though_slots_are_free(bench):
    job = bench.install(Job(ports=(1, 2, UP), quota=2))
    bench.absorb(job.chunk(0, 0), job.chunk(0, 1))
    assert bench.send(job.chunk(0, 2)) == [(UP, job.chunk(0, 2))]
    assert bench.send(job.chunk(1, 0)) == [(UP, job.sum([0, 1], 0))]
    bench.absorb(job.chunk(0, 3))
    assert bench.held(job) == 2


def test_freed_slots_are_used_before_new_ones(bench):
    job = bench.install(Job(ports=(1, 2, UP)))
    bench.absorb(*(job.chunk(0, sequence) for sequence in range(3)))
    for sequence in (0, 2):
        assert bench.send(job.chunk(1, sequence)) == [(UP, job.sum([0, 1], sequence))]
    bench.absorb(job.chunk(0, 4), job.chunk(0, 5))
    assert sorted(slot.sequence for slot in bench.slots()) == [1, 4, 5]
    assert bench.ask(Operation.READ_POOL)["ever_used"] == 3


def test_shrunken_pool_finishes_its_sums_and_grants_no_more(bench):
    job = bench.install(Job(ports=(1, 2, UP)))
    bench.absorb(job.chunk(0, 0))
    bench.configure(slots=0, stale_after=AT_ONCE)
    assert bench.send(job.chunk(1, 0)) == [(UP, job.sum([0, 1], 0))]
    assert bench.send(job.chunk(0, 1)) == [(UP, job.chunk(0, 1))]
    assert bench.slots() == []


@pytest.mark.parametrize(
    ("holder", "arrival", "evicts"),
    [
        pytest.param({"priority": 1}, {"priority": 2**32 - 1}, True, id="higher"),
        pytest.param({"priority": 2}, {"priority": 2}, False, id="equal"),
        pytest.param({"priority": 2**31}, {"priority": 1}, False, id="lower"),
        pytest.param({}, {"priority": 2, "quota": 0}, False, id="higher at its quota"),
        pytest.param({"guarantee": 1}, {"priority": 2}, False, id="higher against a guarantee"),
        pytest.param({"priority": 2}, {"guarantee": 1}, True, id="lower under its guarantee"),
        pytest.param({"guarantee": 1}, {"guarantee": 1}, False, id="two guarantees"),
    ],
)
def test_contest_for_the_only_slot(bench, holder, arrival, evicts):
    bench.configure(slots=1)
    first, second = bench.install(Job(1, **holder)), bench.install(Job(2, **arrival))
    bench.absorb(first.chunk(0))
    winner, loser = (second, first) if evicts else (first, second)
    assert bench.send(second.chunk(0)) == [(UP, loser.chunk(0))]
    assert bench.slots() == [Slot(winner.id, 0, rank_set(0))]


def test_hand_visits_each_slot_and_stops_at_the_guarantee(bench):
    low, high = bench.install(Job(1, guarantee=1)), bench.install(Job(2, priority=2))
    bench.absorb(*(low.chunk(0, sequence) for sequence in range(4)))
    left = [bench.send(high.chunk(0, sequence)) for sequence in range(5)]
    expected = [low.chunk(0, 0), low.chunk(0, 1), low.chunk(0, 2)]
    expected += [high.chunk(0, 3), high.chunk(0, 4)]
    assert left == [[(UP, chunk)] for chunk in expected]
    assert (bench.held(low), bench.held(high)) == (1, 3)


def test_job_under_its_guarantee_does_not_evict_itself(bench):
    bench.configure(slots=1)
    job = bench.install(Job(guarantee=4))
    bench.absorb(job.chunk(0, 0))
    assert bench.send(job.chunk(0, 1)) == [(UP, job.chunk(0, 1))]


def test_priority_change_applies_to_slots_already_held(bench):
    bench.configure(slots=1)
    holder, rival = bench.install(Job(1, priority=3)), bench.install(Job(2, priority=2))
    bench.absorb(holder.chunk(0))
    assert bench.send(rival.chunk(0)) == [(UP, rival.chunk(0))]
    bench.change(holder, priority=1)
    assert bench.send(rival.chunk(1)) == [(UP, holder.chunk(0))]
    assert bench.ask(Operation.READ_POOL, job=holder.id)["last_evictor"] == rival.id


def test_stale_slot_goes_to_anyone_even_its_own_job(bench):
    bench.configure(slots=1, stale_after=AT_ONCE)
    high, low = bench.install(Job(1, priority=9, guarantee=4)), bench.install(Job(2))
    bench.absorb(high.chunk(0, 0))
    assert bench.send(high.chunk(0, 1)) == [(UP, high.chunk(0, 0))]
    assert bench.held(high) == 1
    assert bench.send(low.chunk(0)) == [(UP, high.chunk(0, 1))]
    assert (bench.held(high), bench.held(low)) == (0, 1)


@pytest.mark.parametrize("id_reused", [False, True], ids=["gone", "id reused"])
def test_departed_job_loses_its_slot_and_its_sum_goes_nowhere(bench, id_reused):
    bench.configure(slots=1)
    gone, low = bench.install(Job(1, priority=9, guarantee=4)), bench.install(Job(2))
    bench.absorb(gone.chunk(0))
    bench.remove(gone)
    if id_reused:
        bench.install(gone.but(epoch=7))
    assert bench.send(low.chunk(1)) == []
    assert bench.slots() == [Slot(low.id, 0, rank_set(1))]
    assert bench.events(gone) == {"taken": 1, "evictions_suffered": 1, "dropped_no_route": 1}


def test_victim_leaves_by_its_own_stripe_with_its_own_fields(bench):
    bench.configure(slots=1)
    low = bench.install(Job(1, parents=(UP, OTHER_UP), epoch=5))
    high = bench.install(Job(2, ports=(1, 2), parents=(ROOT,), priority=2))
    for sequence, mark in [(0, 0), (1, 1), (3, 0)]:
        victim = low.chunk(2, sequence, congested=mark)
        preemptor = high.chunk(1, 2 * sequence, congested=1 - mark)
        bench.absorb(victim)
        assert bench.send(preemptor) == [(low.parents[sequence % 2], victim)]
        assert len(bench.send(high.chunk(0, 2 * sequence))) == 2


def test_victim_at_its_root_goes_to_its_own_owner(bench):
    bench.configure(slots=1)
    low = bench.install(Job(1, ports=(1, 2, 3), parents=(ROOT,)))
    high = bench.install(Job(2, priority=2))
    bench.absorb(low.chunk(0, 2))
    assert bench.send(high.chunk(0)) == [(3, low.chunk(0, 2))]


def test_victim_does_not_inherit_a_short_time_to_live(bench):
    bench.configure(slots=1)
    low, high = bench.install(Job(1)), bench.install(Job(2, priority=2))
    bench.absorb(low.chunk(0))
    preemptor = high.packet(high.chunk(0))
    preemptor[IP].ttl = 2
    [(_, frame)] = bench.send_frame(1, preemptor)
    assert Ether(frame)[IP].ttl == 63
