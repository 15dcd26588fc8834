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
    """A host or a switch of a graph.

    name: What edges and jobs call it.
    mode: None for a host. A switch can "forward", or also "copy", or also "sum".
    buffer: The most bytes that a host may keep waiting for others; None for no limit.
    """

    name: str
    mode: SwitchMode | None = None
    buffer: int | None = None


@dataclass(frozen=True)
class Edge:
    """A one-way link from the node named `source` to the node named `target`.

    rate: In bits of payload per second.
    delay: In seconds.
    """

    source: str
    target: str
    rate: float
    delay: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.rate < math.inf and 0 <= self.delay < math.inf):
            raise InputError(
                f"the link from {self.source} to {self.target} needs a positive rate and a delay "
                f"from 0 on, not {self.rate:g} bit/s and {self.delay:g} s"
            )


@dataclass(frozen=True)
class Graph:
    """The network that a plan is made for. `fabric_graph` makes one from a topology.

    nodes: The hosts and switches.
    edges: The links. At most one leads from one node to another.
    next_hop: Given a switch and a host, the next node on the way. None if the plan may choose.
    """

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    next_hop: Callable[[str, str], str] | None = field(default=None, compare=False)

    @cached_property
    def hosts(self) -> tuple[str, ...]:
        """The hosts' names, in the order of `nodes`."""
        return tuple(node.name for node in self.nodes if node.mode is None)

    @cached_property
    def index(self) -> Mapping[str, int]:
        """Each node's position in `nodes`, by its name."""
        return {node.name: number for number, node in enumerate(self.nodes)}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the names, buffers, links, rates and delays, in any order.

        A schedule records it. Modes are left out: a plan that only forwards suits switches that
        could do more.
        """
        lines = [f"{node.name} {node.mode is None} {node.buffer}" for node in self.nodes]
        lines += [f"{e.source} {e.target} {e.rate:.9g} {e.delay:.9g}" for e in self.edges]
        return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


def fabric_graph(topology: Topology, *, rate: int | None = None) -> Graph:
    """The graph of a topology, whose switches only forward, along the controller's routes.

    `rate`, in bits per second, is for links that have none. Of parallel cables, only the slowest
    counts.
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
