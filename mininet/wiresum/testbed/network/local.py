"""The `local` fabric's cables: a UDP socket on loopback for each switch port."""

import socket
from dataclasses import replace

from wiresum import Error
from wiresum.controller.topology import Link, Topology
from wiresum.softswitch.config import Edge, Tunnel
from wiresum.softswitch.launch import bind_udp
from wiresum.testbed.network import cable_ends, edge_of

_NOWHERE = ("", 0)


class LocalNetwork:
    """The sockets stay open here, so that a restarted switch gets the same ones."""

    switch_namespace: int | None = None
    hosts_shape_egress = False

    def __init__(self, topology: Topology) -> None:
        self.host_namespaces: dict[str, int] = {}
        self._sockets: dict[tuple[str, int], socket.socket] = {}
        try:
            self._sockets[_NOWHERE] = bind_udp()
            for end in cable_ends(topology):
                self._sockets[end.switch, end.port] = bind_udp()
        except OSError as error:
            self.close()
            raise Error(f"cannot open a socket for each switch port: {error.strerror}") from None

        self._wires: dict[tuple[str, int], Tunnel | Edge] = {}
        for link in topology.links:
            a, b = (link.a, link.a_port), (link.b, link.b_port)
            for near, far in ((a, b), (b, a)):
                own, peer = self._sockets[near], self._sockets[far]
                self._wires[near] = Tunnel(
                    fd=own.fileno(), peer_port=peer.getsockname()[1], peer_fd=peer.fileno()
                )
        hosts = []
        for host in topology.hosts:
            edge = self._sockets[host.switch, host.port]
            hosts.append(replace(host, gateway="{}:{}".format(*edge.getsockname())))
            self._wires[host.switch, host.port] = edge_of(topology, host, edge.fileno())
        self.topology = replace(topology, hosts=tuple(hosts))

    def wire(self, switch: str, port: int) -> Tunnel | Edge:
        return self._wires[switch, port]

    def set_cut(self, link: Link, cut: bool) -> None:
        """Cuts a link by connecting both of its sockets to one that nobody reads."""
        ends = self._sockets[link.a, link.a_port], self._sockets[link.b, link.b_port]
        for near, far in (ends, ends[::-1]):
            near.connect((self._sockets[_NOWHERE] if cut else far).getsockname())

    def close(self) -> None:
        for bound in self._sockets.values():
            bound.close()
