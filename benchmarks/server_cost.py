"""The processor time that a summing server spends on each byte that it takes.

    python benchmarks/server_cost.py [--stock-buffers]

Four ranks, each a thread of this process, sum 16 MiB over loopback. The time is that of the
server's forwarding thread, with the kernel's work for it. On loopback that includes delivering each
result to its rank's socket.
"""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from socket_buffers import VALUES, build_shim
from wiresum_command import serving

import wiresum
from wiresum.controller.client import Client

RANKS = 4
CALLS = 20


def forwarding_nanoseconds(pid: int) -> int:
    return sum(
        int((thread / "schedstat").read_text().split()[0])
        for thread in Path(f"/proc/{pid}/task").iterdir()
        if (thread / "comm").read_text() == "wiresum-switch\n"
    )


def sum_tensors(comm: wiresum.Communicator) -> None:
    for _ in range(CALLS):
        assert (comm.allreduce(np.ones(VALUES, np.float32)) == RANKS).all()


def measure(pid: int, values: dict[str, str]) -> None:
    def join(rank: int) -> wiresum.Communicator:
        return wiresum.init(controller=values["controller"], job="cost", rank=rank, size=RANKS)

    with ThreadPoolExecutor(RANKS) as pool, Client(values["operator"]) as client:
        comms = list(pool.map(join, range(RANKS)))
        before = forwarding_nanoseconds(pid)
        list(pool.map(sum_tensors, comms))
        spent, taken = forwarding_nanoseconds(pid) - before, client.links()[0].bytes
        list(pool.map(wiresum.Communicator.close, comms))
    print(f"{taken / 1e6:.0f} MB at {spent / taken:.2f} ns a byte: {8 * taken / spent:.1f} Gbit/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-buffers", action="store_true", help="for the server")
    stock = parser.parse_args().stock_buffers
    os.environ["WIRESUM_SHARED_MEMORY"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        env = {"LD_PRELOAD": build_shim(folder)} if stock else {}
        with serving("--listen", "127.0.0.1:0", "--state-dir", folder, **env) as (pid, values):
            measure(pid, values)


if __name__ == "__main__":
    main()
