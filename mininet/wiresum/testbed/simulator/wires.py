"""The directions of a topology's cables, their faults and their counters."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from wiresum import InputError
from wiresum.controller.topology import Topology
from wiresum.softswitch.sockets import edge_header
from wiresum.testbed.network import edge_of
from wiresum.testbed.simulator._network import Network
from wiresum.testbed.simulator.clock import nanoseconds


@dataclass(frozen=True, kw_only=True)
class Faults:
    """The chance of each fault for each frame on a wire, and the longest delays in seconds.

    A frame that is reordered is held for up to `reorder_delay`, and a late one for up to
    `late_delay`. A corrupt frame has damage that its link's own check did not catch.
    """

    loss: float = 0.0
    duplicate: float = 0.0
    reorder: float = 0.0
    corrupt: float = 0.0
    late: float = 0.0
    reorder_delay: float = 0.001
    late_delay: float = 1.0

    @cached_property
    def plan(self) -> tuple[float, ...]:
        """The fields in the event loop's order and units, once they have been checked."""
        chances = (self.loss, self.duplicate, self.reorder, self.corrupt, self.late)
        if not all(0 <= chance <= 1 for chance in chances):
            raise InputError(f"the chance of a fault must be from 0 to 1: {self}")
        return *chances, nanoseconds(self.reorder_delay), nanoseconds(self.late_delay)


class WireCounts(NamedTuple):
    """What a wire has carried, and how many frames met a full queue or each of the `Faults`."""

    frames: int
    bytes: int
    queue_full: int
    lost: int
    duplicated: int
    reordered: int
    corrupted: int
    late: int
    queued: int  # Waiting now. The rest are totals.


class Span(NamedTuple):
    """Where a wire runs. A host's port is 0."""

    source: str
    port: int
    target: str
    target_port: int
    rate: int | None
    delay: float


class Wire:
    """One direction of a cable."""

    def __init__(self, network: Network, number: int, span: Span) -> None:
        self.span = span
        self._network = network
        self.number = number

    def set_faults(self, faults: Faults) -> None:
        """Replaces the faults of the frames that enter the wire from now on."""
        self._network.set_faults(self.number, faults.plan)

    def counts(self) -> WireCounts:
        """The wire's totals since the simulation began."""
        return WireCounts._make(self._network.counts(self.number))

    def __str__(self) -> str:
        return f"{self.span.source}>{self.span.target}"


class Wiring(NamedTuple):
    """A topology as the event loop wants it. A cable's two wires are neighbours."""

    host_numbers: dict[str, int]
    host_headers: bytes
    spans: list[Span]
    ends: list[tuple[int, int, int, int]]


@lru_cache(maxsize=256)
def wire_up(topology: Topology) -> Wiring:
    """Numbers the topology's nodes and wires."""
    switches = {switch.name: number for number, switch in enumerate(topology.switches)}
    hosts = {host.name: number for number, host in enumerate(topology.hosts)}
    cables = [
        (len(switches) + hosts[h.name], Span(h.name, 0, h.switch, h.port, h.rate, h.delay))
        for h in topology.hosts
    ]
    cables += [
        (switches[link.a], Span(link.a, link.a_port, link.b, link.b_port, link.rate, link.delay))
        for link in topology.links
    ]
    spans, ends = [], []
    for near, span in cables:
        source, port, target, far_port, rate, delay = span
        spans += [span, Span(target, far_port, source, port, rate, delay)]
        ends += [(near, port, switches[target], far_port), (switches[target], far_port, near, port)]
    headers = b"".join(edge_header(edge_of(topology, host, fd=-1)) for host in topology.hosts)
    return Wiring(hosts, headers, spans, ends)
