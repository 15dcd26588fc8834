"""Checks a file's entries against each other, and assigns what the file leaves out."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from ipaddress import IPv4Address

from pydantic import ValidationError

from wiresum.controller.topology.document import Document, Place
from wiresum.controller.topology.model import (
    FORMAT_VERSION,
    MAX_PORT,
    AwaitedHost,
    Host,
    LearningTopology,
    Link,
    Switch,
    Topology,
    smallest_subnet,
)
from wiresum.controller.topology.schema import Learning, LearningFile, TopologyFile
from wiresum.controller.topology.validation import Entry, suggestion, validate_as

_FIRST_IP = IPv4Address("10.0.0.1")
_FIRST_MULTICAST_IP = IPv4Address("224.0.0.0")
_FIRST_HOST_MAC = 0x02_00_00_00_00_01
_FIRST_SERVICE_MAC = 0x02_57_53_00_00_01


def resolve(document: Document, *, may_learn: bool = False) -> Topology:
    if _learns(document):
        topology = _resolve_learning(document)
        if not may_learn:
            message = "only a real cluster's controller learns hosts: give a file that lists them"
            raise document.error(("learn",), message)
        return topology
    file = validate_as(document, TopologyFile, FORMAT_VERSION)
    _check_unique(document, file)
    _assign_ports(document, file)
    _check_connected(document, file)

    given_ips = [ip for ip in (*(host.ip for host in file.hosts), file.service_ip) if ip]
    given_macs = {host.mac for host in file.hosts} | {file.service_mac}
    free_ips = _free_ips(given_ips)
    free_macs = _free_macs(_FIRST_HOST_MAC, given_macs)
    for host in file.hosts:
        host.ip, host.mac = host.ip or next(free_ips), host.mac or next(free_macs)
    hosts = tuple(Host(**dict(host)) for host in file.hosts)
    return Topology(
        hosts=hosts,
        switches=tuple(Switch(**dict(switch)) for switch in file.switches),
        links=tuple(Link(**dict(link)) for link in file.links),
        mtu=file.mtu,
        service_ip=file.service_ip or next(_free_ips([host.ip for host in hosts])),
        service_mac=file.service_mac or next(_free_macs(_FIRST_SERVICE_MAC, given_macs)),
    )


def _learns(document: Document) -> bool:
    value = document.data.get("learn") if isinstance(document.data, dict) else None
    try:
        return Learning.model_validate({"learn": value}).learn
    except ValidationError:
        raise document.error(("learn",), "expected true or false") from None


def _resolve_learning(document: Document) -> LearningTopology:
    """Assigns no port and no host's address, since those that are left out will be learned."""
    file = validate_as(document, LearningFile, FORMAT_VERSION)
    _check_unique(document, file)
    for index, link in enumerate(file.links):
        if not (link.a_port and link.b_port):
            message = "only hosts are learned: give the link's 'a_port' and 'b_port'"
            raise document.error(("links", index), message)
    for index, host in enumerate(file.hosts):
        if len(file.switches) == 1:
            host.switch = host.switch or file.switches[0].name
        if host.port and not host.switch:
            raise document.error(("hosts", index, "port"), "a port needs its 'switch'")
        if host.gateway:
            message = "hosts are learned on real interfaces, so none can have a gateway"
            raise document.error(("hosts", index, "gateway"), message)
    _claim_ports(document, file)
    _check_connected(document, file)
    given = [host.name for host in file.hosts if host.port and host.ip and host.mac]
    entries = {h.name: {key: value for key, value in h if key != "gateway"} for h in file.hosts}
    hosts = tuple(Host(**entries.pop(name)) for name in given)
    macs = {host.mac for host in file.hosts}
    return LearningTopology(
        hosts=hosts,
        awaited=tuple(AwaitedHost(**entry) for entry in entries.values()),
        switches=tuple(Switch(**dict(switch)) for switch in file.switches),
        links=tuple(Link(**dict(link)) for link in file.links),
        mtu=file.mtu,
        service_ip=file.service_ip,
        service_mac=file.service_mac or next(_free_macs(_FIRST_SERVICE_MAC, macs)),
    )


class _Claims:
    """Things that only one entry may have."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._owners: dict[str, str] = {}

    def __contains__(self, thing: str) -> bool:
        return thing in self._owners

    def claim(self, thing: str, owner: str, place: Place) -> None:
        if thing in self._owners:
            raise self._document.error(
                place, f"{thing} is used twice: by {self._owners[thing]} and by {owner}"
            )
        line = self._document.line(place)
        self._owners[thing] = f"{owner} (line {line})" if line else owner


def _check_unique(document: Document, file: TopologyFile) -> None:
    claims = _Claims(document)
    for key, label, value in (
        ("service_ip", "IP address", file.service_ip),
        ("service_mac", "MAC address", file.service_mac),
    ):
        if value:
            claims.claim(f"{label} {value}", key, (key,))
    for index, switch in enumerate(file.switches):
        claims.claim(f"the name {switch.name}", "a switch", ("switches", index))
        if switch.address:
            device = f"device {switch.device_id} at {switch.address}"
            claims.claim(device, switch.name, ("switches", index, "address"))
    for index, host in enumerate(file.hosts):
        claims.claim(f"the name {host.name}", "a host", ("hosts", index, "name"))
        for key, label in (("ip", "IP address"), ("mac", "MAC address"), ("gateway", "gateway")):
            if value := getattr(host, key):
                claims.claim(f"{label} {value}", host.name, ("hosts", index, key))


def _cable_ends(file: TopologyFile) -> Iterator[tuple[Entry, Place, str, str, str]]:
    """Each end at a switch: its entry and place, its keys for switch and port, and who plugs in."""
    for index, host in enumerate(file.hosts):
        if host.switch:
            yield host, ("hosts", index), "switch", "port", host.name
    for index, link in enumerate(file.links):
        yield link, ("links", index), "a", "a_port", f"the link to {link.b}"
        yield link, ("links", index), "b", "b_port", f"the link to {link.a}"


def _claim_ports(document: Document, file: TopologyFile) -> _Claims:
    """Checks the switches and ports that `file` gives."""
    claims = _Claims(document)
    candidates = dict.fromkeys(switch.name for switch in file.switches)
    for entry, place, switch_key, port_key, owner in _cable_ends(file):
        if (switch := getattr(entry, switch_key)) not in candidates:
            is_host = any(host.name == switch for host in file.hosts)
            hint = "; a host is attached by its own 'switch' key"
            hint = hint if is_host else suggestion(switch, candidates)
            raise document.error((*place, switch_key), f"no switch is named {switch}{hint}")
        if port := getattr(entry, port_key):
            claims.claim(f"port {port} of {switch}", owner, (*place, port_key))
    return claims


def _assign_ports(document: Document, file: TopologyFile) -> None:
    """Gives each entry of `file` the ports that it lacks."""
    claims = _claim_ports(document, file)
    candidates = {switch.name: iter(range(1, MAX_PORT + 1)) for switch in file.switches}
    for entry, place, switch_key, port_key, owner in _cable_ends(file):
        switch = getattr(entry, switch_key)
        free = (n for n in candidates[switch] if f"port {n} of {switch}" not in claims)
        if not (port := getattr(entry, port_key) or next(free, 0)):
            message = f"{switch} has no port left for {owner}: a switch has {MAX_PORT}"
            raise document.error(place, message)
        setattr(entry, port_key, port)


def _check_connected(document: Document, file: TopologyFile) -> None:
    neighbours = defaultdict(list)
    for index, link in enumerate(file.links):
        if link.a == link.b:
            raise document.error(("links", index), f"the link joins {link.a} to itself")
        neighbours[link.a].append(link.b)
        neighbours[link.b].append(link.a)
    island_of: dict[str, str] = {}
    for switch in file.switches:
        frontier = [switch.name]
        while frontier:
            if (name := frontier.pop()) not in island_of:
                island_of[name] = switch.name
                frontier += neighbours[name]

    # The island with the most hosts is the fabric, so that the error names the odd one out.
    population = Counter(island_of[host.switch] for host in file.hosts if host.switch)
    mainland = (population or Counter(island_of.values())).most_common(1)[0][0]
    for index, host in enumerate(file.hosts):
        if host.switch and island_of[host.switch] != mainland:
            message = f"host {host.name} is cut off: no links lead from {host.switch} to {mainland}"
            raise document.error(("hosts", index), message)
    for index, switch in enumerate(file.switches):
        if island_of[switch.name] != mainland:
            message = f"switch {switch.name} is cut off: no links lead from it to {mainland}"
            raise document.error(("switches", index), message)


def _free_ips(taken: list[IPv4Address]) -> Iterator[IPv4Address]:
    """Unused addresses, nearest first, so that they are on any subnet that has room for them."""
    seen = set(taken)
    subnet = smallest_subnet(taken or [_FIRST_IP])
    while True:
        # Above the hosts first: the addresses below them tend to be routers.
        end = int(min(subnet[-1], _FIRST_MULTICAST_IP))
        above = range(int(max(seen, default=subnet.network_address)) + 1, end)
        below = range(end - 1, int(subnet[0]), -1)
        for address in map(IPv4Address, itertools.chain(above, below)):
            if address not in seen:
                seen.add(address)
                yield address
        subnet = subnet.supernet()


def _free_macs(first: int, taken: Container[str | None]) -> Iterator[str]:
    macs = (number.to_bytes(6).hex(":") for number in itertools.count(first))
    return (mac for mac in macs if mac not in taken)
