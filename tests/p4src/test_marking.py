"""Congestion marks. The copies of one packet, for ranks that share a host, form the queue."""

import contextlib
from collections import Counter

import pytest

from support.bench import UP, Bench, Job
from support.p4client import TIMEOUT, Client
from support.packets import HOST_KIND, Chunk
from support.switches import needs_bmv2, start_switch
from wiresum.p4 import STANDARD
from wiresum.softswitch.config import Port, Shaping, SwitchConfig, Tunnel
from wiresum.softswitch.launch import SwitchProcess, bind_udp

COPIES = 24
JOB = Job(ports=(*[1] * COPIES, *[2] * COPIES, UP))
NOTICE = JOB.chunk(2 * COPIES, kind=HOST_KIND, to_all=1, congested=0)
MARKED = NOTICE.but(congested=1)
OTHER = JOB.but(id=2)
EACH_KIND = pytest.mark.parametrize("kind", ["embedded", pytest.param("bmv2", marks=needs_bmv2)])


def mark_port_1_above(bench, packets):
    bench.switch.insert("queues", {"port": 1}, "mark_above", {"packets": packets})
    bench.install(JOB)


def test_queue_within_its_threshold_marks_nothing(bench):
    mark_port_1_above(bench, 2 * COPIES)
    assert bench.send(NOTICE) == [(1, NOTICE)] * COPIES + [(2, NOTICE)] * COPIES
    assert bench.events(JOB) == {}


def test_slow_port_marks_until_its_queue_is_short(tmp_path):
    with contextlib.ExitStack() as stack:
        peers, ports = {}, []
        for number in (1, 2, UP):
            inner, peers[number] = (stack.enter_context(bind_udp()) for _ in range(2))
            peers[number].connect(inner.getsockname())
            peers[number].settimeout(TIMEOUT)
            wire = Tunnel(fd=inner.fileno(), peer_port=peers[number].getsockname()[1])
            ports.append(Port(number, wire, egress=Shaping(rate=1e6)))
        config = SwitchConfig(name="s", ports=tuple(ports), address="127.0.0.1:0")
        client = Client(stack.enter_context(SwitchProcess([config])).wait_ready()["s"])
        stack.callback(client.close)
        assert client.receive().HasField("arbitration")
        bench = Bench(client, STANDARD)
        mark_port_1_above(bench, 4)

        peers[UP].send(bytes(JOB.packet(NOTICE)))
        left = {port: [Chunk.of(peers[port].recv(2000)) for _ in range(COPIES)] for port in (1, 2)}

        assert left[1][-6:] == [MARKED] + [NOTICE] * 5
        assert left[2] == [NOTICE] * COPIES
        assert bench.events(JOB) == {"marked": left[1].count(MARKED)}


@needs_bmv2
def test_bmv2_marks_when_ingress_outruns_egress():
    """Its threads decide when that is, so these answers are not recorded."""
    with start_switch("bmv2") as switch:
        bench = Bench(switch, STANDARD)
        mark_port_1_above(bench, 1)
        for _ in range(200):
            if marked := [copy for copy in bench.send(NOTICE) if copy[1] != NOTICE]:
                break
        assert set(marked) == {(1, MARKED)}
        assert bench.events(JOB) == {"marked": len(marked)}


@EACH_KIND
def test_a_port_with_a_rate_marks_what_would_wait_too_long(kind):
    """A packet takes 0.3 s at this rate, so the first burst's fifth waits over a second."""
    rate = {"nanoseconds_per_byte": 3 * 10**8 // len(JOB.packet(NOTICE)), "nanoseconds": 10**9}
    with start_switch(kind) as switch:
        bench = Bench(switch, STANDARD)
        switch.insert("queues", {"port": 1}, "mark_by_rate", {"packets": 2 * COPIES, **rate})
        bench.install(JOB)
        left = Counter(copy.congested for port, copy in bench.send(NOTICE) if port == 1)
        assert left[0] + left[1] == COPIES
        assert 4 <= left[0] <= 6


def marks_of_a_second_burst(kind, seconds_each, priorities):
    """Two jobs send in turn through a port that usually marks at a wait of 4 s."""
    byte_time = round(seconds_each * 10**9 / len(JOB.packet(NOTICE)))
    rate = {"packets": 8 * COPIES, "nanoseconds_per_byte": byte_time, "nanoseconds": 4 * 10**9}
    with start_switch(kind) as switch:
        bench = Bench(switch, STANDARD)
        switch.insert("queues", {"port": 1}, "mark_by_rate", rate)
        for job, priority in zip((JOB, OTHER), priorities, strict=True):
            bench.install(job)
            if priority:
                switch.insert("link_priorities", {"job": job.id}, "precede", {"priority": priority})
        frames = [bytes(job.packet(NOTICE.but(job=job.id))) for job in (JOB, OTHER)]
        for frame in frames:
            switch.send(UP, frame)
        return bench.events(OTHER)


@EACH_KIND
@pytest.mark.parametrize(
    ("priorities", "events"), [((5, 0), {"marked": COPIES, "yielded": COPIES}), ((5, 5), {})]
)
def test_a_lower_priority_is_marked_at_a_shorter_queue(kind, priorities, events):
    assert marks_of_a_second_burst(kind, 0.08, priorities) == events


@EACH_KIND
def test_a_higher_priority_is_marked_at_a_longer_queue(kind):
    """Its packets wait from 12 s to 24 s, and an equal's would all be marked."""
    events = marks_of_a_second_burst(kind, 0.5, (1, 2))
    assert list(events) == ["marked"]
    assert COPIES // 3 <= events["marked"] <= 2 * COPIES // 3
