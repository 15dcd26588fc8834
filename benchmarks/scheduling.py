"""Reproduces the simulated figures and plots of docs/measurements.md.

python benchmarks/scheduling.py memory      # throughput against memory
python benchmarks/scheduling.py mixed [SEEDS]
python benchmarks/scheduling.py baselines [SEEDS]   # the gain over atp and switchml
"""

import random
import sys
from statistics import fmean

from workloads import EXAMPLES, FRAME_BYTES, IMAGES, PAYLOAD_BYTES, workload

from wiresum.common.plots import drawing
from wiresum.controller.policies import BUILT_IN
from wiresum.controller.policies.baselines import SwitchMl
from wiresum.testbed.simulator.workload import Setting, compare, load_workload, run_trial
from wiresum.testbed.simulator.workload.plot import plot

JOBS, RANKS, RATE, DELAY, CHUNKS = 4, 4, 10**10, 25e-6, 4000
FRAME_SECONDS = FRAME_BYTES * 8 / RATE
ROUND_TRIP = 2 * (DELAY + FRAME_SECONDS)
GOAL = 0.9
SCARCE_SLOTS = (32, 64, 128)
ESA_GAIN = 1.35


class Pools16(SwitchMl):
    least_window = largest_window = 16


class Pools32(SwitchMl):
    least_window = largest_window = 32


def our_share(memory: int) -> float:
    """Of the link's rate, in the calls after the first."""
    job = {"workers": RANKS, "tensors": CHUNKS * PAYLOAD_BYTES, "iterations": 3}
    jobs = [{"name": f"job{number}", **job} for number in range(JOBS)]
    times = {"delay": f"{DELAY}s", "jitter": f"{ROUND_TRIP:.9f}s"}
    four = workload(topology=f"star:{JOBS * RANKS}", rate=f"{RATE}bit", jobs=jobs, **times)
    results = run_trial(four, Setting(memory=memory), seed=0).jobs
    return CHUNKS * FRAME_SECONDS / fmean(t for job in results for t in job.iteration_seconds[1:])


def streaming_share(window: int) -> float:
    """A model of a SwitchML-style pool, in which each result releases its slot's next chunk.

    It pays nothing for handshakes or congestion control, and its window may be any number.
    """
    chance = random.Random(0)
    results, uplink_free, downlink_free = [0.0] * window, 0.0, 0.0
    for _ in range(0, CHUNKS, window):
        sums = []
        for released in results:
            uplink_free = max(uplink_free, released) + FRAME_SECONDS
            sums.append(
                uplink_free + DELAY + ROUND_TRIP * max(chance.random() for _ in range(RANKS))
            )
        results = []
        for summed in sorted(sums):
            downlink_free = max(downlink_free, summed) + FRAME_SECONDS
            results.append(downlink_free + DELAY)
    return -(-CHUNKS // window) * window * FRAME_SECONDS / results[-1]


def memory() -> None:
    theirs = {JOBS * 2 * w * PAYLOAD_BYTES: streaming_share(w) for w in range(8, 129)}
    needed = min(size for size, share in theirs.items() if share >= GOAL)
    print(f"SwitchML-style: {GOAL:.0%} from {needed:,} bytes")
    ours = {}
    for sixteenths in (1, 2, 3, 3.5, 4, 5, 6, 8, 16):
        size = int(needed * sixteenths / 16)
        ours[size] = our_share(size)
        print(f"{size:>9,} bytes, {size / needed:.1%} of that: {ours[size]:.1%}", flush=True)
    with drawing(IMAGES / "memory.svg", "Simulated: four jobs on one switch", (6, 3.5)) as figure:
        axes = figure.subplots()
        for label, shares, style in (("wiresum", ours, "o-"), ("SwitchML-style", theirs, "-")):
            axes.plot([size / 1e3 for size in shares], list(shares.values()), style, label=label)
        axes.axhline(GOAL, color="grey", linestyle=":")
        axes.set(xlabel="register memory (kB)", ylabel="share of the link's rate", ylim=(0, 1))
        axes.legend()


def mixed(seeds: str = "20") -> None:
    jobs = load_workload(EXAMPLES / "mixed.yaml")
    print(
        f"| Slots | {' | '.join(BUILT_IN)} | Over the better baseline |", "|---" * 5 + "|", sep="\n"
    )
    summaries = []
    for slots in jobs.file.slots:
        row = compare(jobs, [Setting(name, slots=slots) for name in BUILT_IN], range(int(seeds)))
        static, fcfs, preemptive = times = [each.mean_completion_seconds for each in row]
        cells = " | ".join(f"{seconds * 1e3:.1f} ms" for seconds in times)
        print(f"| {slots} | {cells} | {min(static, fcfs) / preemptive:.2f}× |", flush=True)
        summaries += row
    plot(summaries, f"Simulated: mixed.yaml, {seeds} seeds", IMAGES / "mixed.svg")


def baselines(seeds: str = "3") -> None:
    """Gives SwitchML the best of several sizes of pool, as its operator would."""
    jobs = load_workload(EXAMPLES / "mixed.yaml")

    def milliseconds(policy: str, slots: int) -> float:
        [summary] = compare(jobs, [Setting(policy, slots=slots)], range(int(seeds)))
        return summary.mean_completion_seconds * 1e3

    print(f"Simulated: mixed.yaml, {seeds} seeds. ESA reports up to {ESA_GAIN}× over ATP.")
    print(f"With every job on the ring: {milliseconds('fcfs', 0):.1f} ms")
    print("| Slots | preemptive | atp | switchml | Its best pools | Over atp | Over the best |")
    print("|---" * 7 + "|")
    for slots in SCARCE_SLOTS:
        ours, atp, default = (milliseconds(p, slots) for p in ("preemptive", "atp", "switchml"))
        tuned = {"the default": default} | {
            str(window): milliseconds(f"{__name__}:{pools.__name__}", slots)
            for pools in (Pools16, Pools32)
            if 2 * (window := pools.largest_window) <= slots
        }
        best, size = min((time, size) for size, time in tuned.items())
        times = f"{ours:.1f} ms | {atp:.1f} ms | {default:.1f} ms | {best:.1f} ms, with {size}"
        print(f"| {slots} | {times} | {atp / ours:.2f}× | {best / ours:.2f}× |", flush=True)


if __name__ == "__main__":
    experiments = {"memory": memory, "mixed": mixed, "baselines": baselines}
    if not sys.argv[1:] or sys.argv[1] not in experiments:
        sys.exit(__doc__)
    experiments[sys.argv[1]](*sys.argv[2:])
