"""Starts, uses and ends many engines on two sockets, from several threads: a script for a child.

It is given the folder of an `_engine` to try. Two ranks on the ring need no switch.
"""

import random
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

sys.path.insert(0, sys.argv[1])
from _engine import Engine

INT32, SUM = map(int, sys.argv[2:])


def run_rank(job, rank):
    identity = (rank, 2, 1 + job % 3 * 1024, 1 + job)  # Ids that collide.
    engine = Engine(sockets[rank].fileno(), *identity, 16, 1, 60, (0, 0, 0))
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
for first in (0, 40):
    with ThreadPoolExecutor(8) as threads:
        runs = [threads.submit(run_rank, first + n // 2, n % 2) for n in range(80)]
    assert all(engine.statistics() for run in runs if (engine := run.result()))
