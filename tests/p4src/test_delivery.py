"""Where a job's packets go, and with which addresses."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from support.bench import CHILD, OTHER_UP, ROOT, UP, Job, ip_behind, mac_behind, number
from support.packets import HOST_KIND, RESULT, SERVICE_IP, SERVICE_MAC, completed
from wiresum.p4 import SERVICE_PORT


def onward(port, job, chunk):
    """The frame that the next switch of the tree must get."""
    packet = job.packet(chunk)
    packet[IP].ttl = 63
    packet[UDP].chksum = 0
    return port, bytes(packet)


def to_rank(rank, job, chunk, ttl=63):
    """The frame that must leave towards a worker."""
    port = job.ports[rank]
    mac = SERVICE_MAC if port >= CHILD else mac_behind(port)
    return port, bytes(
        Ether(src=SERVICE_MAC, dst=mac)
        / IP(src=SERVICE_IP, dst=ip_behind(port), ttl=ttl)
        / UDP(sport=SERVICE_PORT, dport=job.udp_port(rank, chunk.target_local), chksum=0)
        / chunk.layer()
    )


def test_root_sends_the_result_to_each_rank_and_back_to_the_child(bench):
    job = bench.install(Job(ports=(1, 1, 2, CHILD), parents=(ROOT,)))
    chunks = [job.chunk(rank) for rank in range(4)]
    bench.absorb(*chunks[:3])
    result = completed(*chunks)
    workers = [to_rank(rank, job, result) for rank in range(3)]
    assert bench.frames_after(chunks[3]) == [*workers, onward(CHILD, job, result)]
    assert bench.events(job) == {"taken": 1, "merged": 3, "completed": 1}


@pytest.mark.parametrize("has_tickets", [True, False], ids=["tickets", "forward only"])
def test_root_completes_a_full_set_without_a_slot(bench, has_tickets):
    bench.configure(slots=0)
    job = bench.install(Job(ports=(1,), parents=(ROOT,), has_tickets=has_tickets))
    assert bench.frames_after(job.chunk(0)) == [to_rank(0, job, completed(job.chunk(0)))]


def test_result_from_above_reaches_even_the_rank_named_as_its_source(bench):
    job = bench.install(Job(ports=(1, 2, CHILD, UP)))
    result = completed(job.sum([1, 2, 3, 0]))
    workers = [to_rank(rank, job, result) for rank in (0, 1)]
    assert bench.frames_after(result, port=UP) == [*workers, onward(CHILD, job, result)]
    assert bench.events(job) == {}


@pytest.mark.parametrize(
    ("owner", "ranks", "trunks"),
    [(0, [1, 2], [CHILD, UP]), (3, [0, 1, 2], [UP]), (4, [0, 1, 2], [CHILD])],
    ids=["on a shared host", "below", "above"],
)
def test_result_from_a_host_floods_all_but_where_it_came_from(bench, owner, ranks, trunks):
    job = bench.install(Job(ports=(1, 1, 2, CHILD, UP)))
    result = job.host_result(owner)
    workers = [to_rank(rank, job, result) for rank in ranks]
    assert bench.frames_after(result) == workers + [onward(port, job, result) for port in trunks]


def test_root_sends_less_than_a_full_set_to_the_owner(bench):
    bench.configure(slots=0)
    job = bench.install(Job(ports=(1, 1, CHILD), parents=(ROOT,)))
    for owner in range(3):
        piece = job.chunk(0, sequence=owner)
        assert bench.frames_after(piece) == [to_rank(owner, job, piece)]
    assert bench.events(job) == {"bypassed": 3, "sent_to_owner": 3}


@pytest.mark.parametrize("kind", [RESULT, HOST_KIND], ids=["result", "host's kind"])
def test_packet_for_one_rank_passes_tickets_and_slots_by(bench, kind):
    job = bench.install(Job())
    bench.absorb(job.chunk(0))
    for target, size in [(0, 0), (1, 1), (2, 1408), (3, 8908)]:
        message = job.chunk(0, kind=kind, host_flags=21, target=target, data=b"m" * size)
        assert bench.frames_after(message) == [to_rank(target, job, message)]
    bench.absorb(job.chunk(1))
    assert bench.send(job.chunk(2)) == [(UP, job.sum([0, 1, 2]))]
    assert bench.events(job) == {"taken": 1, "merged": 2}


def test_other_kinds_flood_without_closing_a_ticket(bench):
    job = bench.install(Job())
    bench.absorb(job.chunk(0))
    notice = job.chunk(1, kind=HOST_KIND, to_all=1, data=b"notice")
    assert bench.send(notice) == [(1, notice), (3, notice), (UP, notice)]
    assert bench.held(job) == 1


def test_packet_addressed_by_another_switch_is_only_routed(bench):
    job = Job()
    _, arriving = to_rank(1, job, job.chunk(3))
    assert bench.send_frame(UP, arriving) == [to_rank(1, job, job.chunk(3), ttl=62)]
    assert bench.events(job) == {}


def test_stripes_take_turns_by_sequence(bench):
    job = bench.install(Job(ports=(1, 2, UP), parents=(UP, OTHER_UP)))
    for sequence, parent in enumerate([UP, OTHER_UP, UP, OTHER_UP]):
        bench.absorb(job.chunk(0, sequence))
        total = job.sum([0, 1], sequence)
        assert bench.frames_after(job.chunk(1, sequence)) == [onward(parent, job, total)]
        assert [port for port, _ in bench.send(job.host_result(0, sequence))] == [2, parent]


@pytest.mark.parametrize("local", [1, 15])
def test_each_domain_gets_one_copy_at_the_rank_that_the_packet_picks(bench, local):
    job = bench.install(Job(ports=(1, 1, 2), parents=(ROOT,), locals=16))
    chunks = [job.chunk(domain, local) for domain in range(3)]
    bench.absorb(*chunks[:2])
    result = completed(*chunks)
    assert result.target_local == local
    assert bench.frames_after(chunks[2]) == [to_rank(domain, job, result) for domain in range(3)]
    # The source's domain has it already, although the source is another of its ranks.
    notice = job.chunk(1, kind=HOST_KIND, to_all=1, target_local=local)
    assert bench.frames_after(notice) == [to_rank(domain, job, notice) for domain in (0, 2)]


def test_packet_for_one_rank_goes_by_its_domain_and_local_rank(bench):
    job = bench.install(Job(locals=3))
    for target, local in [(0, 2), (1, 0), (1, 1), (3, 2)]:
        message = job.chunk(0, kind=HOST_KIND, source_local=1, target=target, target_local=local)
        assert bench.frames_after(message) == [to_rank(target, job, message)]
    bench.absorb(message.but(target_local=3))
    assert bench.events(job) == {"dropped_no_route": 1}


def test_evicted_sum_reaches_its_own_owner_and_not_the_preemptors(bench):
    bench.configure(slots=1)
    victim = bench.install(Job(ports=(1, 2, 3), parents=(ROOT,), locals=16))
    preemptor = bench.install(victim.but(id=2, priority=2))
    bench.absorb(victim.chunk(0, 14), victim.chunk(1, 14))
    evicted = victim.sum([0, 1], 14)
    assert (evicted.source_local, evicted.target, evicted.target_local) == (15, 2, 14)
    assert bench.frames_after(preemptor.chunk(0, 3)) == [to_rank(2, victim, evicted)]


def test_local_ranks_are_no_part_of_the_sequence(bench):
    job = bench.install(Job(locals=16))
    bench.absorb(job.chunk(0, 1, source_local=15), job.chunk(0, 9, source_local=0))
    assert bench.events(job) == {"taken": 2, "released": 1}


def test_missing_entries_are_counted_as_no_route(bench):
    job = bench.install(Job())
    bench.switch.delete("routes", {"destination": (number(ip_behind(2)), 32)})
    bench.switch.delete("replicas", {"job": job.id, "instance": 3, "local": 0})
    bench.absorb(job.chunk(0, kind=HOST_KIND, target=9), job.chunk(0, kind=HOST_KIND, target=1))
    assert [port for port, _ in bench.send(job.host_result(3))] == [1, 2]
    assert bench.events(job) == {"dropped_no_route": 3}
