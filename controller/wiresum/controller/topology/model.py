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
    """A machine that runs workers, and its link to a switch.

    name: What ranks join as.
    ip: Its address on the fabric.
    mac: In lower case, with colons.
    switch: The name of the switch that it is cabled to.
    port: That switch's port, from 1.
    rate: Of its link, in bits per second each way; None if unlimited or unknown.
    delay: Of its link, in seconds each way.
    gateway: The `ip:port` of the switch's port, where that is a UDP socket and not an interface.
    """

    name: str
    ip: IPv4Address
    mac: str
    switch: str
    port: int
    rate: int | None = None
    delay: float = 0.0
    gateway: str | None = None


@dataclass(frozen=True, kw_only=True)
class Switch:
    """A switch. One of `memory` and `slots` may limit its pool, in place of the fabric's limit.

    name: What hosts and links call it.
    address: Its P4Runtime server, as `host:port` or `unix:PATH`. A testbed fills it in.
    device_id: Its P4Runtime device id.
    memory: The bytes for its slots and tickets.
    slots: Its exact number of slots.
    aggregate: If False, it only forwards.
    kind: What reports call it. A `bmv2` switch marks packets by its links' rates.
    """

    name: str
    address: str | None = None
    device_id: int = 1
    memory: int | None = None
    slots: int | None = None
    aggregate: bool = True
    kind: str = "p4runtime"


@dataclass(frozen=True, kw_only=True)
class Link:
    """A cable from port `a_port` of the switch named `a` to port `b_port` of the switch `b`.

    rate: In bits per second each way; None if unlimited or unknown.
    delay: In seconds each way.
    """

    a: str
    a_port: int
    b: str
    b_port: int
    rate: int | None = None
    delay: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Topology:
    """A connected fabric, with every port and address filled in. `load_topology` makes one.

    hosts: The machines, each with its link to a switch.
    switches: The switches.
    links: The cables between switches.
    service_ip: The address to which workers send every packet, at UDP port SERVICE_PORT.
    service_mac: The MAC address with which switches answer ARP for it.
    mtu: Of every link, in bytes. It selects the standard or the jumbo P4 profile.
    """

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
        """Each host, by its name."""
        return {host.name: host for host in self.hosts}

    @cached_property
    def switch_by_name(self) -> Mapping[str, Switch]:
        """Each switch, by its name."""
        return {switch.name: switch for switch in self.switches}

    @cached_property
    def subnet(self) -> IPv4Network:
        """The smallest network that holds every host and the service address."""
        return smallest_subnet([self.service_ip, *(host.ip for host in self.hosts)])


@dataclass(frozen=True, kw_only=True)
class AwaitedHost:
    """A host of which a file gives only a part. The fields are as in `Host`."""

    name: str
    ip: IPv4Address | None = None
    mac: str | None = None
    switch: str | None = None
    port: int | None = None
    rate: int | None = None
    delay: float = 0.0


@dataclass(frozen=True, kw_only=True)
class LearningTopology(Topology):
    """A fabric whose controller adds to `hosts` each machine on which a worker starts."""

    awaited: tuple[AwaitedHost, ...] = ()


def smallest_subnet(addresses: Iterable[IPv4Address]) -> IPv4Network:
    """The smallest network that holds the addresses, none as its first or its broadcast address."""
    numbers = sorted(map(int, addresses))
    host_bits = ((numbers[0] - 1) ^ (numbers[-1] + 1)).bit_length()
    return IPv4Network((numbers[0], 32 - host_bits), strict=False)
