"""Simulates jobs of unequal length behind one uplink, under automatic priorities and under fcfs.

    python benchmarks/shared_uplink.py [FIRST_SEED [COUNT]]

The first row is eight jobs that differ only in length. Each seed then draws a workload.
"""

import random
import sys
from statistics import fmean, geometric_mean
from typing import Any

from workloads import workload

from wiresum.testbed.simulator.workload import Setting, run_trial

FABRIC = {"topology": "leafspine:1,2,16", "rate": "1gbit", "trunk_rate": "1gbit"}
TIMES = {"delay": "25us", "jitter": "50us", "period": "5ms"}
SLOTS = 64
LENGTHS = (40, 6, 20, 4, 30, 10, 5, 14)


def job(number: int, iterations: int, kib: int, compute: float, arrival: float) -> dict[str, Any]:
    """It has two workers in each rack. Times are in milliseconds."""
    return {
        "name": f"job{number + 1}",
        "hosts": [f"h{2 * number + first}" for first in (1, 2, 17, 18)],
        "iterations": iterations,
        "tensors": [f"{kib}KiB"],
        "compute": f"{compute:.2f}ms",
        "arrival": f"{arrival:.2f}ms",
        "priority": "auto",
    }


def drawn(seed: int) -> list[dict[str, Any]]:
    chance = random.Random(seed)
    span = chance.choice((20, 100, 300))
    return [
        job(
            number,
            iterations=chance.randint(4, 40),
            kib=chance.choice((256, 512, 1024, 2048)),
            compute=chance.uniform(2, 30),
            arrival=chance.uniform(0, span),
        )
        for number in range(chance.randint(3, 8))
    ]


def compare(label: str, jobs: list[dict[str, Any]]) -> tuple[float, float]:
    """Prints a row. Returns the gain, and how much later the last job ends."""
    loaded = workload(**FABRIC, **TIMES, jobs=jobs)
    trials = [run_trial(loaded, Setting(name, slots=SLOTS), 0) for name in ("fcfs", "preemptive")]
    fair, ours = (fmean(each.completion_seconds for each in trial.jobs) for trial in trials)
    later = trials[1].seconds / trials[0].seconds - 1
    times = f"{fair * 1e3:.0f} ms | {ours * 1e3:.0f} ms"
    print(f"| {label} | {len(jobs)} | {times} | {fair / ours:.2f}× | {later:+.1%} |", flush=True)
    return fair / ours, later


def main(first: int = 0, count: int = 20) -> None:
    print("| Simulated | Jobs | fcfs | preemptive | Gain | The last job's end |")
    print("|---" * 6 + "|")
    compare("Eight jobs", [job(n, length, 1024, 6, 3 * n) for n, length in enumerate(LENGTHS)])
    rows = [compare(f"Seed {seed}", drawn(seed)) for seed in range(first, first + count)]
    gains, ends = zip(*rows, strict=True)
    print(f"Gain: {geometric_mean(gains):.3f}×, from {min(gains):.3f}× to {max(gains):.3f}×")
    print(f"The last job's end: {fmean(ends):+.1%}, from {min(ends):+.1%} to {max(ends):+.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
