"""Times how soon the survivors of a kill have their next right sum: four ranks at 100 Mbit/s."""

import os
import random
import statistics
import subprocess
import sys
import time

import numpy as np

import wiresum
from wiresum.testbed import Fabric, FabricOptions, start_fabric

RANKS, VALUES, TRIALS = 4, 1 << 20, 10


def work() -> None:
    comm = wiresum.init()
    pattern = np.arange(VALUES, dtype=np.float32) % 1000
    print("summing", flush=True)
    while True:
        try:
            assert np.array_equal(comm.allreduce(pattern.copy()), comm.size * pattern)
        except wiresum.PeerError:
            comm = comm.shrink()
        else:
            if comm.gone:
                print(time.monotonic(), flush=True)
                return comm.close()


def trial(fabric: Fabric, number: int) -> float:
    workers = [
        fabric.popen(
            f"h{rank + 1}",
            [sys.executable, __file__, "--worker"],
            {"RANK": str(rank), "WORLD_SIZE": str(RANKS), "WIRESUM_JOB": f"trial{number}"},
            stdout=subprocess.PIPE,
        )
        for rank in range(RANKS)
    ]
    for worker in workers:
        assert worker.stdout
        worker.stdout.readline()
    time.sleep(random.uniform(0.5, 1))
    killed_at = time.monotonic()
    workers.pop(number % RANKS).kill()
    return max(float(worker.communicate(timeout=60)[0]) for worker in workers) - killed_at


def main() -> None:
    kind = "mininet" if os.geteuid() == 0 else "local"
    options = FabricOptions(topology="leafspine:2,2,2", rate=10**8, fabric=kind)
    with start_fabric(options) as fabric:
        seconds = [trial(fabric, number) for number in range(TRIALS)]
    print(f"{kind}: median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s")


if __name__ == "__main__":
    if "--worker" in sys.argv:
        work()
    else:
        main()
