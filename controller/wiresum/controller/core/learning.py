"""Adds to a topology the hosts that it leaves to be learned. What the file gives always wins."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address

from wiresum import InputError
from wiresum.controller.core.peers import long_label
from wiresum.controller.topology import Host, Topology
from wiresum.controller.topology.model import AwaitedHost, LearningTopology
from wiresum.controller.topology.network import End, ends_of


@dataclass(frozen=True, kw_only=True)
class Sighting:
    """A machine that has shown that it is cabled to a port."""

    hostname: str
    chosen_name: str | None  # as its worker asked to be called
    ip: IPv4Address
    mac: str
    end: End


def with_hosts(declared: Topology, learned: Iterable[Host]) -> Topology:
    """The topology with those of the `learned` hosts that it has room for, earlier ones first."""
    if not isinstance(declared, LearningTopology):
        return declared
    awaited, owners = {host.name: host for host in declared.awaited}, _owners(declared)
    hosts = list(declared.hosts)
    for host in learned:
        if not _problem(declared, owners, awaited.get(host.name), host):
            entry = awaited.get(host.name, AwaitedHost(name=host.name))
            hosts.append(replace(host, rate=entry.rate, delay=entry.delay))
            owners.update(dict.fromkeys(_possessions(host), f"host {host.name}"))
            owners[f"the name {host.name}"] = "another host"
    return replace(declared, hosts=tuple(hosts))


def identify(declared: LearningTopology, learned: Sequence[Host], seen: Sighting) -> Host:
    """The host that was seen. Raises InputError if that contradicts the topology."""
    host = Host(name="", ip=seen.ip, mac=seen.mac, switch=seen.end[0], port=seen.end[1])
    name = seen.chosen_name or _name(declared, learned, host, seen.hostname)
    entry = next((each for each in declared.awaited if each.name == name), None)
    host = replace(host, name=name)
    if problem := _problem(declared, _owners(declared), entry, host):
        raise InputError(f"host {name} does not fit the topology: {problem}")
    return replace(host, rate=entry.rate, delay=entry.delay) if entry else host


def clash(a: Host, b: Host) -> bool:
    """Whether one fabric cannot have both."""
    return a.name == b.name or _overlap(a, b)


def _name(declared: LearningTopology, learned: Sequence[Host], host: Host, hostname: str) -> str:
    for entry in declared.awaited:
        if _overlap(entry, host):
            return entry.name
    taken = {other.name for other in learned if not _overlap(other, host)}
    taken |= {*declared.host_by_name, *declared.switch_by_name}
    awaited = {entry.name for entry in declared.awaited} - taken
    names = [name for name in (hostname, hostname.partition(".")[0]) if name in awaited]
    names += [other.name for other in learned if other.mac == host.mac]
    names.append(long_label(hostname, str(host.ip)) if hostname in taken else hostname)
    return names[0]


def _overlap(a: Host | AwaitedHost, b: Host) -> bool:
    return a.ip == b.ip or a.mac == b.mac or (a.switch, a.port) == (b.switch, b.port)


def _possessions(host: Host | AwaitedHost) -> list[str]:
    things = [host.ip and f"IP address {host.ip}", host.mac and f"MAC address {host.mac}"]
    things.append(f"port {host.port} of {host.switch}" if host.port else None)
    return [thing for thing in things if thing]


def _owners(declared: LearningTopology) -> dict[str, str]:
    """Who has each thing that the file gives."""
    owners = {
        f"IP address {declared.service_ip}": "service_ip",
        f"MAC address {declared.service_mac}": "service_mac",
    }
    owners |= {f"the name {name}": "a switch" for name in declared.switch_by_name}
    owners |= {f"the name {name}": "another host" for name in declared.host_by_name}
    for link in declared.links:
        owners |= {f"port {port} of {switch}": "a link" for switch, port in ends_of(link)}
    listed: list[Host | AwaitedHost] = [*declared.hosts, *declared.awaited]
    for host in listed:
        owners |= dict.fromkeys(_possessions(host), f"host {host.name}")
    return owners


def _problem(
    declared: Topology, owners: dict[str, str], entry: AwaitedHost | None, host: Host
) -> str:
    if host.switch not in declared.switch_by_name:
        return f"there is no switch {host.switch}"
    for key in ("switch", "port", "ip", "mac") if entry else ():
        if (given := getattr(entry, key)) not in (None, found := getattr(host, key)):
            return f"its {key} is {found}, but the file gives {given}"
    for thing in (f"the name {host.name}", *_possessions(host)):
        if (owner := owners.get(thing)) not in (None, f"host {host.name}"):
            return f"{thing} belongs to {owner}"
    return ""
