"""What a merge does to each field, in both profiles."""

import itertools

import pytest

from support.bench import CHILD, ROOT, UP, Job
from support.packets import completed, lanes, rank_set
from wiresum.p4 import JOBS, JUMBO, PROFILES

each_profile = pytest.mark.parametrize("profile", PROFILES, ids=lambda profile: profile.name)
PAIR = (1, 2, UP)


@each_profile
def test_lanes_wrap_without_carrying_into_their_neighbours(bench, profile):
    job = bench.install(Job(ports=PAIR, profile=profile))
    edges = [0, 1, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF]
    # Each pair of edges comes to each lane, and so to both ends of every wide word.
    pairs = list(itertools.product(edges, repeat=2))
    for sequence in range(len(pairs)):
        row = [pairs[(sequence + lane) % len(pairs)] for lane in range(profile.payload_bytes // 4)]
        bench.absorb(job.chunk(0, sequence, data=lanes([a for a, _ in row])))
        [(_, total)] = bench.send(job.chunk(1, sequence, data=lanes([b for _, b in row])))
        assert total.data == lanes([(a + b) % 2**32 for a, b in row])


def test_header_takes_larger_exponents_wraps_checks_and_keeps_any_mark(bench):
    job = bench.install(Job(ports=PAIR))
    first = {"exponents": bytes([0, 255, 127, 128, 9, 255]), "payload_check": 0xFFFF_FFFE}
    second = {"exponents": bytes([255, 0, 128, 127, 9, 255]), "payload_check": 5}
    totals = []
    for sequence, marks in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        bench.absorb(job.chunk(0, sequence, congested=marks[0], **first))
        [(_, total)] = bench.send(job.chunk(1, sequence, congested=marks[1], **second))
        totals.append(total)
    assert [total.congested for total in totals] == [0, 1, 1, 1]
    assert {total.exponents for total in totals} == {bytes([255, 255, 128, 128, 9, 255])}
    assert {total.payload_check for total in totals} == {3}


def test_largest_job_id_and_256_ranks(bench):
    job = bench.install(Job(JOBS - 1, ports=(1, *[CHILD] * 254, 2), parents=(ROOT,), window=64))
    pieces = [job.chunk(255, 255), job.sum(range(1, 255), 255), job.chunk(0, 255)]
    bench.absorb(*pieces[:2])
    result = completed(*pieces)
    assert result.ranks == rank_set(*range(256))
    assert bench.send(pieces[2]) == [(1, result), (2, result), (CHILD, result)]
    repaired = job.host_result(255, 255)
    assert bench.send(repaired) == [(1, repaired), (CHILD, repaired)]


@pytest.mark.parametrize("profile", [JUMBO], ids=["jumbo"])
def test_jumbo_switch_refuses_a_standard_payload(bench):
    job = bench.install(Job())
    bench.absorb(job.chunk(0))
    assert bench.events(job) == {"dropped_malformed": 1}
