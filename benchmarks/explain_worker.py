"""A process that `explain.py` keeps on a host. It plays a rank of one job after another.

A line of JSON on its input starts a job, and an empty line ends it. It prints a line once its job
has made a call, and another when the job has ended.
"""

import json
import os
import select
import time
from typing import Any

import numpy as np

import wiresum

LONGEST_JOB_SECONDS = 60


def play(init: dict[str, Any], values: int, sleep: float, work: float) -> None:
    pattern = np.arange(1, values + 1, dtype=np.int32)
    with wiresum.init(**init, timeout=LONGEST_JOB_SECONDS) as comm:
        deadline = time.monotonic() + LONGEST_JOB_SECONDS
        while True:
            time.sleep(sleep)
            until = time.thread_time() + work
            while time.thread_time() < until:
                pass
            tensor = pattern.copy()
            tensor[0] = bool(select.select([0], [], [], 0)[0]) or time.monotonic() > deadline
            comm.allreduce(tensor)
            assert np.array_equal(tensor[1:], pattern[1:] * comm.size)
            if comm.collectives_started == 1:
                print("running", flush=True)
            if tensor[0]:
                return


def main() -> None:
    orders = os.fdopen(0, "rb", buffering=0)
    while line := orders.readline():
        play(**json.loads(line))
        orders.readline()
        print("ended", flush=True)


if __name__ == "__main__":
    main()
