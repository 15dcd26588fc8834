"""The network that a plan is made for: hosts, switches and one-way links."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from wiresum import InputError
from wiresum.controller.topology import Topology
from wiresum.controller.topology.network import Network

SwitchMode = Literal["forward", "copy", "sum"]
"""What a switch can do. Each mode includes those before it."""


@dataclass(frozen=True)
class Node:
    name: str
    mode: SwitchMode | None = None
    """None for a host."""
    buffer: int | None = None
    """The most bytes that a host may keep waiting for others."""


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    rate: float
    """Bits per second."""
    delay: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.rate < math.inf and 0 <= self.delay < math.inf):
            raise InputError(
                f"the link from {self.source} to {self.target} needs a positive rate and a delay "
                f"from 0 on, not {self.rate:g} bit/s and {self.delay:g} s"
            )


@dataclass(frozen=True)
class Graph:
    """At most one edge leads from one node to another."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    next_hop: Callable[[str, str], str] | None = field(default=None, compare=False)
    """Where a switch sends traffic for a host, if the plan cannot choose."""

    @cached_property
    def hosts(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes if node.mode is None)

    @cached_property
    def index(self) -> Mapping[str, int]:
        return {node.name: number for number, node in enumerate(self.nodes)}

    @cached_property
    def fingerprint(self) -> str:
        """Covers names, buffers, links, rates and delays, in any order.

        Modes are left out: a plan that only forwards suits switches that could do more.
        """
        lines = [f"{node.name} {node.mode is None} {node.buffer}" for node in self.nodes]
        lines += [f"{e.source} {e.target} {e.rate:.9g} {e.delay:.9g}" for e in self.edges]
        return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


def fabric_graph(topology: Topology, *, rate: int | None = None) -> Graph:
    """A fabric with the controller's routes, whose switches only forward.

    `rate` is for links that have none. Of parallel cables, only the slowest counts.
    """
    cables = [(host.name, host.switch, host.rate, host.delay) for host in topology.hosts]
    cables += [(link.a, link.b, link.rate, link.delay) for link in topology.links]
    edges: dict[tuple[str, str], Edge] = {}
    for a, b, own_rate, delay in cables:
        speed = own_rate or rate
        if speed is None:
            raise InputError(
                f"the link between {a} and {b} has no rate: give it one in the topology, "
                "or use --rate"
            )
        for ends in ((a, b), (b, a)):
            if ends not in edges or speed < edges[ends].rate:
                edges[ends] = Edge(*ends, speed, delay)
    network = Network(topology)

    def next_hop(switch: str, name: str) -> str:
        host = topology.host_by_name[name]
        return name if host.switch == switch else network.next_hop(switch, host)[1]

    nodes = [Node(host.name) for host in topology.hosts]
    nodes += [Node(switch.name, "forward") for switch in topology.switches]
    return Graph(tuple(nodes), tuple(edges.values()), next_hop)
