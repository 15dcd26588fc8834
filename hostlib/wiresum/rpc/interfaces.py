"""This machine's addresses and ports, within the limits of WIRESUM_INTERFACE and WIRESUM_PORTS."""

import errno
import ipaddress
import os
import re
import secrets
import socket

from wiresum._errors import InputError
from wiresum.rpc.access import shown

INTERFACE_VARIABLE = "WIRESUM_INTERFACE"
PORTS_VARIABLE = "WIRESUM_PORTS"
LOOPBACK = "127.0.0.1"

_DISCARD_PORT = 9
_SEGMENT_BYTES = 536


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def wildcard() -> str:
    """The address at which a socket takes both IPv4 and, if the kernel has it, IPv6."""
    try:
        socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).close()
    except OSError:
        return "0.0.0.0"
    return "::"


def source_towards(ip: str) -> str:
    """The address from which this machine would send to `ip`. Nothing is sent."""
    with socket.socket(
        socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM
    ) as probe:
        probe.connect((ip, _DISCARD_PORT))
        return str(probe.getsockname()[0])


def is_own_address(ip: str) -> bool:
    """Whether this machine has the address `ip`.

    Binding alone proves nothing under ip_nonlocal_bind, but only an address of the machine's own
    can be the source of a route. Connecting a datagram socket looks up that route, and sends
    nothing.
    """
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((ip, 0))
            probe.connect((ip, _DISCARD_PORT))
        except OSError:
            return False
    return True


def own_addresses() -> dict[str, list[str]]:
    """Each running interface's addresses, IPv4 first. IPv6's link-local ones cross no router."""
    import psutil

    running = {name for name, state in psutil.net_if_stats().items() if state.isup}
    return {
        name: [
            each.address
            for family in (socket.AF_INET, socket.AF_INET6)
            for each in addresses
            if each.family == family and "%" not in each.address
        ]
        for name, addresses in psutil.net_if_addrs().items()
        if name.partition(":")[0] in running
    }


def reachable_at(host: str) -> list[str]:
    """Where others may find a server that listens on `host`, which may be a wildcard."""
    if host not in ("0.0.0.0", "::"):
        return [host]
    ips = [ip for each in own_addresses().values() for ip in each if not is_loopback(ip)]
    usable = [ip for ip in dict.fromkeys(ips) if host == "::" or ":" not in ip]
    return sorted(usable, key=lambda ip: ":" in ip) or [LOOPBACK]


def chosen_address(*, prefer_ipv6: bool = False) -> str | None:
    """The address that WIRESUM_INTERFACE gives, itself or by its interface's name, if it is set."""
    if not (choice := os.environ.get(INTERFACE_VARIABLE, "").strip()):
        return None
    interfaces = own_addresses()
    if ips := interfaces.get(choice):
        return min(ips, key=lambda ip: (":" in ip) != prefer_ipv6)
    try:
        ip = str(ipaddress.ip_address(choice.strip("[]")))
    except ValueError:
        ip = ""
    if any(ip in ips for ips in interfaces.values()):
        return ip
    choices = ", ".join(f"{name} ({', '.join(ips)})" for name, ips in interfaces.items() if ips)
    raise InputError(
        f"{INTERFACE_VARIABLE} is {shown(choice)[:60]!r}, but {socket.gethostname()} has no such "
        f"address, and no running interface of that name with an address; it has {choices}"
    )


def allowed_ports() -> range | None:
    """The range in WIRESUM_PORTS, if it is set."""
    if not (text := os.environ.get(PORTS_VARIABLE, "").strip()):
        return None
    match = re.fullmatch(r"(\d{1,5})(?:\s*[-:]\s*(\d{1,5}))?", text, re.ASCII)
    if match and 0 < (first := int(match[1])) <= (last := int(match[2] or first)) < 1 << 16:
        return range(first, last + 1)
    raise InputError(
        f"{PORTS_VARIABLE} must be a rising range of ports from 1 to 65535, such as 40000-40100, "
        f"not {shown(text)[:40]!r}"
    )


def ports_to_try() -> list[int]:
    """They start anywhere in the range, or a machine's ranks would all try the same ones."""
    if (ports := allowed_ports()) is None:
        return [0]
    start = secrets.randbelow(len(ports))
    return [*ports[start:], *ports[:start]]


def no_free_port(protocol: str) -> InputError:
    ports = allowed_ports()
    among = f" in {PORTS_VARIABLE}={ports[0]}-{ports[-1]}: widen the range" if ports else ""
    return InputError(f"{socket.gethostname()} has no free {protocol} port{among}")


def limit_segments(listener: socket.socket) -> None:
    """Keeps a listener's connections to the size of segment that every path carries, both ways.

    TCP stalls on a path whose MTU is small and which drops the ICMP that would say so.
    """
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT_BYTES)


def bind(kind: socket.SocketKind, ip: str, port: int = 0) -> socket.socket:
    """A socket at `ip`, dual-stack where the kernel has IPv6. Port 0 takes an allowed one.

    A TCP socket is listening.
    """
    protocol = "UDP" if kind == socket.SOCK_DGRAM else "TCP"
    has_ipv6, candidates = wildcard() == "::", [port] if port else ports_to_try()
    bound = socket.socket(socket.AF_INET6 if has_ipv6 else socket.AF_INET, kind)
    if has_ipv6:
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    is_stream = kind == socket.SOCK_STREAM
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_stream)
    for candidate in candidates:
        try:
            bound.bind((f"::ffff:{ip}" if has_ipv6 and ":" not in ip else ip, candidate))
            if is_stream:
                limit_segments(bound)
                bound.listen(socket.SOMAXCONN)
        except OSError as error:
            if port or error.errno != errno.EADDRINUSE:
                bound.close()
                raise InputError(
                    f"cannot listen on {protocol} port {candidate} of {ip}: {error.strerror}"
                ) from None
        else:
            return bound
    bound.close()
    raise no_free_port(protocol)
