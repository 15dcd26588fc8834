"""Starts, uses and ends many engines on two sockets, from several threads: a script for a child.

It is given the folder of an `_engine` to try. Two ranks on the ring need no switch. Later they
share memory, and last a neighbour scribbles on it.
"""

import mmap
import os
import random
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from wiresum.common import memory_files

sys.path.insert(0, sys.argv[1])
from _engine import Engine

INT32, SUM = map(int, sys.argv[2:])


def start(job, rank, shares, timeout=60):
    identity = (rank, 2, 1 + job % 3 * 1024, 1 + job)  # Ids that collide.
    sharing = (bytes(2), (memory, doorbells, rank), bytes([0, 1])) if shares else ()
    return Engine(sockets[rank].fileno(), *identity, 16, 1, timeout, (0, 0, 0), *sharing)


def run_rank(job, rank, shares):
    engine = start(job, rank, shares)
    engine.send_echoes(1)
    values = np.full(random.Random(job).randrange(1, 50_000), job + rank, np.int32)
    operation = engine.reduce(bytes(16), values, values, INT32, SUM, lane_bits=32, ring=True)
    assert operation.wait(60)
    assert (values == 2 * job + 1).all()
    sockets[rank].send(random.Random(job).randbytes(job % 80))
    engine.close()
    return engine if job % 2 else None  # Some outlive the thread that they shared.


sockets = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(2)]
for each in sockets:
    each.bind(("127.0.0.1", 0))
for near, far in (sockets, sockets[::-1]):
    near.connect(far.getsockname())
memory = memory_files.create("rings")
memory_files.fix_size(memory, 100_000)  # So small that the rings often wrap around, and overflow.
doorbells = tuple(os.eventfd(0, os.EFD_NONBLOCK) for _ in range(2))
for first in (0, 40, 80, 120):
    with ThreadPoolExecutor(8) as threads:
        runs = [threads.submit(run_rank, first + n // 2, n % 2, first >= 80) for n in range(80)]
    assert all(engine.statistics() for run in runs if (engine := run.result()))

words, dice = np.frombuffer(mmap.mmap(memory, 0), np.uint64), np.random.default_rng(0)
engines = [start(200, rank, True) for rank in range(2)]
for _ in range(300):
    # Small numbers pass for counts and lengths, and large ones do not.
    words[:] = dice.integers(1 << int(dice.integers(8, 63)), size=len(words))
    for engine, doorbell in zip(engines, doorbells, strict=True):
        os.eventfd_write(doorbell, 1)
        engine.send_echoes(1)
