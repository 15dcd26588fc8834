"""Where a rank or a server takes datagrams on a routed network, and where it sends them."""

import ipaddress
import socket

from wiresum._errors import InputError
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc import interfaces
from wiresum.rpc.access import join_address, parse, shown
from wiresum.rpc.channel import host_and_port, is_local, socket_path
from wiresum.rpc.contact import latest_contact


def bind_datagrams(
    controller: str, *, host: str | None = None, port: int = 0
) -> tuple[socket.socket, pb.Peer]:
    """A UDP socket, and the Peer under which to join `controller` with it.

    `host` is the machine's label, by default its name. Port 0 takes any that WIRESUM_PORTS allows.
    """
    try:
        target = _controller_ip(controller)
        source = interfaces.source_towards(target)
    except OSError as error:
        raise InputError(f"no route to {shown(controller)}: {error.strerror}") from None
    is_beside = False
    if chosen := interfaces.chosen_address(prefer_ipv6=":" in source):
        source = listen = chosen
    elif is_local(controller):
        listen = source
    else:
        # Peers may use the other version of IP, or know this machine by another address.
        listen = interfaces.wildcard()
        is_beside = source == target or interfaces.is_loopback(target)
    datagrams = interfaces.bind(socket.SOCK_DGRAM, listen, port)
    return datagrams, pb.Peer(
        host=host or socket.gethostname(),
        ip=source,
        udp_port=datagrams.getsockname()[1],
        beside_controller=is_beside,
    )


def ip_of(peer: pb.Peer, controller: str) -> str:
    """The address at which this machine reaches `peer`."""
    return _controller_ip(controller) if peer.beside_controller else peer.ip


def address_of(peer: pb.Peer, controller: str) -> bytes:
    """The same with the port, as the 18 bytes of a ws_udp_address."""
    ip = ip_of(peer, controller)
    packed = ipaddress.IPv6Address(ip if ":" in ip else f"::ffff:{ip}").packed
    return packed + peer.udp_port.to_bytes(2)


def describe(peer: pb.Peer) -> str:
    return f"{peer.host} ({join_address(peer.ip, peer.udp_port)})"


def _controller_ip(controller: str) -> str:
    if access := parse(controller):
        return latest_contact(access).ip
    if socket_path(controller):
        return interfaces.LOOPBACK
    found = socket.getaddrinfo(*host_and_port(controller), type=socket.SOCK_STREAM)
    return min((str(each[4][0]) for each in found), key=lambda ip: ":" in ip)
