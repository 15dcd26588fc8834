"""Times an allreduce with real packets, on one tree and striped over two and three spines.

    python benchmarks/striping.py

Four hosts at 100 Mbit/s sit on two leaves. A job on one tree uses one spine, so the baseline is
the same fabric with the other spines taken out.
"""

from dataclasses import replace

from wiresum.bench.run import run_benchmark
from wiresum.bench.settings import OURS, Settings
from wiresum.controller.topology import load_topology
from wiresum.testbed import FabricOptions

HOST_RATE = 100_000_000
TENSOR_BYTES = 4 << 20


def seconds(spines: int, uplink_rate: int) -> float:
    """The median of three checked calls, after one to warm up."""
    topology = load_topology(f"leafspine:{spines},2,2")
    topology = replace(topology, links=tuple(replace(k, rate=uplink_rate) for k in topology.links))
    settings = Settings(min_bytes=TENSOR_BYTES, max_bytes=TENSOR_BYTES, iterations=1)
    report = run_benchmark(FabricOptions(topology=topology, rate=HOST_RATE), settings)
    report.require_right()
    return report.rows[0].results[OURS].seconds


def main() -> None:
    for spines in (2, 3):
        one, striped = seconds(1, HOST_RATE // spines), seconds(spines, HOST_RATE // spines)
        print(
            f"uplinks at 1/{spines} of the hosts' rate: one tree {one:.3f} s, "
            f"{spines} spines {striped:.3f} s, {one / striped:.2f} times as fast",
            flush=True,
        )


if __name__ == "__main__":
    main()
