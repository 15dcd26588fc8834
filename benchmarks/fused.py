"""Reproduces the fused operators' figures in docs/measurements.md.

    python benchmarks/fused.py [RANKS]

For each operator it first finds the width at which the product takes as long as the collective.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import wiresum

ROWS, ON_THE_WIRE = 1024, 256  # Each rank's shard is this matrix of float32: 1 MiB.
ROUNDS = 3
_DEADLINE = 600

Step = Callable[[], Any]


def seconds(comm: wiresum.Communicator, step: Step) -> float:
    """The median, over the rounds, of the slowest rank's time."""
    times = np.empty(ROUNDS)
    for index in range(ROUNDS):
        comm.barrier()
        start = time.perf_counter()
        step()
        times[index] = time.perf_counter() - start
    return float(statistics.median(comm.allreduce(times, "max")))


def matrix(*shape: int) -> Any:
    return np.ones(shape, np.float32)


def allgather_matmul(comm: wiresum.Communicator, batch: int, width: int) -> list[Step]:
    """The collective, the product, the two in turn, and the fused operator."""
    shard, weight = matrix(batch, ROWS // batch, ON_THE_WIRE), matrix(batch, ON_THE_WIRE, width)
    whole = np.stack([shard] * comm.size)
    return [
        lambda: comm.allgather(shard, whole),
        lambda: whole @ weight,
        lambda: comm.allgather(shard, whole) @ weight,
        lambda: comm.allgather_matmul(shard, weight),
    ]


def matmul_reduce_scatter(comm: wiresum.Communicator, batch: int, width: int) -> list[Step]:
    left, weight = matrix(batch, ROWS // batch, width), matrix(batch, width, ON_THE_WIRE)
    left = np.concatenate([left] * comm.size, axis=1)
    product = left @ weight
    return [
        lambda: comm.reduce_scatter(product.reshape(-1)),
        lambda: left @ weight,
        lambda: comm.reduce_scatter((left @ weight).reshape(-1)),
        lambda: comm.matmul_reduce_scatter(left, weight),
    ]


def measure(comm: wiresum.Communicator, operator: Callable[..., list[Step]], batch: int) -> str:
    width = 8192
    wire = seconds(comm, operator(comm, batch, width)[0])
    for _ in range(2):
        width = round(width * wire / seconds(comm, operator(comm, batch, width)[1]))
    compute, in_turn, fused = (seconds(comm, step) for step in operator(comm, batch, width)[1:])
    return (
        f"{operator.__name__}, batch {batch}, width {width}: collective {wire:.3f} s, product "
        f"{compute:.3f} s, in turn {in_turn:.3f} s, fused {fused:.3f} s, {in_turn / fused:.2f} x"
    )


def worker() -> None:
    with wiresum.init() as comm:
        for operator in (allgather_matmul, matmul_reduce_scatter):
            for batch in (1, 2):
                line = measure(comm, operator, batch)
                if comm.rank == 0:
                    print(line)


if __name__ == "__main__":
    if "RANK" in os.environ:
        worker()
    else:
        ranks = sys.argv[1] if sys.argv[1:] else "2"
        options = ["-n", ranks, "--topology", f"star:{ranks}", "--rate", "20mbit"]
        command = [sys.executable, "-m", "wiresum.cli", "run", *options, "--", sys.executable]
        os.environ.pop("WIRESUM_CONTROLLER", None)
        sys.exit(subprocess.call([*command, __file__], timeout=_DEADLINE))
