"""Two hundred jobs come and go, some of them killed, and leave nothing behind."""

import asyncio
import sys
from pathlib import Path

import finsy
import pytest
from finsy.proto import p4r

from support.polling import eventually
from wiresum import p4
from wiresum.controller.client import Client
from wiresum.controller.core.base import FINISHED_JOBS_KEPT
from wiresum.controller.store.state_file import StateFile
from wiresum.testbed import FabricOptions, start_fabric

JOBS = 200
# Registers and buffers become resident when first used, and allocators keep some spare.
SLACK_BYTES = 8 << 20
# Forking spares each rank Python's start-up. Every fourth job is killed while it holds slots.
LAUNCHER = """
import os, signal, sys, time
import numpy as np
from wiresum import init

def work(number, rank):
    host = f"h{(number + rank) % 4 + 1}"
    with init(job=f"job{number % 7}", rank=rank, size=2, host=host, algorithm="switch") as comm:
        assert (comm.allreduce(np.ones(20_000, np.int32)) == 2).all()
        if number % 4 == 0:
            comm.iallreduce(np.ones(5_000_000, np.int32))
            time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)

for number in range(int(sys.argv[1])):
    for rank in range(2):
        if os.fork() == 0:
            work(number, rank)
            os._exit(0)
    for rank in range(2):
        assert os.wait()[1] == (signal.SIGKILL if number % 4 == 0 else 0)
"""


def entries(switch):
    async def read():
        schema = finsy.P4Schema(p4.STANDARD.p4info_path)
        patterns = [finsy.P4TableEntry(), finsy.P4MulticastGroupEntry()]
        entities = [pattern.encode(schema) for pattern in patterns]
        async with finsy.P4Client(switch.address) as client:
            request = p4r.ReadRequest(device_id=switch.device_id, entities=entities)
            return {str(e) async for reply in client.request_iter(request) for e in reply.entities}

    return asyncio.run(read())


def footprints(fabric):
    """Each daemon's resident bytes and open descriptors."""
    folders = [Path(f"/proc/{pid}") for pid in sorted(fabric.process_ids())]
    return [
        (int((at / "statm").read_text().split()[1]) * 4096, len(list((at / "fd").iterdir())))
        for at in folders
    ]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_tables_slots_memory_and_descriptors_return_to_where_they_began():
    with start_fabric(FabricOptions(topology="leafspine:2,2,2")) as fabric:
        with Client(fabric.controller, timeout=60) as client:
            client.slots()
            before = footprints(fabric)
            tables = list(map(entries, fabric.topology.switches))
            assert all(tables)
            assert fabric.popen("h1", [sys.executable, "-P", "-c", LAUNCHER, str(JOBS)]).wait() == 0
            eventually(lambda: not client.jobs())
            assert len(client.jobs(finished=True)) == FINISHED_JOBS_KEPT
            assert [(pool.held, pool.ticket_bytes) for pool in client.slots()] == [(0, 0)] * 4
            print("before:", before, "after:", after := footprints(fabric))
            assert list(map(entries, fabric.topology.switches)) == tables
        for (old_bytes, old_files), (new_bytes, new_files) in zip(before, after, strict=True):
            assert new_bytes < old_bytes + SLACK_BYTES
            assert new_files <= old_files
        fabric.kill_controller()
        state = StateFile(fabric.directory / "controller.db")
        state.close()
        assert state.jobs == []
