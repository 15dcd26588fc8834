"""A resolved topology: every port and every address on the fabric is filled in.

Rates are in bits per second, delays in seconds and memory in bytes. A link's rate and delay hold
in each direction. MAC addresses are lower case with colons.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network

from wiresum import p4

FORMAT_VERSION = 1
MIN_MTU = 1500
JUMBO_MTU = p4.JUMBO.least_mtu
MAX_MTU = 9216
MAX_PORT = 509
SERVICE_PORT = p4.SERVICE_PORT


@dataclass(frozen=True, kw_only=True)
class Host:
    """A machine that runs workers, and its link to `port` of `switch`."""

    name: str
    ip: IPv4Address
    mac: str
    switch: str
    port: int
    rate: int | None = None
    delay: float = 0.0
    gateway: str | None = None
    """The `ip:port` of the edge port, where that is a UDP socket and not an interface."""


@dataclass(frozen=True, kw_only=True)
class Switch:
    """A switch. At most one of `memory` and `slots` limits its pool."""

    name: str
    address: str | None = None
    """The P4Runtime server, as `host:port` or `unix:PATH`. A testbed fills it in."""
    device_id: int = 1
    memory: int | None = None
    slots: int | None = None
    aggregate: bool = True
    kind: str = "p4runtime"
    """What reports call the switch. With `bmv2`, it marks by the link's rate."""


@dataclass(frozen=True, kw_only=True)
class Link:
    """A cable between the switches named `a` and `b`."""

    a: str
    a_port: int
    b: str
    b_port: int
    rate: int | None = None
    delay: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Topology:
    """A connected fabric. Workers send every packet to `service_ip`, UDP port SERVICE_PORT."""

    hosts: tuple[Host, ...]
    switches: tuple[Switch, ...]
    links: tuple[Link, ...]
    service_ip: IPv4Address
    service_mac: str
    mtu: int = MIN_MTU

    @property
    def jumbo(self) -> bool:
        """Whether the MTU has room for the jumbo P4 profile."""
        return self.mtu >= JUMBO_MTU

    @cached_property
    def host_by_name(self) -> Mapping[str, Host]:
        return {host.name: host for host in self.hosts}

    @cached_property
    def switch_by_name(self) -> Mapping[str, Switch]:
        return {switch.name: switch for switch in self.switches}

    @cached_property
    def subnet(self) -> IPv4Network:
        """The smallest network that holds every host and the service address."""
        return smallest_subnet([self.service_ip, *(host.ip for host in self.hosts)])


def smallest_subnet(addresses: Iterable[IPv4Address]) -> IPv4Network:
    """The smallest network that holds the addresses, none as its first or its broadcast address."""
    numbers = sorted(map(int, addresses))
    host_bits = ((numbers[0] - 1) ^ (numbers[-1] + 1)).bit_length()
    return IPv4Network((numbers[0], 32 - host_bits), strict=False)
