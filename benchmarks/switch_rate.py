"""Packets a second that one switch sums: the embedded one on UDP ports and on veth, and BMv2.

    sudo python benchmarks/switch_rate.py

This process joins as all eight ranks and has no engine, so little but the switch is measured. It
keeps a bounded number of prepared contributions in flight, and checks the sums that come back.
"""

import ctypes
import socket
import statistics
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wiresum import p4
from wiresum.joining import ControllerMembership, Settings, join
from wiresum.testbed import Fabric, FabricOptions, start_fabric

RANKS = 8
RUNS = 5
_HEADER = struct.Struct("!BBHIQBB6x32sI")
_CONTRIBUTION = 0x11
_PACKET_BYTES = _HEADER.size + 4 + p4.BLOCK_BYTES
_UDP_SEGMENT, _UDP_GRO, _CLONE_NEWNET = 103, 104, 0x40000000
_IP_MTU_DISCOVER, _NEVER_FRAGMENT = 10, 2
_SOCKET_BUFFER_BYTES = 4 << 20
_TIMEOUT = 10


class Target(NamedTuple):
    fabric: str
    switch: str
    burst: int
    """Packets that a rank sends in one call."""
    bursts_in_flight: int
    bursts_per_run: int


TARGETS = {
    "embedded, UDP ports": Target("local", "embedded", 44, 4, 400),
    "embedded, veth": Target("mininet", "embedded", 44, 4, 400),
    # Its queues hold 64 packets.
    "BMv2, veth": Target("mininet", "bmv2", 8, 4, 60),
}


def packets_per_second(target: Target) -> float:
    """Contributions taken in. As many copies of results go out."""
    options = FabricOptions(topology=f"star:{RANKS}", fabric=target.fabric, switch=target.switch)
    with start_fabric(options) as fabric, ExitStack() as stack:
        with ThreadPoolExecutor(RANKS) as pool:
            members = list(pool.map(partial(_join, fabric), range(RANKS)))
        for member in members:
            stack.enter_context(member.socket)
            stack.callback(member.leave)
        return statistics.median(_run(members, target, run) for run in range(RUNS))


def _join(fabric: Fabric, rank: int) -> ControllerMembership:
    host = fabric.topology.hosts[rank].name
    if pid := fabric.host_namespaces.get(host):
        # This moves only the calling thread, and its socket stays where it was made.
        with Path(f"/proc/{pid}/ns/net").open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"cannot enter {host}")
    member = join(Settings("rate", rank, RANKS, fabric.controller, timeout=60, host=host))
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
    for step in range(len(bursts) + target.bursts_in_flight):
        due = (step + 1 - target.bursts_in_flight) * target.burst * _PACKET_BYTES
        for rank, member in enumerate(members):
            while received[rank] < due:
                length = member.socket.recv_into(buffer)
                if not buffer.endswith(right_sum, 0, length):
                    raise RuntimeError(f"rank {rank} got a wrong sum")
                received[rank] += length
            if step < len(bursts):
                member.socket.send(bursts[step][rank])
    return count * RANKS / (time.perf_counter() - start)


def main() -> None:
    rates = {name: packets_per_second(target) for name, target in TARGETS.items()}
    for name, rate in rates.items():
        print(f"  {name}: {rate:,.0f} packets/s, {rate / rates['BMv2, veth']:.1f} x BMv2")


if __name__ == "__main__":
    main()
