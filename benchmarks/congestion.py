"""Reproduces the simulated figures and plot of docs/measurements.md, and the one with TCP.

python benchmarks/congestion.py [six | controls | unequal | cluster]...
sudo python benchmarks/congestion.py tcp
"""

import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import yaml
from wiresum_command import launch
from workloads import EXAMPLES, FRAME_BYTES, IMAGES, PAYLOAD_BYTES, workload

from wiresum.common.congestion import CONTROLS, RULES
from wiresum.testbed.rate_plot import Rates, draw_rates
from wiresum.testbed.simulator.workload import Setting, Trial, run_trial

SIX = yaml.safe_load((EXAMPLES / "turns.yaml").read_text())
PLOTTED_SECONDS = 4.0
# Within this of its time alone, a job counts as having found its turn.
SETTLED = 1.05
# Each job's megabytes, and its milliseconds of computation.
MIXES: tuple[tuple[tuple[float, int], ...], ...] = (
    ((2, 50), (4, 130), (8, 170)),
    ((2, 30), (3, 70), (5, 95)),
    ((1, 80), (2, 70), (3, 65), (4, 55)),
    ((1, 35), (1, 35), (1.5, 60), (1.5, 60), (2, 75), (2, 75)),
    ((2, 23), (3, 41)),
    ((1, 20), (8, 110)),
)


def run(content: dict[str, Any], control: str, slots: int | None = None, **each: Any) -> Trial:
    jobs = [job | each for job in content["jobs"]]
    return run_trial(workload(**content | {"jobs": jobs}), Setting("fcfs", None, slots, control), 0)


def times(trial: Trial) -> Any:
    return np.array([job.iteration_seconds for job in trial.jobs])


def alone(content: dict[str, Any], control: str, iterations: int = 10) -> float:
    first = content | {"jobs": content["jobs"][:1]}
    return float(times(run(first, control, iterations=iterations)).mean())


def settled_from(seconds: Any, best: float) -> str:
    """The iteration after the last upset."""
    slow = np.flatnonzero(seconds.max(axis=0) > SETTLED * best)
    last = slow[-1] + 1 if slow.size else 0
    return "never" if last >= seconds.shape[1] - 1 else str(last + 1)


def repeated_for(megabytes: float, compute_ms: int, seconds: float) -> dict[str, Any]:
    """A job that would run for so long alone, on the links of `SIX`."""
    iteration = compute_ms / 1e3 + megabytes * 8e-3 * FRAME_BYTES / PAYLOAD_BYTES
    iterations = round(seconds / iteration)
    return {"tensors": f"{megabytes}MB", "compute": f"{compute_ms}ms", "iterations": iterations}


def throughputs(trial: Trial) -> Any:
    """Each job's iterations a second while all run, leaving out the first fifth of that time."""
    ends = [np.cumsum([0, *job.iteration_seconds]) for job in trial.jobs]
    span = np.array([0.2, 1]) * min(each[-1] for each in ends)
    done = np.array([np.interp(span, each, range(len(each))) for each in ends])
    return np.diff(done).ravel() / np.diff(span)


def six() -> None:
    best, trials = alone(SIX, "dctcp"), {name: run(SIX, name) for name in reversed(CONTROLS)}
    print(f"Alone: {best * 1e3:.1f} ms. Always colliding: {best * 11 / 6 * 1e3:.1f} ms")
    print("| Control | Mean | 99th percentile | Over `reno` | No upset from | Marks | Drops |")
    rates = []
    for name, trial in trials.items():
        seconds = times(trial)
        gain, p99 = times(trials["reno"]).mean() / seconds.mean(), np.percentile(seconds, 99)
        print(
            f"| `{name}` | {seconds.mean() * 1e3:.1f} ms | {p99 * 1e3:.0f} ms"
            f" | {gain:.2f}× | {settled_from(seconds, best)}"
            f" | {sum(job.chunks_marked for job in trial.jobs):,} | {trial.drops:,} |"
        )
    brief = SIX | {"jobs": [job | {"iterations": 20} for job in SIX["jobs"]]}
    for name in ("reno", "mlcc"):
        trial = run_trial(workload(**brief), Setting(congestion=name), 0, samples=2000)
        shown = round(PLOTTED_SECONDS / trial.sampling_period)
        by_job = {job.name: job.rates[:shown] for job in trial.jobs}
        rates.append(Rates(name, trial.sampling_period, by_job))
    draw_rates(rates, "Simulated: six jobs on one uplink", IMAGES / "turns.png")


def controls() -> None:
    best, rising = alone(SIX, "dctcp"), RULES["mlcc"]
    RULES["falling"] = rising._replace(at_start=rising.at_end, at_end=rising.at_start)
    for name in ("mlcc", "falling"):
        seconds = times(run(SIX, name, iterations=40))
        late = seconds[:, 20:].mean() * 1e3
        print(f"{name}: {late:.0f} ms after 20 iterations, settled: {settled_from(seconds, best)}")
    for trunk in ("1gbit", "500mbit"):
        ms = {name: alone(SIX | {"trunk_rate": trunk}, name, 30) * 1e3 for name in CONTROLS}
        print(f"alone behind {trunk}:", ", ".join(f"{n} {t:.1f} ms" for n, t in ms.items()))
    first, *rest = SIX["jobs"]
    stalling = SIX | {"jobs": [first | {"stall": {"iteration": 20, "time": "50ms"}}, *rest]}
    seconds = times(run(stalling, "mlcc", iterations=45))
    print(
        f"a stall in iteration 20: the others' worst {seconds[1:, 19:].max() * 1e3:.0f} ms,", end=""
    )
    print(f" settled again from {settled_from(seconds, best)}", flush=True)


def unequal() -> None:
    for mix in MIXES:
        jobs = [job | repeated_for(*kind, 6.0) for job, kind in zip(SIX["jobs"], mix, strict=False)]
        rates = {name: throughputs(run(SIX | {"jobs": jobs}, name)) for name in ("reno", "mlcc")}
        gains = rates["mlcc"] / rates["reno"]
        print(
            f"| {', '.join(f'{megabytes:g}/{ms}' for megabytes, ms in mix)}"
            f" | {', '.join(f'{gain:.2f}' for gain in gains)} | {geometric_mean(gains):.2f}× |",
            flush=True,
        )


def cluster() -> None:
    """36 jobs of three kinds. Each has four workers in each of two racks, as do five others."""
    kinds, jobs = ((1, 35), (1.5, 60), (2, 75)), []
    for number in range(36):
        pair, place = divmod(number, 6)
        hosts = [
            f"h{48 * pair + 24 * rack + 4 * place + n + 1}" for rack in (0, 1) for n in range(4)
        ]
        job = {"name": f"job{number}", "hosts": hosts, "compute_jitter": "100us"}
        megabytes, compute_ms = kinds[(pair + place // 2) % 3]
        jobs.append(job | repeated_for(megabytes, compute_ms, 3.0))
    content = SIX | {"topology": "leafspine:1,12,24", "jobs": jobs}
    for label, slots in (("With aggregation", None), ("Without", 0)):
        reno, mlcc = (throughputs(run(content, name, slots)).sum() for name in ("reno", "mlcc"))
        apart = [run(content | {"jobs": [job]}, "reno", slots, iterations=5) for job in jobs[:6:2]]
        ceiling = sum(12 / times(trial)[0, -1] for trial in apart)
        print(
            f"| {label} | {reno:.0f} | {mlcc:.0f} | {mlcc / reno:.2f}× | {ceiling:.0f} |",
            flush=True,
        )


def tcp() -> None:
    """A job and one TCP flow cross the same uplink."""
    print(f"A fair share is 50 Mbit/s of frames, {50 * PAYLOAD_BYTES / FRAME_BYTES:.1f} of payload")
    worker = str(Path(__file__).with_name("beside_tcp.py"))
    options = "-n 4 --fabric mininet --topology leafspine:1,2,2 --rate 100mbit -- python"
    for name in CONTROLS:
        if status := launch(options, [worker, name], deadline=300):
            sys.exit(status)


if __name__ == "__main__":
    experiments = {each.__name__: each for each in (six, controls, unequal, cluster, tcp)}
    if not experiments.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or ("six", "controls", "unequal", "cluster"):
        experiments[chosen]()
