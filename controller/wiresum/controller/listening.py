"""Checks that an address is local and free, which gRPC does not: it would share or steal it."""

import errno
import ipaddress
import socket
from pathlib import Path

from wiresum import InputError
from wiresum._rpc.channel import host_and_port, socket_path


def check_listen_address(address: str) -> None:
    try:
        if (path := socket_path(address)) is not None:
            _check_path(Path(path))
        else:
            _check_port(*host_and_port(address))
    except OSError as error:
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(f"cannot listen on {address}: {reason}") from None


def _check_path(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if path.is_socket() and probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            path.unlink()  # Left by a server that was killed.
    with socket.socket(socket.AF_UNIX) as probe:
        probe.bind(str(path))
    path.unlink()


def _check_port(host: str, port: int) -> None:
    try:
        ip = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        ip = None
    if ip is None or not ip.is_loopback:
        raise InputError(f"the controller listens only on loopback or a Unix socket, not on {host}")
    with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((str(ip), port))
