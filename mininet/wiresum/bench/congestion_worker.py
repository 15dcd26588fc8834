"""One rank of the congestion benchmark. It sleeps in place of computing, and checks every sum."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np

import wiresum

_SAMPLING_SECONDS = 0.01
_STOPPING_SECONDS = 0.2
_START_SECONDS = 180.0


def _await_start(rendezvous: Path) -> float:
    deadline = time.monotonic() + _START_SECONDS
    while not (rendezvous / "start").exists():
        if time.monotonic() > deadline:
            sys.exit("the other jobs never started")
        time.sleep(_SAMPLING_SECONDS)
    return float((rendezvous / "start").read_text())


def _exit_when_told(rendezvous: Path) -> None:
    while not (rendezvous / "stop").exists():
        time.sleep(_STOPPING_SECONDS)
    os._exit(1)


def main(rendezvous: Path, size: int, iterations: int, compute: float, control: str) -> None:
    threading.Thread(target=_exit_when_told, args=[rendezvous], daemon=True).start()
    pattern = np.arange(size // 4, dtype=np.int32)
    ends: list[float] = []
    calls: list[float] = []
    received: list[tuple[float, int]] = []
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(_SAMPLING_SECONDS):
            received.append((time.monotonic() - start, comm.stats().bytes_received))

    with wiresum.init(congestion=control) as comm:
        comm.barrier()
        if comm.rank == 0:
            (rendezvous / os.environ["WIRESUM_JOB"]).touch()
        due = start = _await_start(rendezvous)
        sampler = threading.Thread(target=sample, daemon=True)
        if comm.rank == 0:
            sampler.start()
        for iteration in range(iterations):
            tensor = pattern + iteration
            time.sleep(max(0, due + compute - time.monotonic()))
            called = time.monotonic()
            comm.allreduce(tensor)
            due = time.monotonic()
            calls.append(due - called)
            ends.append(due - start)
            if not np.array_equal(tensor, (pattern + iteration) * comm.size):
                sys.exit(f"a wrong sum in iteration {iteration}")
        finished.set()
        stats = comm.stats()
        retransmits = int(comm.allreduce(np.array([stats.retransmits]))[0])
        if comm.rank == 0:
            sampler.join()
            counts = {"marks": stats.chunks_marked, "retransmits": retransmits}
            print(json.dumps({"ends": ends, "calls": calls, "received": received, **counts}))


if __name__ == "__main__":
    folder, size, iterations, compute, control = sys.argv[1:]
    main(Path(folder), int(size), int(iterations), float(compute), control)
