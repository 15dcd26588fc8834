"""The machines, routers and wires of a routed network, and their addresses."""

import array
import ipaddress
import json
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from wiresum import InputError
from wiresum.controller.core.peers import Peer, label
from wiresum.testbed.routed.layout import Machine, Trunk
from wiresum.testbed.simulator.wires import Span

SERVER_PORT = 9560  # As in native/network.h.
_MOST_MACHINES = 250  # With their sites, they must fit one router's ports.
_UNSHAPED_RATE = 10**11
_LOOPBACK_DELAY, _LOOPBACK_QUEUE = 1e-5, 0.001


class Run(NamedTuple):
    """One wire, with its ends as the event loop numbers them."""

    span: Span
    ends: tuple[int, int, int, int]
    queue_bytes: int


def router_of(site: int) -> str:
    return f"router{site}"


def ip_of(number: int, ipv6: bool) -> str:
    """The event loop finds a machine by the last two bytes of its address."""
    return f"fd00::{number + 1:x}" if ipv6 else f"10.1.0.{number + 1}"


@lru_cache(maxsize=4096)
def packed(peer: Peer) -> bytes:
    """As the engine and the gateway take an address."""
    ip = ipaddress.IPv6Address(peer.ip if ":" in peer.ip else f"::ffff:{peer.ip}")
    return ip.packed + peer.udp_port.to_bytes(2)


class Wiring:
    """Each site has a router, and a trunk joins the first site's to each other's.

    A cable's two wires are neighbours in `runs`. Each machine's wire to itself comes after them.
    """

    def __init__(self, machines: Sequence[Machine], trunk: Trunk, delay: float) -> None:
        _check(machines, trunk)
        self.numbers = {machine.name: number for number, machine in enumerate(machines)}
        sites = sorted({machine.site for machine in machines})
        count = len(machines)
        self.switch_count = count + len(sites)  # A server for each machine, and then the routers.
        routers = {site: count + index for index, site in enumerate(sites)}
        self._routers = list(map(router_of, sites))
        self.runs: list[Run] = []
        for number, each in enumerate(machines):
            span = Span(each.name, 0, router_of(each.site), number, each.rate, delay)
            self._cable(span, self.switch_count + number, routers[each.site], each.queue)
        # A router's port to a machine is that one's number, and so is its port to another router.
        hub = sites[0]
        for site in sites[1:]:
            near, far = routers[hub], routers[site]
            span = Span(router_of(hub), far, router_of(site), near, trunk.rate, trunk.delay)
            self._cable(span, near, far, trunk.queue)
        for name, number in self.numbers.items():
            node = self.switch_count + number
            self._wire(Span(name, 0, name, 0, None, _LOOPBACK_DELAY), node, node, _LOOPBACK_QUEUE)
        self.next_ports = array.array(
            "H",
            (
                number if each.site == site else routers[each.site if site == hub else hub]
                for site in sites
                for number, each in enumerate(machines)
            ),
        ).tobytes()

    def graph_file(self, hosts: Collection[str]) -> bytes:
        """The links between these machines, as `wiresum probe` would find their rates."""
        nodes = {*hosts, *self._routers}
        links = [
            {"from": span.source, "to": span.target, "rate": f"{span.rate}bit"}
            for span, _, _ in self.runs
            if span.source != span.target and nodes >= {span.source, span.target}
        ]
        switches = [{"name": name} for name in self._routers]
        graph = {"version": 1, "hosts": sorted(hosts), "switches": switches, "links": links}
        return json.dumps(graph).encode()

    def _cable(self, span: Span, near: int, far: int, queue: float) -> None:
        source, port, target, far_port, rate, delay = span
        self._wire(span, near, far, queue)
        self._wire(Span(target, far_port, source, port, rate, delay), far, near, queue)

    def _wire(self, span: Span, source: int, target: int, queue: float) -> None:
        rate = span.rate or _UNSHAPED_RATE
        ends = source, span.port, target, span.target_port
        self.runs.append(Run(span._replace(rate=rate), ends, round(rate * queue / 8)))


def _check(machines: Sequence[Machine], trunk: Trunk) -> None:
    names = [machine.name for machine in machines]
    if not 0 < len(names) <= _MOST_MACHINES:
        raise InputError(f"a simulated network has 1 to {_MOST_MACHINES} machines")
    routers = {router_of(machine.site) for machine in machines}
    for name in names:
        if label(name, "a machine") != name or name in routers or names.count(name) > 1:
            raise InputError(f"each machine needs a host name of its own, which {name!r} is not")
    links: list[Machine | Trunk] = [*machines, trunk]
    for link in links:
        if not ((link.rate is None or link.rate >= 1) and 0 <= link.queue <= 60):
            raise InputError(f"a link needs a rate, and a queue of up to a minute: {link}")
