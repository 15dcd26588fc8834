"""A rank of `congestion.py tcp`. Ranks 1 and 3 train, while rank 2 sends TCP to rank 0."""

import os
import socket
import sys
import time
from collections.abc import Iterable

import flows

import wiresum

SECONDS = 15.0
PAUSE_SECONDS = 0.02  # Lets MLCC detect the job's steps.
ADDRESS = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def rate_of(world: wiresum.Communicator, steps: Iterable[int]) -> str:
    world.barrier()
    start = time.monotonic()
    return f"{sum(steps) * 8e-6 / (time.monotonic() - start):.1f} Mbit/s"


with (
    wiresum.init(congestion=sys.argv[1]) as comm,
    comm.subgroup(range(comm.rank % 2, comm.size, 2)) as half,
):
    if comm.rank == 0:
        with socket.create_server(ADDRESS) as server:
            name = server.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).strip(b"\0")
            print(f"{sys.argv[1]}: TCP ({name.decode()}) {rate_of(comm, flows.receive(server))}")
    elif comm.rank == 2:
        comm.barrier()
        flows.send(ADDRESS, SECONDS)
    else:
        rate = rate_of(comm, flows.train(half, 10**6, PAUSE_SECONDS, SECONDS))
        if comm.rank == 1:
            print(f"{sys.argv[1]}: our job {rate}")
