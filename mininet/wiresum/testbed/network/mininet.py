"""Mininet hosts and veth cables, for any kind of switch: ours, BMv2 or kernel bridges.

The switches' ends of all cables live in one more namespace. Nothing is made in the machine's own,
so fabrics cannot clash over names or ports, and the kernel removes every interface once the last
process is gone.
"""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from wiresum import Error, InputError, p4
from wiresum.controller.topology import Host, Link, Topology
from wiresum.softswitch.config import HOST_QUEUE, Interface
from wiresum.testbed.network import HOST_INTERFACE, cable_ends, enter_namespace
from wiresum.testbed.network.tools import OFFLOAD_FROM_RATE, run_tool, shaper
from wiresum.testbed.processes.children import Children

_LOSS_STEPS = 10**9
# With checksums left to the hardware, frames reach a software switch without any.
_NO_OFFLOADS = ("tx", "off", "rx", "off", "sg", "off", "tso", "off", "gso", "off", "gro", "off")
_UDP_OFFLOADS = ("tx", "on", "rx", "on", "sg", "on", "gso", "on")
_ALL_OFFLOADS = (*_UDP_OFFLOADS, "tso", "on")
_FIRST_LINUX_WITH_UDP_BURSTS = (6, 2)
_NO_IPV6 = "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6"


def interface_name(switch_number: int, port: int) -> str:
    return f"s{switch_number}-eth{port}"


class MininetNetwork:
    hosts_shape_egress = True

    def __init__(self, topology: Topology, children: Children) -> None:
        hosts = tuple(replace(host, gateway=None) for host in topology.hosts)
        self.topology = replace(topology, hosts=hosts)
        self.host_namespaces: dict[str, int] = {}
        self.switch_namespace: int | None = None
        self._numbers = {switch.name: n for n, switch in enumerate(topology.switches, 1)}
        self._offloaded: set[tuple[str, int]] = set()
        self._children = children
        self._net = _empty_mininet()
        try:
            self._build()
            self._configure_switch_ports()
            for host in hosts:
                self._configure_host(host)
        except BaseException:
            self.close()
            raise

    def wire(self, switch: str, port: int) -> Interface:
        return Interface(
            interface_name(self._numbers[switch], port), (switch, port) in self._offloaded
        )

    def shape_switch_ports(self) -> None:
        """Limits each port's egress to its link's rate, for switches that cannot."""
        shapers = [
            self._shaper(self.wire(end.switch, end.port).name, end.cable.rate)
            for end in cable_ends(self.topology)
            if end.cable.rate
        ]
        _run(self.switch_namespace, ["tc", "-batch", "-"], shapers)

    def add_loss(self, loss: float) -> None:
        """Drops frames on each link in each direction, for switches that cannot.

        Packet sockets see a frame before the ingress hook does, so a frame bound for a switch
        is dropped as it leaves.
        """
        for namespace in self.host_namespaces.values():
            _drop(namespace, [HOST_INTERFACE], ["ingress", "egress"], loss)
        ends = (end for end in cable_ends(self.topology) if not isinstance(end.cable, Host))
        trunks = [self.wire(end.switch, end.port).name for end in ends]
        _drop(self.switch_namespace, trunks, ["egress"], loss)

    def bridge(self, loss: float) -> None:
        """Makes each switch a kernel bridge. Cables that would close a loop are left unused."""
        import networkx

        topology = self.topology
        graph = networkx.Graph((link.a, link.b, {"link": link}) for link in topology.links)
        tree = [graph.edges[edge]["link"] for edge in networkx.minimum_spanning_tree(graph).edges]
        commands = [f"link add br{number} up type bridge" for number in self._numbers.values()]
        for end in cable_ends(topology):
            name = self.wire(end.switch, end.port).name
            if isinstance(end.cable, Host) or end.cable in tree:
                commands.append(f"link set dev {name} master br{self._numbers[end.switch]}")
        _run(self.switch_namespace, ["ip", "-batch", "-"], commands)
        self.shape_switch_ports()
        if loss:
            # Offloads stay off, or one drop would take a whole burst.
            self.add_loss(loss)
        else:
            self._offload(_ALL_OFFLOADS)

    def offload_udp(self) -> None:
        """Lets bursts of datagrams cross fast cables in one piece, for the embedded switch."""
        release = re.findall(r"\d+", os.uname().release)[:2]
        if tuple(map(int, release)) >= _FIRST_LINUX_WITH_UDP_BURSTS:
            self._offload(_UDP_OFFLOADS)

    def set_cut(self, link: Link, cut: bool) -> None:
        """Drops every frame, and leaves the interfaces up, so that only probes can tell."""
        ends = self.wire(link.a, link.a_port).name, self.wire(link.b, link.b_port).name
        table = f"netdev cut-{ends[0]}"
        chains = [
            f'chain {name} {{ type filter hook egress device "{name}" priority 0; policy drop; }}'
            for name in ends
        ]
        mend = [f"add table {table}", f"delete table {table}"]
        lines = [*mend, f"table {table} {{", *chains, "}"] if cut else mend
        _run(self.switch_namespace, ["nft", "-f", "-"], lines)

    def close(self) -> None:
        self._children.end([node.shell for node in self._net.hosts], grace=0)
        while self._net.hosts:
            self._net.hosts.pop().terminate()

    def _offload(self, settings: Sequence[str]) -> None:
        for end in cable_ends(self.topology):
            if not end.cable.rate or end.cable.rate >= OFFLOAD_FROM_RATE:
                self._offloaded.add((end.switch, end.port))
                _set_offloads(self.switch_namespace, self.wire(end.switch, end.port).name, settings)
                if isinstance(end.cable, Host):
                    _set_offloads(self.host_namespaces[end.cable.name], HOST_INTERFACE, settings)

    def _build(self) -> None:
        # No host can have this name.
        switches = self._add_node("_switches")
        self.switch_namespace = switches.pid
        cables = []
        for host in self.topology.hosts:
            node = self._add_node(host.name)
            self.host_namespaces[host.name] = node.pid
            cables.append((self.wire(host.switch, host.port), node, Interface(HOST_INTERFACE)))
        for link in self.topology.links:
            cables.append(
                (self.wire(link.a, link.a_port), switches, self.wire(link.b, link.b_port))
            )
        for near, node, far in cables:
            try:
                self._net.addLink(switches, node, intfName1=near.name, intfName2=far.name)
            except Exception as error:  # Mininet raises nothing narrower.
                raise Error(f"Mininet: {' '.join(str(error).split())}") from None

    def _add_node(self, name: str) -> Any:
        node = self._net.addHost(name, ip=None)
        self._children.adopt(node.shell)
        node.cmd(_NO_IPV6)
        return node

    def _configure_switch_ports(self) -> None:
        names = [self.wire(end.switch, end.port).name for end in cable_ends(self.topology)]
        links = [f"link set dev {name} mtu {self.topology.mtu} up" for name in names]
        _run(self.switch_namespace, ["ip", "-batch", "-"], ["link set dev lo up", *links])
        for name in names:
            _set_offloads(self.switch_namespace, name, _NO_OFFLOADS)

    def _configure_host(self, host: Host) -> None:
        topology, namespace = self.topology, self.host_namespaces[host.name]
        device = f"dev {HOST_INTERFACE}"
        neighbours = {other.ip: other.mac for other in topology.hosts if other is not host}
        neighbours[topology.service_ip] = topology.service_mac
        commands = [
            "link set dev lo up",
            f"link set {device} address {host.mac} mtu {topology.mtu} up",
            f"address add {host.ip}/{topology.subnet.prefixlen} {device}",
            f"route replace {topology.subnet} {device}",
            *(
                f"neigh add {ip} lladdr {mac} {device} nud permanent"
                for ip, mac in neighbours.items()
            ),
        ]
        _run(namespace, ["ip", "-batch", "-"], commands)
        _set_offloads(namespace, HOST_INTERFACE, _NO_OFFLOADS)
        if host.rate:
            _run(namespace, ["tc", "-batch", "-"], [self._shaper(HOST_INTERFACE, host.rate)])

    def _shaper(self, interface: str, rate: int) -> str:
        frame = self.topology.mtu + p4.ETHERNET_BYTES
        return shaper(interface, rate, frame, HOST_QUEUE * frame)


def _empty_mininet() -> Any:
    # Mininet would wait for ever on a shell that could not get its namespaces.
    try:
        _run(None, ["mnexec", "-n", "true"])
    except Error as error:
        raise InputError(
            f"--fabric mininet needs to make namespaces; a container must be privileged ({error})"
        ) from None
    logger_class = logging.getLoggerClass()
    try:
        from mininet.net import Mininet
    except ImportError as error:
        raise InputError(f"Mininet does not load ({error}): install wiresum[mininet]") from None
    finally:
        logging.setLoggerClass(logger_class)  # Importing Mininet replaces it.
    Mininet.inited = True  # Skips the step that raises system-wide sysctls for good.
    return Mininet(controller=None, build=False)


def _set_offloads(namespace: int | None, interface: str, settings: Sequence[str]) -> None:
    _run(namespace, ["ethtool", "-K", interface, *settings])


def _drop(namespace: int | None, interfaces: list[str], hooks: list[str], loss: float) -> None:
    rule = f"numgen random mod {_LOSS_STEPS} <= {max(round(loss * _LOSS_STEPS) - 1, 0)} drop"
    chains = [
        f'chain {hook}-{name} {{ type filter hook {hook} device "{name}" priority 0; {rule}; }}'
        for name in interfaces
        for hook in hooks
    ]
    _run(namespace, ["nft", "-f", "-"], ["table netdev loss {", *chains, "}"])


def _run(namespace: int | None, command: Sequence[str], lines: Iterable[str] = ()) -> None:
    run_tool(enter_namespace(namespace), command, lines)
