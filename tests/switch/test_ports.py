"""Real frames through the embedded switch's ports, with its C under sanitizers."""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Dot1Q, Ether

from support import panel as program
from support.namespaces import in_new_network, needs_root
from support.p4client import TIMEOUT
from support.panel import frame, number_of, open_tunnel, peer_of, start_panel
from support.polling import eventually
from support.sanitized_switch import build_sanitized_switch
from support.stock_buffers import build_stock_buffers
from support.switches import CPU_PORT
from wiresum.softswitch.config import Edge, Interface, Port, Shaping, Tunnel
from wiresum.softswitch.launch import bind_udp

UDP_SEGMENT, UDP_GRO, SO_NO_CHECK, SO_MEMINFO = 103, 104, 11, 55
GAUGE = 0x88B6
PERFECT = Shaping()
ETHERNET = Ether(src="02:00:00:00:00:02", dst="02:00:00:00:00:01")
ADDRESSES = {"host_mac": "02:00:00:00:00:01", "destination_mac": "02:00:00:00:00:FE"}
ADDRESSES |= {"host_ip": "10.0.0.1", "destination_ip": "10.255.255.254", "destination_port": 30547}


class Rig(contextlib.ExitStack):
    """Starts panels, and closes them and their sockets when the test ends."""

    def __init__(self, prefix):
        super().__init__()
        self._prefix = prefix

    def panel(self, ports, **options):
        return self.enter_context(start_panel(ports, self._prefix, **options))

    def line(self, ingress=PERFECT, egress=PERFECT, **options):
        """A panel that passes frames from `near` to `far`."""
        (first, near), (second, far) = open_tunnel(self), open_tunnel(self)
        panel = self.panel(
            [Port(1, first, ingress=ingress), Port(2, second, egress=egress)], **options
        )
        panel.wire(1, 2)
        return panel, near, far

    def edge(self, **options):
        """A panel that joins an edge's socket, port 1, to a tunnel."""
        edge = self.enter_context(bind_udp())
        tunnel, far = open_tunnel(self)
        panel = self.panel(
            [Port(1, Edge(fd=edge.fileno(), **ADDRESSES)), Port(2, tunnel)], **options
        )
        panel.wire(1, 2)
        panel.wire(2, 1)
        return panel, edge, far


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    return build_sanitized_switch(tmp_path_factory.mktemp("sanitized"))


@pytest.fixture
def rig(sanitized):
    with Rig(sanitized) as rig:
        yield rig


@contextlib.contextmanager
def paused(panel):
    """What is sent meanwhile reaches the switch as one burst."""
    child = panel.process.process
    child.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, child.pid, os.WSTOPPED)
    try:
        yield
    finally:
        child.send_signal(signal.SIGCONT)


def send_burst(sender, datagrams):
    size = struct.pack("H", len(datagrams[0]))
    sender.sendmsg(datagrams, [(socket.SOL_UDP, UDP_SEGMENT, size)])


def wrapped(payload, source_port):
    ethernet = Ether(src=ADDRESSES["host_mac"], dst=ADDRESSES["destination_mac"])
    ip = IP(src=ADDRESSES["host_ip"], dst=ADDRESSES["destination_ip"], id=0, flags="DF")
    return bytes(ethernet / ip / UDP(sport=source_port, dport=30547, chksum=0) / payload)


def addressed(worker, payload, **ip):
    return bytes(outer(**ip) / UDP(dport=worker.getsockname()[1]) / payload)


def outer(**ip):
    return ETHERNET / IP(src="10.0.0.2", dst="10.0.0.1", **ip)


def settled(panel, port, direction, offered):
    """The counts, once all that was offered has left or been lost before the link."""

    def done():
        counts = panel.counts(port, direction)
        accounted = counts["frames"] + counts["losses"]["queue_full"]
        return accounted == offered and not counts["waiting"] and counts

    return eventually(done)


def test_these_switches_run_the_sanitized_build(rig):
    maps = Path(f"/proc/{rig.panel([]).process.process.pid}/maps").read_text()
    assert "libubsan" in maps


@pytest.mark.parametrize(("mtu", "size", "count"), [(1500, 1472, 44), (9000, 8512, 7), (68, 9, 60)])
def test_an_edge_wraps_each_datagram_of_a_burst(rig, mtu, size, count):
    _, edge, far = rig.edge(mtu=mtu)
    worker = rig.enter_context(peer_of(edge))
    payloads = [bytes([number]) * size for number in range(count - 1)] + [b"end"]
    send_burst(worker, payloads)
    worker.send(b"")
    expected = [wrapped(payload, worker.getsockname()[1]) for payload in [*payloads, b""]]
    assert [far.recv(65535) for _ in expected] == expected


@pytest.mark.parametrize("can_segment", [True, False])
def test_workers_that_share_an_edge_get_their_own_payloads_in_order(rig, can_segment):
    panel, edge, far = rig.edge()
    # The kernel refuses to segment for a socket that sends no checksums.
    edge.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, not can_segment)
    workers = [rig.enter_context(peer_of(edge)) for _ in range(2)]
    payloads = [bytes([n]) * size for n, size in enumerate([50, 50, 7, 50, 90, 0, 0, 1472, 1472])]
    with paused(panel):
        for payload in payloads:
            far.send(addressed(workers[0], payload) + (b"padding" if len(payload) < 10 else b""))
            far.send(addressed(workers[1], payload[:99], options=b"\1\1\1\1"))
    assert [workers[0].recv(65535) for _ in payloads] == payloads
    assert [workers[1].recv(65535) for _ in payloads] == [payload[:99] for payload in payloads]


def test_a_burst_leaves_an_edge_as_one_datagram_for_each_worker(rig):
    panel, edge, far = rig.edge()
    workers = [rig.enter_context(peer_of(edge)) for _ in range(2)]
    for worker in workers:
        worker.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
    send_burst(far, [addressed(worker, bytes(1000)) for _ in range(20) for worker in workers])
    assert [len(worker.recv(65535)) for worker in workers] == [20_000, 20_000]
    assert panel.counts(1, "egress")["frames"] == 40


def test_an_edge_counts_what_no_worker_could_receive(rig):
    panel, edge, far = rig.edge()
    worker = rig.enter_context(peer_of(edge))
    good = addressed(worker, b"payload")
    unfit = [frame(), good[:41], good[:-1], addressed(worker, b"x", flags="MF")]
    unfit += [bytes(outer() / TCP()), addressed(worker, b"x", ihl=15)]
    for sent in [*unfit, good]:
        far.send(sent)
    assert worker.recv(65535) == b"payload"
    assert panel.counts(1, "egress")["losses"]["not_udp"] == len(unfit)


def test_every_loss_has_a_cause(rig):
    panel, near, far = rig.line()
    panel.wire(2, 77)
    for sent in frame(length=1515), frame(length=1514):
        near.send(sent)
    assert len(far.recv(65535)) == 1514
    panel.send_packet_out(frame(length=1515), {"port": 2})
    eventually(lambda: panel.counts(2, "egress")["losses"]["too_long"])
    panel.delete("wiring", {"port": 1})
    near.send(frame())
    far.send(frame())
    eventually(lambda: panel.counts(2, "ingress")["losses"]["no_port"])
    losses = panel.counts(1, "ingress")["losses"]
    assert {cause: n for cause, n in losses.items() if n} == {"too_long": 1, "program": 1}


def test_an_overflowing_socket_is_counted(rig):
    panel, near, _ = rig.line(mtu=16000)
    with paused(panel):
        for _ in range(3000):
            near.send(frame(length=16000))

    def accounted():
        counts = panel.counts(1, "ingress")
        return counts["frames"] + counts["losses"]["socket_full"] == 3000 and counts

    assert eventually(accounted)["losses"]["socket_full"] > 0


def test_an_unshaped_port_loses_nothing_to_a_burst_longer_than_its_queue(rig):
    panel, near, far = rig.line(egress=Shaping(queue=4))
    with paused(panel):
        for start in range(0, 200, 50):
            send_burst(near, [frame(number) for number in range(start, start + 50)])
    assert [number_of(far.recv(99)) for _ in range(200)] == list(range(200))


def test_a_full_socket_holds_frames_in_the_queue(rig):
    panel, near, _ = rig.line(mtu=9000)
    panel.set_group(1, [(CPU_PORT, copy) for copy in range(100)])
    panel.modify("wiring", {"port": 1}, "flood", {"group": 1})
    send_burst(near, [frame(number, 9000) for number in range(5)])
    numbers = [number_of(panel.receive().packet.payload) for _ in range(500)]
    assert numbers == sorted(list(range(5)) * 100)


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_a_shaped_link_is_never_early(rig, direction):
    _, near, far = rig.line(**{direction: Shaping(rate=4e6, delay=0.03)})
    start = time.monotonic()
    send_burst(near, [frame(number, 1000) for number in range(50)])
    assert [number_of(far.recv(1000)) for _ in range(50)] == list(range(50))
    assert time.monotonic() - start >= 0.03 + (50_000 - 2 * 1514) * 8 / 4e6


def test_a_saturated_link_keeps_its_order(rig):
    (first, near), (second, far) = open_tunnel(rig), open_tunnel(rig)
    shaping = Shaping(rate=20e6)
    rig.panel([Port(1, first, egress=shaping), Port(2, second, egress=shaping)]).wire(1, 2)
    for number in range(400):
        near.send(frame(number, 1000))
        if number >= 20:
            assert number_of(far.recv(1000)) == number - 20


def test_the_program_sees_a_finite_queue(rig):
    panel, near, far = rig.line(egress=Shaping(rate=1e6, queue=5))
    send_burst(near, [frame(number, 1514, GAUGE) for number in range(20)])
    assert settled(panel, 2, "egress", 20)["losses"]["queue_full"] == 13
    depths = [struct.unpack_from("!II", far.recv(1514), 14) for _ in range(7)]
    assert depths == [(0, 0), (0, 0), (0, 4), (1, 3), (2, 2), (3, 1), (4, 0)]


def test_a_new_program_drops_the_old_one_s_queue(rig):
    slow = Shaping(rate=1000, delay=60)
    panel, near, _ = rig.line(ingress=Shaping(rate=1e9), egress=slow)
    send_burst(near, [frame(number, 1514) for number in range(10)])
    settled(panel, 1, "ingress", 10)
    panel.load(program.JSON, program.P4INFO)
    counts = panel.counts(2, "egress")
    assert counts["frames"] + counts["losses"]["no_program"] == 10
    assert counts["losses"]["no_program"] > 0


@pytest.mark.parametrize(("port", "direction"), [(1, "ingress"), (2, "egress")])
def test_faults_follow_the_seed(rig, port, direction):
    def run(seed):
        faults = Shaping(loss=0.1, duplicate=0.1, reorder=0.1)
        panel, near, far = rig.line(**{direction: faults}, seed=seed)
        for start in range(0, 150, 50):
            send_burst(near, [frame(number) for number in range(start, start + 50)])
        counts = settled(panel, port, direction, 150)
        survivors = 150 - counts["losses"]["injected"]
        numbers = [number_of(far.recv(99)) for _ in range(survivors + counts["duplicated"])]
        assert len(set(numbers)) == survivors < min(150, len(numbers))
        assert numbers != sorted(numbers)
        return sorted(numbers)

    assert run(1) == run(1) != run(2)


def assert_sleeps(panel):
    tasks = Path(f"/proc/{panel.process.process.pid}/task").iterdir()
    (thread,) = (task for task in tasks if (task / "comm").read_text() == "wiresum-switch\n")

    def slept():
        before = (thread / "status").read_text()
        time.sleep(0.05)
        return (
            "(sleeping)" in before
            and before.split("voluntary")[1:]
            == ((thread / "status").read_text().split("voluntary")[1:])
        )

    eventually(slept)


def test_a_switch_sleeps_when_idle_though_its_peer_has_gone(rig):
    panel, near, far = rig.line(egress=Shaping(rate=1e7))
    far.close()
    send_burst(near, [frame(number, 1000) for number in range(50)])
    settled(panel, 2, "egress", 50)
    assert_sleeps(panel)


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@needs_root
@pytest.mark.parametrize("mtu", [1500, 9000])
def test_interfaces_carry_frames_unchanged(rig, tmp_path, mtu):
    def scenario():
        ends = []
        for n in 1, 2:
            ip(f"link add s{n} mtu {mtu} type veth peer name h{n} mtu {mtu}")
            ip(*(f"link set {end}{n} {how}" for end in "sh" for how in ("addrgenmode none", "up")))
            ends.append(rig.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW)))
            ends[-1].bind((f"h{n}", 0x88B5))
            ends[-1].settimeout(TIMEOUT)
        near, far = ends
        ports = [Port(n, Interface(f"s{n}")) for n in (1, 2)]
        panel = rig.panel(ports, address=f"unix:{tmp_path}/p4", mtu=mtu)
        panel.wire(1, 2)
        panel.wire(2, CPU_PORT)
        for number in range(2500):  # More than the ring holds.
            near.send(frame(number, mtu + 14))
            assert far.recv(65535) == frame(number, mtu + 14)
        tagged = bytes(ETHERNET / Dot1Q(vlan=5, prio=3) / bytes(mtu))
        far.send(tagged)
        assert panel.receive().packet.payload == tagged
        assert panel.counts(2, "ingress")["frames"] == 1

        with paused(panel):
            for _ in range(2500):
                near.send(frame())
        overflows = panel.counts(1, "ingress")["losses"]["socket_full"]
        assert overflows > 0
        settled(panel, 1, "ingress", 5000 - overflows)

        ip("link set s2 down")
        near.send(frame())
        eventually(lambda: panel.counts(2, "egress")["losses"]["send_failed"])
        assert_sleeps(panel)
        ip("link set s2 up")
        # The kernel tells the far end a moment later, and until then that end drops what it sends.
        eventually(lambda: b"state UP" in subprocess.check_output(["ip", "link", "show", "h2"]))
        far.send(frame(7))
        assert panel.receive().packet.payload == frame(7)

    in_new_network(scenario)


@pytest.fixture(scope="module")
def stock_prefix(sanitized, tmp_path_factory):
    library = build_stock_buffers(tmp_path_factory.mktemp("stock"))
    return [f"{word}:{library}" if word.startswith("LD_PRELOAD") else word for word in sanitized]


def test_each_worker_of_an_edge_has_a_stock_buffer_to_itself(stock_prefix):
    with Rig(stock_prefix) as rig:
        panel, edge, far = rig.edge()
        workers = [rig.enter_context(peer_of(edge)) for _ in range(4)]
        for worker in workers * 2:
            worker.send(b"hello")
            assert far.recv(2000) == wrapped(b"hello", worker.getsockname()[1])
        with paused(panel):
            for worker in workers * 150:
                worker.send(bytes(1472))
        counts = settled(panel, 1, "ingress", 608)
        assert (counts["frames"], counts["losses"]["socket_full"]) == (608, 0)


def test_a_tunnel_waits_for_room_at_its_peer_but_not_for_ever(rig):
    (first, near), inner = open_tunnel(rig), rig.enter_context(bind_udp())
    far = rig.enter_context(peer_of(inner))
    far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 20_000)
    second = Tunnel(fd=inner.fileno(), peer_port=far.getsockname()[1], peer_fd=far.fileno())
    panel = rig.panel([Port(1, first), Port(2, second)])
    panel.wire(1, 2)

    def offer():
        with paused(panel):
            for number in range(80):
                near.send(frame(number, 1400 + number))  # Unequal, so that none join a burst.

    offer()
    time.sleep(0.01)
    assert [number_of(far.recv(2000)) for _ in range(80)] == list(range(80))
    offer()
    eventually(lambda: panel.counts(2, "egress")["frames"] == 160)
    eventually(lambda: int.from_bytes(far.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36)[-4:]) > 0)
