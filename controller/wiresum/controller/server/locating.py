"""Finds the port to which a worker's machine is cabled.

The worker gives its addresses. The controller sends it a datagram out of every port that it may be
on, each with a proof of that port, and the worker hands back the one that arrives. So it needs no
privilege, and cannot claim a port that it is not on.
"""

import asyncio
import contextlib
import hmac
import secrets
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address

from wiresum import ControllerError, InputError, p4
from wiresum.controller.core import inspection, peers
from wiresum.controller.core.learning import Sighting
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.drivers.driver import Driver
from wiresum.controller.topology import MAX_PORT, Topology
from wiresum.controller.topology.network import End
from wiresum.controller.topology.schema import parse_ip, parse_mac
from wiresum.rpc import controller_pb2 as pb

_PORTS_AT_ONCE = 32  # BMv2 silently drops what does not fit a queue of 64 packets.
_ATTEMPTS_PER_SWEEP = -(-MAX_PORT // _PORTS_AT_ONCE)
_SWEEPS = 3
_ETHERNET = struct.Struct("!6s6sH")
_IPV4 = struct.Struct("!BBHIBBH4s4s")
_UDP = struct.Struct("!4H")


@dataclass(frozen=True)
class _Claim:
    ip: IPv4Address
    mac: str
    udp_port: int


class Locator:
    def __init__(self, plane: ControlPlane, drivers: Mapping[str, Driver]) -> None:
        self._plane = plane
        self._drivers = drivers
        self._key = secrets.token_bytes(32)

    def sighting(self, request: pb.LocateRequest) -> Sighting | None:
        """None unless the request has a proof that was made for its addresses."""
        claim, hostname = _claim_of(request), peers.label(request.peer.host, "a host")
        switch, _, rest = request.proof.decode("ascii", "ignore").partition(" ")
        port = rest[:4].partition(" ")[0]
        end = switch, int(port) if port.isdecimal() else 0
        if not hmac.compare_digest(request.proof, self._proof(claim, end)):
            return None
        name = peers.label(request.host, "a host") if request.HasField("host") else None
        return Sighting(hostname=hostname, chosen_name=name, ip=claim.ip, mac=claim.mac, end=end)

    async def search(self, request: pb.LocateRequest) -> pb.Location:
        """Tries the next few ports. The first attempt is where the machine was last seen."""
        claim, attempt = _claim_of(request), request.attempt
        waiting = [d for d in self._drivers.values() if not d.ready]
        obstacle = ", ".join(f"switch {d.name} is not ready ({d.problem})" for d in waiting)
        if attempt > _SWEEPS * _ATTEMPTS_PER_SWEEP and not waiting:
            raise InputError(
                f"no switch reaches {request.peer.host} at {claim.ip} ({claim.mac}): check that "
                f"this is its interface to the fabric, on the subnet of "
                f"{self._plane.topology.service_ip}; that its cable is in a port that the switch "
                "runs and the topology leaves free; and that no firewall drops UDP from there"
            )
        ends = [(h.switch, h.port) for h in self._plane.learned if h.mac == claim.mac]
        if attempt or not ends:
            attempt = max(attempt, 1)
            ends = self._free_ends((attempt - 1) % _ATTEMPTS_PER_SWEEP * _PORTS_AT_ONCE + 1)
        await asyncio.gather(*(self._send(d, claim, ends) for d in self._drivers.values()))
        # Only sweeps in which every switch took part count towards giving up.
        following = attempt % _ATTEMPTS_PER_SWEEP + 1 if waiting else attempt + 1
        return pb.Location(attempt=following, obstacle=obstacle)

    def _free_ends(self, first: int) -> list[End]:
        taken = {(h.switch, h.port) for h in self._plane.declared.hosts}
        taken |= self._plane.network.far_end.keys()
        ports = range(first, min(first + _PORTS_AT_ONCE, MAX_PORT + 1))
        return [(s, port) for s in self._drivers for port in ports if (s, port) not in taken]

    async def _send(self, driver: Driver, claim: _Claim, ends: list[End]) -> None:
        if own := [end for end in ends if end[0] == driver.name]:
            with contextlib.suppress(ControllerError):
                for end in own:
                    frame = _frame(self._plane.topology, claim, self._proof(claim, end))
                    await driver.connection.send_frame(end[1], frame)
                await inspection.read_pool(driver.connection)

    def _proof(self, claim: _Claim, end: End) -> bytes:
        place = f"{end[0]} {end[1]} ".encode()
        return place + hmac.digest(self._key, place + f"{claim.ip} {claim.mac}".encode(), "sha256")


def _claim_of(request: pb.LocateRequest) -> _Claim:
    if not 0 < request.peer.udp_port < 1 << 16:
        raise InputError(f"a host cannot have UDP port {request.peer.udp_port}")
    try:
        return _Claim(parse_ip(request.peer.ip), parse_mac(request.mac), request.peer.udp_port)
    except ValueError as error:
        raise InputError(f"the host cannot be on the fabric: {error}") from None


def _frame(topology: Topology, claim: _Claim, payload: bytes) -> bytes:
    """A datagram from the service address, as workers' firewalls must allow anyway."""
    udp = _UDP.pack(p4.SERVICE_PORT, claim.udp_port, _UDP.size + len(payload), 0) + payload

    def ip_header(checksum: int) -> bytes:
        addresses = topology.service_ip.packed, claim.ip.packed
        return _IPV4.pack(0x45, 0, _IPV4.size + len(udp), 0, 64, 17, checksum, *addresses)

    macs = (bytes.fromhex(mac.replace(":", "")) for mac in (claim.mac, topology.service_mac))
    return _ETHERNET.pack(*macs, 0x0800) + ip_header(-int.from_bytes(ip_header(0)) % 0xFFFF) + udp
