"""Times an urgent job, with real packets, alone and beside two busy ones on its uplink.

    sudo python benchmarks/link_priority.py [--bmv2]

Each job has a host in each of two racks, and sums int32 tensors without a pause. At the end an
operator makes one of the busy jobs the most urgent.
"""

import argparse
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import wiresum

JOBS = {"urgent": ("h1", "h4"), "first": ("h2", "h5"), "second": ("h3", "h6")}
CALL_SECONDS = 0.5  # at the uplink's rate
PHASE_SECONDS = 6
SETTLING_SECONDS = 2
DEADLINE_SECONDS = 120


def work(values: int, stop_file: Path) -> None:
    """One rank. It sums until the file appears."""
    pattern = np.arange(values, dtype=np.int32)
    with wiresum.init(algorithm="switch", timeout=DEADLINE_SECONDS) as comm:
        for call in range(int(DEADLINE_SECONDS / CALL_SECONDS)):
            tensor = pattern * (comm.rank + 1) + call
            tensor[0] = stop_file.exists()
            comm.allreduce(tensor)
            assert np.array_equal(tensor[1:], pattern[1:] * 3 + 2 * call)
            if tensor[0]:
                break


def compare(policy: str, switch: str, rate: int) -> None:
    from wiresum.controller.client import Client
    from wiresum.controller.topology import load_topology
    from wiresum.p4 import STANDARD
    from wiresum.testbed import FabricOptions, Job, run_job, start_fabric

    racks = load_topology("leafspine:1,2,3")
    racks = replace(racks, hosts=tuple(replace(host, rate=10 * rate) for host in racks.hosts))
    options = FabricOptions(
        topology=racks, fabric="mininet", switch=switch, rate=rate, policy=policy
    )
    runs: dict[str, Future[int]] = {}
    errors = sys.stderr.buffer

    def chunks() -> dict[str, int]:
        usages = [usage for pool in client.slots() for usage in pool.jobs]
        return {n: sum(u.counters["completed"] for u in usages if u.job == n) for n in runs}

    def start(name: str) -> None:
        values = int(rate * CALL_SECONDS / 32)
        command = [sys.executable, __file__, "work", str(values), str(stop_file)]
        priority = 1 if name == "urgent" else 0
        job = Job(command=command, size=2, hosts=JOBS[name], name=name, priority=priority)
        runs[name] = threads.submit(
            lambda: run_job(fabric, job, stdout=errors, stderr=errors).status
        )
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not chunks()[name]:
            if runs[name].done() or time.monotonic() > deadline:
                sys.exit(f"{name} did not start")
            time.sleep(0.2)

    def show(label: str, seconds: float) -> None:
        before, began = chunks(), time.monotonic()
        time.sleep(seconds)
        after, link_bytes = chunks(), rate / 8 * (time.monotonic() - began)
        shares = {n: (after[n] - before[n]) * STANDARD.frame_bytes / link_bytes for n in runs}
        listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
        print(f"{policy}, {label}: {listed}; the link {sum(shares.values()):.1%}", flush=True)

    with (
        ThreadPoolExecutor() as threads,
        start_fabric(options) as fabric,
        Client(fabric.controller) as client,
    ):
        stop_file = fabric.directory / "stop"
        start("urgent")
        show("alone", PHASE_SECONDS)
        start("first")
        start("second")
        time.sleep(SETTLING_SECONDS)
        show("together", PHASE_SECONDS)
        client.set_priority("first", 2)
        time.sleep(1)
        show("in the second second after first is raised", 1)
        stop_file.touch()
        assert not any(run.result() for run in runs.values()), "a job failed, or got a wrong sum"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bmv2", action="store_true")
    switch, rate = ("bmv2", 20 * 10**6) if parser.parse_args().bmv2 else ("embedded", 10**8)
    print(f"Shares of an uplink of {rate / 1e6:g} Mbit/s")
    for policy in ("preemptive", "fcfs"):
        compare(policy, switch, rate)
    print("every sum of every job was exact")


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(int(sys.argv[2]), Path(sys.argv[3]))
    else:
        main()
