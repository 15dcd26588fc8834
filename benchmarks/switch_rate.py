"""Packets a second that one switch sums: the embedded one beside BMv2, on the same ports.

    sudo python benchmarks/switch_rate.py

This process joins as all eight ranks and has no engine, so little but the switch is measured. It
keeps a bounded number of prepared contributions in flight, and checks the sums that come back.

The two switches are compared on veths without offloads, under the same bursts. The embedded switch
is also measured on its faster kinds of port, which BMv2 lacks, so those rates get no ratio.
"""

import socket
import statistics
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple
from unittest import mock

from wiresum import p4
from wiresum.joining import ControllerMembership, Settings, join
from wiresum.rpc.limits import PROTOCOL
from wiresum.testbed import Fabric, FabricOptions, start_fabric
from wiresum.testbed.network.entering import open_inside
from wiresum.testbed.network.mininet import MininetNetwork

RANKS = 8
RUNS = 5
_HEADER = struct.Struct("!BBHIQBB6x32sI")
_CONTRIBUTION = PROTOCOL << 4 | 1
_PACKET_BYTES = _HEADER.size + 4 + p4.BLOCK_BYTES
_UDP_SEGMENT, _UDP_GRO = 103, 104
_IP_MTU_DISCOVER, _NEVER_FRAGMENT = 10, 2
_SOCKET_BUFFER_BYTES = 4 << 20
_BURSTS_IN_FLIGHT = 4
_TIMEOUT = 10


class Target(NamedTuple):
    fabric: str
    switch: str
    offloads: bool
    """Whether a burst reaches the switch in one piece. BMv2 can take only single frames."""
    burst: int
    """Packets that a rank sends in one call."""
    bursts_per_run: int


# BMv2's queues hold 64 packets, so it gets small bursts, and so does the switch compared with it.
BMV2 = Target("mininet", "bmv2", offloads=False, burst=8, bursts_per_run=60)
LIKE_BMV2 = BMV2._replace(switch="embedded", bursts_per_run=600)
WITH_OFFLOADS = {
    "veth with offloads": Target("mininet", "embedded", True, burst=44, bursts_per_run=400),
    "UDP ports": Target("local", "embedded", True, burst=44, bursts_per_run=400),
}


def packets_per_second(target: Target) -> float:
    """Contributions taken in. As many copies of results go out."""
    options = FabricOptions(topology=f"star:{RANKS}", fabric=target.fabric, switch=target.switch)
    with ExitStack() as stack:
        if not target.offloads:
            # A testbed would turn them on for the embedded switch alone.
            stack.enter_context(mock.patch.object(MininetNetwork, "offload_udp"))
        fabric = stack.enter_context(start_fabric(options))
        with ThreadPoolExecutor(RANKS) as pool:
            members = list(pool.map(partial(_join, fabric), range(RANKS)))
        for member in members:
            stack.enter_context(member.socket)
            stack.callback(member.leave)
        return statistics.median(_run(members, target, run) for run in range(RUNS))


def _join(fabric: Fabric, rank: int) -> ControllerMembership:
    host = fabric.topology.hosts[rank].name
    joining = partial(join, Settings("rate", rank, RANKS, fabric.controller, timeout=60, host=host))
    member = open_inside(pid, joining) if (pid := fabric.host_namespaces.get(host)) else joining()
    member.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
    member.socket.setsockopt(socket.IPPROTO_UDP, _UDP_SEGMENT, _PACKET_BYTES)
    member.socket.setsockopt(socket.IPPROTO_UDP, _UDP_GRO, 1)
    member.socket.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _NEVER_FRAGMENT)
    member.socket.settimeout(_TIMEOUT)
    return member


def _burst(member: ControllerMembership, rank: int, sequences: range) -> bytes:
    payload = (rank + 1).to_bytes(4) * (p4.BLOCK_BYTES // 4)
    ranks = (1 << rank).to_bytes(32)
    headers = (
        _HEADER.pack(_CONTRIBUTION, 0, member.job_id, member.epoch, sequence, rank, 0, ranks, 0)
        for sequence in sequences
    )
    return b"".join(header + zlib.crc32(header).to_bytes(4) + payload for header in headers)


def _run(members: list[ControllerMembership], target: Target, run: int) -> float:
    count = target.burst * target.bursts_per_run
    starts = range(run * count, (run + 1) * count, target.burst)
    bursts = [
        [_burst(member, rank, range(at, at + target.burst)) for rank, member in enumerate(members)]
        for at in starts
    ]
    right_sum = sum(range(1, RANKS + 1)).to_bytes(4) * (p4.BLOCK_BYTES // 4)
    buffer = bytearray(1 << 16)
    received = [0] * RANKS
    start = time.perf_counter()
    for step in range(len(bursts) + _BURSTS_IN_FLIGHT):
        due = (step + 1 - _BURSTS_IN_FLIGHT) * target.burst * _PACKET_BYTES
        for rank, member in enumerate(members):
            while received[rank] < due:
                length = member.socket.recv_into(buffer)
                if not buffer.endswith(right_sum, 0, length):
                    raise RuntimeError(f"rank {rank} got a wrong sum")
                received[rank] += length
            if step < len(bursts):
                member.socket.send(bursts[step][rank])
    return count * RANKS / (time.perf_counter() - start)


def table_rows() -> list[list[str]]:
    """The setting, our rate, BMv2's and the ratio, which only like ports get."""
    ours, bmv2 = packets_per_second(LIKE_BMV2), packets_per_second(BMV2)
    comparison = [f"BMv2 on the same, {bmv2:,.0f} packets/s", f"{ours / bmv2:.0f}× BMv2"]
    rows = [["The switch alone, on plain veth", f"{ours:,.0f} packets/s", *comparison]]
    for ports, target in WITH_OFFLOADS.items():
        rate = f"{packets_per_second(target):,.0f} packets/s"
        rows.append([f"The switch alone, on {ports}", rate, "none: BMv2 has no such port", ""])
    return rows


if __name__ == "__main__":
    for row in table_rows():
        print(f"| {' | '.join(row)} |")
