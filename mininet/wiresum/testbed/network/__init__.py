"""Hosts and cables, with no switches yet.

`local` makes them of loopback sockets, and `mininet` of namespaces and veth pairs. Both are a
`Network`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from wiresum.controller.topology import SERVICE_PORT, Host, Link, Topology
from wiresum.softswitch.config import Edge, Interface, Tunnel

HOST_INTERFACE = "eth0"


@dataclass(frozen=True)
class CableEnd:
    switch: str
    port: int
    cable: Host | Link
    neighbour: str
    """The host or switch at the other end."""


def cable_ends(topology: Topology) -> Iterator[CableEnd]:
    for host in topology.hosts:
        yield CableEnd(host.switch, host.port, host, host.name)
    for link in topology.links:
        yield CableEnd(link.a, link.a_port, link, link.b)
        yield CableEnd(link.b, link.b_port, link, link.a)


def edge_of(topology: Topology, host: Host, fd: int) -> Edge:
    """The port that stands in for the host's network stack."""
    return Edge(
        fd=fd,
        host_mac=host.mac,
        host_ip=str(host.ip),
        destination_mac=topology.service_mac,
        destination_ip=str(topology.service_ip),
        destination_port=SERVICE_PORT,
    )


def enter_namespace(pid: int | None) -> Sequence[str]:
    """What to put before a command to run it in the namespaces of a Mininet node, if any."""
    return () if pid is None else ("mnexec", "-a", str(pid))


class Network(Protocol):
    """What a fabric and its switches need of a network."""

    topology: Topology
    host_namespaces: dict[str, int]
    switch_namespace: int | None
    hosts_shape_egress: bool

    def wire(self, switch: str, port: int) -> Interface | Tunnel | Edge: ...

    def set_cut(self, link: Link, cut: bool) -> None: ...

    def close(self) -> None: ...
