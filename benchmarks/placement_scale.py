"""Times the admission of 10 and of 100 jobs on fattree:16, and counts the switches rewritten.

    python benchmarks/placement_scale.py

Each job has 10 ranks, on hosts of its own. The time is the processor's, for joining the ranks,
placing the job and making its entries.
"""

import gc
import random
import statistics
import time
from collections.abc import Sequence

from wiresum.controller.core.jobs import ManagedJob, Terms
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.topology import Topology, load_topology

RANKS = 10
SEEDS = range(3)


def admit(plane: ControlPlane, hosts: Sequence[str]) -> ManagedJob:
    for rank, host in enumerate(hosts):
        job = plane.join(hosts[0], rank, Terms(len(hosts)), host=host, udp_port=1, now=0)
    plane.start(job, 0)
    return job


def run(topology: Topology, hosts: Sequence[str]) -> tuple[float, float, list[int], float]:
    """The seconds for 10 jobs and for 100, the switches that each rewrote, and the worst load."""
    plane = ControlPlane(topology, wall_clock=0)
    for switch in topology.switch_by_name:
        # A controller that has programmed its routes knows these already.
        plane.network.distances(switch)
    gc.collect()  # Otherwise the first jobs may pay for the garbage of the run before.
    seconds, rewritten = [], []
    for first in range(0, 100 * RANKS, RANKS):
        began = time.process_time()
        job = admit(plane, hosts[first : first + RANKS])
        changed = plane.take_changes().switches
        seconds.append(time.process_time() - began)
        assert job.layout is not None
        assert changed == set(job.layout.forest.switches)
        rewritten.append(len(changed))
    fabric = plane.placer.fabric
    return sum(seconds[:10]), sum(seconds), rewritten, max(map(fabric.load, fabric.traffic))


def main() -> None:
    topology = load_topology("fattree:16")
    for label in ("in order", "scattered"):
        runs = []
        for seed in SEEDS:
            hosts = list(topology.host_by_name)
            if label == "scattered":
                random.Random(seed).shuffle(hosts)
            runs.append(run(topology, hosts))
        tens, hundreds, counts, loads = zip(*runs, strict=True)
        ten, hundred = statistics.median(tens), statistics.median(hundreds)
        rewritten = [count for each in counts for count in each]
        print(
            f"hosts {label}: 10 jobs {ten:.3f} s, 100 jobs {hundred:.3f} s, "
            f"{hundred / ten:.1f} times as long; a job rewrote only its own switches: "
            f"median {statistics.median(rewritten):g}, at most {max(rewritten)} "
            f"of {len(topology.switches)}; the worst link's load: "
            + ", ".join(f"{load:.2f}" for load in loads)
        )


if __name__ == "__main__":
    main()
