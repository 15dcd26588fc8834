"""Runs a benchmark's own program on four hosts at 100 Mbit/s under Mininet, and times its calls."""

import json
import statistics
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch_ranks import timed_into

from wiresum.testbed import FabricOptions, Job, start_fabric
from wiresum.testbed.jobs.capture import run_for_report

RANKS, RATE = 4, 100_000_000
FABRIC = FabricOptions(topology=f"star:{RANKS}", fabric="mininet", rate=RATE)
LAUNCH = f"-n {RANKS} --topology star:{RANKS} --fabric mininet --rate {RATE}bit -- python"
TCP_RATE = RATE * 1448 / 1514  # Of payload, in full frames.


class Trial(NamedTuple):
    call: Callable[[], object]
    is_right: Callable[[], bool]


def run_ranks(*arguments: object) -> Any:
    """Runs Python with those arguments in each rank, and returns what they `report`."""
    job = Job(command=[sys.executable, *map(str, arguments)], size=RANKS)
    with start_fabric(FABRIC) as fabric:
        return run_for_report(fabric, job, "the benchmark")


def report(figures: object) -> None:
    import torch.distributed as dist

    if dist.get_rank() == 0:
        print(json.dumps(figures), flush=True)
    dist.destroy_process_group()


def time_in_turns(variants: Mapping[str, Callable[[int], Trial]], cycles: int) -> dict[str, float]:
    """The median of the slowest rank's times. A variant makes new inputs for each cycle."""
    samples: dict[str, list[float]] = {name: [] for name in variants}
    for cycle in range(cycles):
        for name, prepare in variants.items():
            trial = prepare(cycle)
            with timed_into(samples[name]):
                trial.call()
            if not trial.is_right():
                raise SystemExit(f"{name} gave a wrong result")
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def exact_values(shape: tuple[int, ...], *seed: int) -> Any:
    """Random float32 values, none zero, with so few bits that every library sums them exactly."""
    import numpy as np
    import torch

    odd = 2 * np.random.default_rng(seed).integers(-512, 512, shape, np.int16) + 1
    return torch.from_numpy(odd.astype(np.float32) / 1024)
