"""Times an allreduce with real packets, on one tree and striped over two and three spines.

    python benchmarks/striping.py

Four hosts at 100 Mbit/s sit on two leaves. A job on one tree uses one spine, so the baseline is
the same fabric with the other spines taken out.

Then it simulates jobs that are all striped over the same slow spines, and the same jobs with a
spine each.
"""

import random
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from wiresum.bench.run import run_benchmark
from wiresum.bench.settings import OURS, Settings
from wiresum.controller.topology import Topology, load_topology
from wiresum.testbed import FabricOptions
from wiresum.testbed.simulator import Simulation, Worker

HOST_RATE = 100_000_000
TENSOR_BYTES = 4 << 20
SLOW_RATE = 20_000_000
ITERATIONS = 25


def racks(spines: int, hosts: int, uplink_rate: int) -> Topology:
    topology = load_topology(f"leafspine:{spines},2,{hosts}")
    return replace(
        topology,
        hosts=tuple(replace(host, rate=HOST_RATE) for host in topology.hosts),
        links=tuple(replace(link, rate=uplink_rate) for link in topology.links),
    )


def seconds(spines: int, uplink_rate: int) -> float:
    """The median of three checked calls, after one to warm up."""
    settings = Settings(min_bytes=TENSOR_BYTES, max_bytes=TENSOR_BYTES, iterations=1)
    report = run_benchmark(FabricOptions(topology=racks(spines, 2, uplink_rate)), settings)
    report.require_right()
    return report.rows[0].results[OURS].seconds


def mean_iteration(computing: Sequence[float]) -> float:
    """Simulates a job of 1 MB for each of these times, on as many slow spines as jobs."""
    jobs, ends = len(computing), []

    def train(compute: float, worker: Worker) -> None:
        chance = random.Random(compute)
        for _ in range(ITERATIONS):
            worker.sleep(compute * chance.uniform(0.8, 1.2))
            worker.comm.allreduce(np.ones(250_000, np.int32))
        ends.append(worker.now)

    with Simulation(racks(jobs, jobs, SLOW_RATE)) as simulation:
        for n, compute in enumerate(computing, 1):
            hosts = [f"h{n}", f"h{n + jobs}"]
            simulation.start_job(f"job{n}", hosts, partial(train, compute), algorithm="switch")
        assert simulation.run(until=1000)
    return statistics.mean(ends) / ITERATIONS


def main() -> None:
    for spines in (2, 3):
        one, striped = seconds(1, HOST_RATE // spines), seconds(spines, HOST_RATE // spines)
        print(
            f"uplinks at 1/{spines} of the hosts' rate: one tree {one:.3f} s, "
            f"{spines} spines {striped:.3f} s, {one / striped:.2f} times as fast",
            flush=True,
        )
    for computing in ([0, 0], [0.45, 0.5], [0, 0, 0, 0], [0.45, 0.5, 0.55, 0.6]):
        apart = statistics.mean(mean_iteration([compute]) for compute in computing)
        print(
            f"simulated jobs that compute for {computing} s: with a spine each {apart:.3f} s, "
            f"sharing them {mean_iteration(computing):.3f} s"
        )


if __name__ == "__main__":
    main()
