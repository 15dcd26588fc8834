"""Shows a fabric that learns its hosts where this machine is cabled."""

import select
import socket
import time

from wiresum._errors import DeadlineError, InputError
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc import interfaces
from wiresum.rpc.controller_pb2_grpc import ControllerStub

_PROOF_SECONDS = 0.05
_OBSTACLE_SECONDS = 0.1
_CALL_SECONDS = 15.0  # The controller gives up on a silent switch sooner.
_MOST_PROOF_BYTES = 256


def locate(stub: ControllerStub, service_ip: str, name: str | None, timeout: float) -> str:
    """Returns the name of this machine's host, which is `name` if that is given."""
    hostname, deadline = socket.gethostname(), time.monotonic() + timeout
    try:
        ip = interfaces.source_towards(service_ip)
    except OSError:
        raise InputError(
            f"{hostname} has no route to the fabric at {service_ip}: bring its interface to the "
            "switch up, with an address on that subnet"
        ) from None
    with interfaces.bind(socket.SOCK_DGRAM, ip) as datagrams:
        peer = pb.Peer(host=hostname, ip=ip, udp_port=datagrams.getsockname()[1])
        request = pb.LocateRequest(peer=peer, mac=_mac_of(ip), host=name)
        while not (location := stub.Locate(request, timeout=_CALL_SECONDS)).host:
            if time.monotonic() >= deadline:
                cause = location.obstacle or f"nothing that they sent reached {ip}"
                raise DeadlineError(
                    f"the switches did not find {hostname} within {timeout:g} s: {cause}"
                )
            waiting = select.poll()
            waiting.register(datagrams, select.POLLIN)
            seconds = _OBSTACLE_SECONDS if location.obstacle else _PROOF_SECONDS
            request.attempt = location.attempt
            request.proof = (
                datagrams.recv(_MOST_PROOF_BYTES) if waiting.poll(seconds * 1e3) else b""
            )
    return str(location.host)


def _mac_of(ip: str) -> str:
    import psutil

    addresses = psutil.net_if_addrs()
    for interface, own in addresses.items():
        if any(each.address == ip for each in own):
            for each in addresses.get(interface.partition(":")[0], ()):
                if each.family == socket.AF_PACKET:
                    return each.address
    raise InputError(f"the route to the fabric leaves from {ip}, which is not on Ethernet")
