"""A rank of `congestion.py tcp`. Ranks 1 and 3 train, while rank 2 sends TCP to rank 0."""

import os
import socket
import sys
import time

import numpy as np

import wiresum

SECONDS = 15.0
ADDRESS = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def receive(world: wiresum.Communicator) -> str:
    with socket.create_server(ADDRESS) as server:
        server.settimeout(SECONDS)
        world.barrier()
        connection, total, start = server.accept()[0], 0, time.monotonic()
        connection.settimeout(SECONDS)
        while data := connection.recv(1 << 20):
            total += len(data)
        name = server.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).strip(b"\0")
    return f"TCP ({name.decode()}) {total * 8e-6 / (time.monotonic() - start):.1f} Mbit/s"


def send(world: wiresum.Communicator) -> None:
    world.barrier()
    with socket.create_connection(ADDRESS, SECONDS) as connection:
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            connection.sendall(bytes(1 << 16))


def train(world: wiresum.Communicator, pair: wiresum.Communicator) -> str:
    """Its short pauses let MLCC detect its steps."""
    world.barrier()
    start, calls, gradient = time.monotonic(), 0, np.zeros(250_000, np.float32)
    while not gradient[0]:
        time.sleep(0.02)
        gradient[0] = time.monotonic() > start + SECONDS
        pair.allreduce(gradient)
        calls += 1
    return f"our job {calls * gradient.nbytes * 8e-6 / (time.monotonic() - start):.1f} Mbit/s"


with wiresum.init(congestion=sys.argv[1]) as comm:
    half = comm.split(comm.rank % 2)
    if comm.rank == 2:
        send(comm)
    else:
        line = train(comm, half) if comm.rank % 2 else receive(comm)
        if comm.rank < 2:
            print(f"{sys.argv[1]}: {line}")
    half.close()
