"""Where ranks and servers are reached on a routed network, and what their machines are called."""

import ipaddress
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wiresum import InputError
from wiresum.common.files import is_name
from wiresum.rpc.access import join_address

_LONGEST_LABEL = 63
_BROADCAST = ipaddress.IPv4Address("255.255.255.255")


@dataclass(frozen=True)
class Peer:
    """Mirrors the message of this name."""

    host: str
    ip: str
    udp_port: int
    beside_controller: bool = False

    @property
    def address(self) -> tuple[str, int]:
        return self.ip, self.udp_port

    @property
    def long_label(self) -> str:
        return long_label(self.host, self.ip)

    def at_port(self, port: int) -> str:
        return join_address(self.ip, port)

    def __str__(self) -> str:
        return self.at_port(self.udp_port)


def checked(peer: Peer, who: str) -> Peer:
    """The peer with its address in the usual spelling, and a label that a graph file can hold."""
    try:
        ip = ipaddress.ip_address(peer.ip)
    except ValueError:
        raise InputError(f"{who} gave {peer.ip[:60]!r}, which is not an IP address") from None
    ip = getattr(ip, "ipv4_mapped", None) or ip
    if ip.is_unspecified or ip.is_multicast or ip == _BROADCAST:
        raise InputError(f"{who} gave {ip}, which is not the address of one machine")
    if getattr(ip, "scope_id", None):
        raise InputError(f"{who} gave an address with a zone, which only its own machine knows")
    if not 0 < peer.udp_port < 1 << 16:
        raise InputError(f"{who} cannot have UDP port {peer.udp_port}")
    return replace(peer, host=label(peer.host, who), ip=str(ip))


def label(name: str, who: str) -> str:
    """A name as a topology's hosts and switches have them, made from any that can be printed."""
    if not is_name(name):
        raise InputError(f"{who} cannot be called {name[:40]!r}")
    plain = "".join(c if c.isascii() and (c.isalnum() or c in "._") else "-" for c in name)
    return plain.lstrip("._-")[:_LONGEST_LABEL] or "host"


def long_label(name: str, ip: str) -> str:
    """A label that no machine at another address has."""
    suffix = f"-{ip.replace(':', '-')}"
    return name.removesuffix(suffix)[: _LONGEST_LABEL - len(suffix)] + suffix


def told_apart(peers: Sequence[Peer]) -> list[Peer]:
    """Machines that have the same name, as containers and clones do, get their long labels."""
    addresses: defaultdict[str, set[str]] = defaultdict(set)
    for peer in peers:
        addresses[peer.host].add(peer.ip)
    return [replace(p, host=p.long_label) if len(addresses[p.host]) > 1 else p for p in peers]


def check_distinct(peers: Sequence[Peer]) -> None:
    """`peers` is by rank."""
    first: dict[tuple[str, int], int] = {}
    for rank, peer in enumerate(peers):
        if (other := first.setdefault(peer.address, rank)) != rank:
            raise InputError(
                f"ranks {other} and {rank} both have the address {peer}: "
                "set WIRESUM_INTERFACE to an interface by which the other machines reach each"
            )
