"""IPv4 and ARP that belong to no job."""

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_Router_Alert, fragment
from scapy.layers.l2 import ARP, Ether

from support.bench import CHILD, UP, ip_behind, mac_behind, number
from support.packets import SERVICE_IP, SERVICE_MAC
from wiresum.p4 import SERVICE_PORT

FROM_HOST = Ether(src=mac_behind(1), dst=SERVICE_MAC)
TO_HOST = Ether(src=mac_behind(1), dst=mac_behind(2))
DATAGRAM = UDP(sport=5000, dport=5001) / b"ordinary"
# What a later fragment holds may look like a UDP header with the service's port.
LOOKALIKE = UDP(sport=5000, dport=5001) / (SERVICE_PORT.to_bytes(2) * 800)


def ip(**fields):
    return IP(**{"src": ip_behind(1), "dst": ip_behind(2)} | fields)


@pytest.mark.parametrize(
    "body",
    [DATAGRAM, TCP(sport=SERVICE_PORT, dport=SERVICE_PORT) / bytes(8960), ICMP()],
    ids=["UDP", "jumbo TCP on the service's port", "ICMP"],
)
def test_ipv4_reaches_a_host_with_its_mac_address(bench, body):
    assert bench.send_frame(1, FROM_HOST / ip() / body) == [(2, bytes(TO_HOST / ip(ttl=63) / body))]
    assert bench.events() == {}


def test_longest_prefix_picks_the_next_switch(bench):
    bench.switch.insert(
        "routes", {"destination": (number("10.0.0.0"), 8)}, "to_switch", {"port": UP}
    )
    for destination, port in [("10.0.4.77", CHILD), ("10.9.9.9", UP)]:
        expected = bytes(FROM_HOST / ip(dst=destination, ttl=63) / DATAGRAM)
        assert bench.send_frame(1, FROM_HOST / ip(dst=destination) / DATAGRAM) == [(port, expected)]


def test_header_with_options_passes_untouched(bench):
    packet = ip(options=[IPOption_Router_Alert()]) / DATAGRAM
    assert bench.send_frame(1, FROM_HOST / packet) == [(2, bytes(TO_HOST / packet))]


def test_fragments_pass(bench):
    left = [bench.send_frame(1, FROM_HOST / piece) for piece in fragment(ip() / LOOKALIKE, 600)]
    pieces = fragment(ip(ttl=63) / LOOKALIKE, 600)
    assert len(pieces) == 3
    assert left == [[(2, bytes(TO_HOST / piece))] for piece in pieces]


UNDELIVERABLE = {
    "no route": (ip(dst="10.9.9.9") / DATAGRAM, "dropped_no_route"),
    "last hop spent": (ip(ttl=1) / DATAGRAM, "dropped_no_route"),
    "bad checksum": (ip(chksum=1) / DATAGRAM, "dropped_malformed"),
    "not version 4": (ip(version=6) / DATAGRAM, "dropped_malformed"),
    "header too short": (ip(ihl=4) / DATAGRAM, "dropped_malformed"),
    "UDP on the reserved port": (ip() / UDP(sport=SERVICE_PORT, dport=53), "dropped_malformed"),
    "service address as source": (ip(src=SERVICE_IP) / DATAGRAM, "dropped_not_member"),
}


@pytest.mark.parametrize("case", UNDELIVERABLE)
def test_undeliverable_ipv4_is_counted(bench, case):
    packet, event = UNDELIVERABLE[case]
    assert bench.send_frame(1, FROM_HOST / packet) == []
    assert bench.events() == {event: 1}


def test_other_protocols_are_ignored(bench):
    assert bench.send_frame(1, Ether(src=mac_behind(1), dst=SERVICE_MAC, type=0x86DD) / b"6") == []
    assert bench.events() == {}


def ask_arp(bench, **changes):
    bench.switch.insert(
        "neighbours", {"ip": number(SERVICE_IP)}, "answer", {"mac": number(SERVICE_MAC)}
    )
    fields = {"hwsrc": mac_behind(2), "psrc": ip_behind(2), "pdst": SERVICE_IP} | changes
    return bench.send_frame(2, Ether(src=mac_behind(2), dst="ff:ff:ff:ff:ff:ff") / ARP(**fields))


def test_arp_is_answered_on_the_port_that_asked(bench):
    reply = Ether(src=SERVICE_MAC, dst=mac_behind(2)) / ARP(
        op="is-at", hwsrc=SERVICE_MAC, psrc=SERVICE_IP, hwdst=mac_behind(2), pdst=ip_behind(2)
    )
    assert ask_arp(bench) == [(2, bytes(reply))]


@pytest.mark.parametrize(
    "changes",
    [{"pdst": "10.9.9.9"}, {"op": "is-at"}, {"psrc": "0.0.0.0"}, {"psrc": SERVICE_IP}],
    ids=["unknown address", "reply", "probe", "announcement"],
)
def test_arp_that_needs_no_answer(bench, changes):
    assert ask_arp(bench, **changes) == []


def test_ports_count_packets_and_bytes(bench):
    frame = bytes(FROM_HOST / ip() / DATAGRAM)
    bench.send_frame(1, frame)
    bench.send_frame(1, FROM_HOST / ip(ttl=1) / DATAGRAM)
    assert bench.switch.counters("port_received", [1, 2]) == [(2, 2 * len(frame)), (0, 0)]
    assert bench.switch.counters("port_sent", [1, 2]) == [(0, 0), (1, len(frame))]
