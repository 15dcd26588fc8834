"""Times how long a real controller takes to admit a large job, and to let it leave.

    python benchmarks/admission_scale.py [RANKS]

There are eight ranks on each host. This process plays them all, each with a connection of its own
and no engine. They join together, hold their leases for a while, and leave together.
"""

import asyncio
import math
import os
import sys
import time
from collections.abc import Awaitable, Iterable
from pathlib import Path
from typing import Any

import grpc

from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.rpc.limits import PROTOCOL
from wiresum.testbed import Fabric, FabricOptions, start_fabric

RANKS_PER_HOST = 8
HOSTS_PER_LEAF = 32
HOLD_SECONDS = 6
TIMEOUT = 300


class Rank:
    def __init__(self, controller: str, rank: int) -> None:
        self.channel = grpc.aio.insecure_channel(
            controller, [("grpc.use_local_subchannel_pool", 1)]
        )
        self._stub: Any = ControllerStub(self.channel)
        self._lease = pb.Lease(rank=rank, key=os.urandom(16))

    async def join(self, size: int) -> None:
        rank = self._lease.rank
        request = pb.JoinRequest(
            job="large",
            rank=rank,
            size=size,
            host=f"h{rank // RANKS_PER_HOST + 1}",
            udp_port=9,
            key=self._lease.key,
            protocol=PROTOCOL,
            machine=b"shared",
        )
        self._updates = self._stub.Join(request, timeout=TIMEOUT)
        while not (update := await self._updates.read()).HasField("admission"):
            pass
        self._lease.epoch = update.admission.epoch
        self._renewing = asyncio.create_task(self._renew())

    async def leave(self) -> None:
        self._renewing.cancel()
        await self._stub.Leave(self._lease, timeout=TIMEOUT)

    async def _renew(self) -> None:
        while await self._updates.read():
            await self._stub.Renew(self._lease, timeout=TIMEOUT)


def processor_seconds(fabric: Fabric) -> float:
    """Of the controller and the switches."""
    fields = (Path(f"/proc/{pid}/stat").read_text().split() for pid in fabric.process_ids())
    return sum(int(each[13]) + int(each[14]) for each in fields) / os.sysconf("SC_CLK_TCK")


async def measure(fabric: Fabric, size: int) -> None:
    async def step(name: str, calls: Iterable[Awaitable[None]]) -> None:
        began, used = time.monotonic(), processor_seconds(fabric)
        await asyncio.gather(*calls)
        print(
            f"{size} ranks {name}: {time.monotonic() - began:.1f} s, with "
            f"{processor_seconds(fabric) - used:.1f} s of processor in the controller and switches"
        )

    ranks = [Rank(fabric.controller, rank) for rank in range(size)]
    await step("join", (rank.join(size) for rank in ranks))
    await step("hold their leases", [asyncio.sleep(HOLD_SECONDS)])
    await step("leave", (rank.leave() for rank in ranks))
    await asyncio.gather(*(rank.channel.close() for rank in ranks))


def main() -> None:
    size = int(sys.argv[1]) if sys.argv[1:] else 1024
    leaves = math.ceil(size / RANKS_PER_HOST / HOSTS_PER_LEAF)
    with start_fabric(FabricOptions(topology=f"leafspine:1,{leaves},{HOSTS_PER_LEAF}")) as fabric:
        asyncio.run(measure(fabric, size))


if __name__ == "__main__":
    main()
