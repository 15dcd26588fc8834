"""Steady traffic for other benchmarks: a TCP flow, and a job that sums again and again.

As a program it runs one end of either until it is killed, and prints its progress: lines of the
monotonic clock and the payload bytes so far.
"""

import math
import socket
import sys
import time
from collections.abc import Iterable, Iterator

import numpy as np

import wiresum

_PATIENCE_SECONDS = 30.0
_PRINT_SECONDS = 0.02


def receive(server: socket.socket) -> Iterator[int]:
    """The bytes of each read from one connection."""
    server.settimeout(_PATIENCE_SECONDS)
    with server.accept()[0] as connection:
        connection.settimeout(_PATIENCE_SECONDS)
        while data := connection.recv(1 << 20):
            yield len(data)


def send(address: tuple[str, int], seconds: float) -> None:
    with socket.create_connection(address, _PATIENCE_SECONDS) as connection:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            connection.sendall(bytes(1 << 16))


def train(comm: wiresum.Communicator, size: int, pause: float, seconds: float) -> Iterator[int]:
    """The bytes of each sum, once all its elements are checked. The first says when to stop."""
    end = time.monotonic() + seconds
    pattern = (np.arange(size // 4) % 251).astype(np.float32)
    expected = pattern * (comm.size * (comm.size + 1) // 2)
    gradient = np.zeros_like(pattern)
    while not gradient[0]:
        time.sleep(pause)
        np.multiply(pattern, comm.rank + 1, out=gradient)
        gradient[0] = time.monotonic() > end
        if not np.array_equal(comm.allreduce(gradient)[1:], expected[1:]):
            raise SystemExit("a sum was wrong")
        yield gradient.nbytes


def _print_progress(steps: Iterable[int]) -> None:
    total, printed = 0, 0.0
    for step in steps:
        total += step
        if (now := time.monotonic()) > printed + _PRINT_SECONDS:
            print(printed := now, total, flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["receive", host, port]:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, int(port)), family=family) as listener:
                print(time.monotonic(), 0, flush=True)
                _print_progress(receive(listener))
        case ["send", host, port]:
            send((host, int(port)), math.inf)
        case ["train", size]:
            with wiresum.init(timeout=2 * _PATIENCE_SECONDS) as job:
                _print_progress(train(job, int(size), 0, math.inf))
        case _:
            sys.exit(__doc__)
