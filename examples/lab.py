"""The experiments of docs/lab.md: python examples/lab.py sum|preemption|repair

Each rank is a thread of this process, so that one script can order the calls of two jobs.
"""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import wiresum
from wiresum.controller.client import Client

VALUES_IN_A_CHUNK = 352
PATIENCE_SECONDS = 20


class Job(NamedTuple):
    name: str
    hosts: list[str]
    priority: int = 0
    chunks: int = 1


EXPERIMENTS = {
    "sum": [Job("sum", ["h1", "h2", "h3"])],
    "preemption": [Job("background", ["far", "h1"]), Job("urgent", ["h2", "h3"], priority=9)],
    "repair": [Job("repair", ["h1", "h2"], chunks=60)],
}


def wait_until_a_slot_is_held() -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    with Client(os.environ["WIRESUM_CONTROLLER"]) as client:
        while not client.live_slots():
            if time.monotonic() > deadline:
                raise TimeoutError("no job took a slot")
            time.sleep(0.01)


def run_rank(job: Job, rank: int, host: str, everyone: threading.Barrier) -> None:
    size = len(job.hosts)
    with wiresum.init(
        job=job.name, rank=rank, size=size, host=host, priority=job.priority, algorithm="switch"
    ) as comm:
        values = np.full(job.chunks * VALUES_IN_A_CHUNK, 10**rank, np.int32)
        everyone.wait()
        if job.priority:
            wait_until_a_slot_is_held()
        comm.allreduce(values)
        everyone.wait()
        if rank == 0:
            print(f"{job.name}: every value is {np.unique(values).item()}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in EXPERIMENTS:
        sys.exit(f"name one experiment: {', '.join(EXPERIMENTS)}")
    ranks = [(job, *each) for job in EXPERIMENTS[sys.argv[1]] for each in enumerate(job.hosts)]
    barrier = threading.Barrier(len(ranks), timeout=PATIENCE_SECONDS)
    with ThreadPoolExecutor(len(ranks)) as threads:
        for run in [threads.submit(run_rank, *rank, barrier) for rank in ranks]:
            run.result()
