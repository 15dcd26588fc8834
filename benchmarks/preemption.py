"""Times an urgent job, with real packets, alone and beside three jobs that fill the pool.

    python benchmarks/preemption.py [--bmv2] [--slots K]

Each job has two hosts of `star:8` to itself, and sums int32 tensors through the switch.
"""

import argparse
import io
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import wiresum

CALLS = 30
CALL_SECONDS = 0.08  # at the link's rate
DEADLINE_SECONDS = 120
BACKGROUND = {"first": ("h1", "h2"), "second": ("h3", "h4"), "third": ("h5", "h6")}
URGENT = ("h7", "h8")


def work(values: int, calls: int, stop_file: Path) -> None:
    """One rank. It ends after `calls`, or when the file appears."""
    pattern, seconds, exact = np.arange(values, dtype=np.int32), [], True
    with wiresum.init(algorithm="switch", timeout=DEADLINE_SECONDS) as comm:
        for call in range(calls):
            tensor = pattern * (comm.rank + 1) + call
            tensor[0] = stop_file.exists()
            began = time.perf_counter()
            comm.allreduce(tensor)
            seconds.append(time.perf_counter() - began)
            exact &= np.array_equal(tensor[1:], pattern[1:] * 3 + 2 * call)
            if tensor[0]:
                break
        print(json.dumps({"seconds": statistics.median(seconds), "exact": exact, **comm.stats()}))


def main() -> None:
    from wiresum.controller.client import Client
    from wiresum.testbed import FabricOptions, Job, Testbed, run_job, start_fabric

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bmv2", action="store_true", help="needs root and Mininet")
    parser.add_argument("--slots", type=int, default=8)
    given = parser.parse_args()
    # BMv2 must carry all eight links on one thread.
    rate = 5 * 10**6 if given.bmv2 else 100 * 10**6
    target: dict[str, Any] = {"fabric": "mininet", "switch": "bmv2"} if given.bmv2 else {}
    values = max(int(rate * CALL_SECONDS / 32), 50_000)

    def run(fabric: Testbed, name: str, hosts: tuple[str, str]) -> Any:
        priority, calls = (
            (0, int(DEADLINE_SECONDS / CALL_SECONDS)) if hosts != URGENT else (9, CALLS)
        )
        command = [sys.executable, __file__, "work", str(values), str(calls), str(stop_file)]
        job = Job(command=command, size=2, hosts=hosts, name=name, priority=priority)
        output = io.BytesIO()
        assert not run_job(fabric, job, stdout=output, stderr=sys.stderr.buffer).status
        ranks = [json.loads(line.partition(b"] ")[2]) for line in output.getvalue().splitlines()]
        assert [rank["exact"] for rank in ranks] == [True, True], f"{name} got a wrong sum"
        return max(ranks, key=lambda rank: rank["seconds"])

    def show(label: str, report: dict[str, Any], evictions: int) -> None:
        in_switch, on_host = report["chunks_in_switch"], report["chunks_on_host"]
        print(
            f"{label}: {report['seconds'] * 1e3:.1f} ms a call, "
            f"{in_switch / (in_switch + on_host):.1%} of chunks in the switch, "
            f"{evictions:,} evictions",
            flush=True,
        )

    print(f"{given.slots} slots, {rate / 1e6:g} Mbit/s, {values * 4:,} bytes a call")
    for policy in ("preemptive", "fcfs"):
        options = FabricOptions(
            topology="star:8", slots=given.slots, rate=rate, policy=policy, **target
        )
        with (
            ThreadPoolExecutor() as threads,
            start_fabric(options) as fabric,
            Client(fabric.controller) as client,
        ):
            stop_file = fabric.directory / "stop"
            if policy == "preemptive":
                show("alone", run(fabric, "alone", URGENT), 0)
            others = [threads.submit(run, fabric, *job) for job in BACKGROUND.items()]
            while not any(other.done() for other in others):
                (pool,) = client.slots()
                if sum(bool(job.counters["taken"]) for job in pool.jobs) == len(others):
                    break
                time.sleep(0.2)
            report = run(fabric, "urgent", URGENT)
            stop_file.touch()
            for other in others:
                other.result()
            show(policy, report, client.counters("urgent").total("evictions_made"))
    print("every sum of every job was exact")


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
    else:
        main()
