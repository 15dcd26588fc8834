"""Times every collective against Gloo's: 16 MiB, four workers, links of 100 Mbit/s.

    sudo python benchmarks/collectives.py [COLLECTIVE ...]

Each figure is the median of three checked calls, which the two libraries make in turns.
"""

import sys

from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.run import run_benchmark
from wiresum.bench.settings import OURS, Settings
from wiresum.testbed import FabricOptions

FABRIC = FabricOptions(topology="star:4", fabric="mininet", rate=100_000_000)
TENSOR_BYTES = 16 << 20


def main() -> None:
    for name in sys.argv[1:] or COLLECTIVES:
        settings = Settings(
            collective=name,
            min_bytes=TENSOR_BYTES,
            max_bytes=TENSOR_BYTES,
            iterations=1,
            warmups=0,
            against=("gloo",),
        )
        report = run_benchmark(FABRIC, settings)
        report.require_right()
        (row,) = report.rows
        ours, gloo = row.results[OURS], row.results["gloo"]
        print(
            f"{name:15} wiresum {ours.seconds:.3f} s ({ours.share_of_limit:.0%} of its limit), "
            f"Gloo {gloo.seconds:.3f} s ({gloo.share_of_limit:.0%}), "
            f"wiresum over Gloo {ours.seconds / gloo.seconds:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
