"""Reproduces the fused operators' figures in docs/measurements.md.

    sudo python benchmarks/fused.py [RANKS]

For each operator it first finds the width at which the product takes as long as the collective. It
then times the two in turn and the fused operator alternately, at 100 Mbit/s under Mininet, and
checks every element of each result.

The switch and the ranks' engines have the last core, and the ranks multiply on the others, fused or
not. On a machine with two cores they therefore share one.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from wiresum_command import launch

import wiresum

ROWS, ON_THE_WIRE = 2048, 256  # Each rank's shard is this matrix of float32: 2 MiB.
ROUNDS, ROUNDS_TO_FIT = 7, 3
_DEADLINE = 600

Step = Callable[[], Any]


class Steps(NamedTuple):
    collective: Step
    product: Step
    in_turn: Step
    fused: Step
    is_right: Callable[[Any], bool]


def seconds(comm: wiresum.Communicator, step: Step) -> tuple[float, Any]:
    """The slowest rank's time, and this rank's result."""
    comm.barrier()
    start = time.perf_counter()
    result = step()
    return comm.allreduce(np.array(time.perf_counter() - start), "max").item(), result


def median_seconds(comm: wiresum.Communicator, step: Step) -> float:
    return statistics.median(seconds(comm, step)[0] for _ in range(ROUNDS_TO_FIT))


def matrix(seed: Sequence[int], batch: int, *shape: int) -> Any:
    """Small whole numbers, so that every result is exact. A batch of one has no axis."""
    values = np.random.default_rng(seed).integers(-4, 5, (batch, *shape), np.int8)
    return (values if batch > 1 else values[0]).astype(np.float32)


def allgather_matmul(comm: wiresum.Communicator, batch: int, width: int) -> Steps:
    shards = [matrix((0, rank), batch, ROWS // batch, ON_THE_WIRE) for rank in range(comm.size)]
    shard, weight = shards[comm.rank], matrix((1, comm.rank), batch, ON_THE_WIRE, width)
    whole, wanted = np.stack(shards), np.concatenate(shards, axis=-2) @ weight

    def is_right(result: Any) -> bool:
        """The two steps leave the ranks' axis first, and are not charged for moving it."""
        by_rows = np.concatenate(result, axis=-2) if result.ndim > wanted.ndim else result
        return np.array_equal(by_rows, wanted)

    return Steps(
        lambda: comm.allgather(shard, whole),
        lambda: whole @ weight,
        lambda: comm.allgather(shard, whole) @ weight,
        lambda: comm.allgather_matmul(shard, weight),
        is_right,
    )


def matmul_reduce_scatter(comm: wiresum.Communicator, batch: int, width: int) -> Steps:
    rows = ROWS // batch

    def weight_of(rank: int) -> Any:
        return matrix((1, rank), batch, width, ON_THE_WIRE)

    def part(holder: int, keeper: int) -> Any:
        return matrix((0, holder, keeper), batch, rows, width)

    ranks, weight = range(comm.size), weight_of(comm.rank)
    left = np.concatenate([part(comm.rank, keeper) for keeper in ranks], axis=-2)
    by_keeper = np.moveaxis(left.reshape(*left.shape[:-2], comm.size, rows, width), -3, 0)
    product = np.empty((*by_keeper.shape[:-1], ON_THE_WIRE), np.float32)
    np.matmul(by_keeper, weight, out=product)
    wanted = sum(part(holder, comm.rank) @ weight_of(holder) for holder in ranks)
    return Steps(
        lambda: comm.reduce_scatter(product),
        lambda: np.matmul(by_keeper, weight, out=product),
        lambda: comm.reduce_scatter(np.matmul(by_keeper, weight, out=product))[0],
        lambda: comm.matmul_reduce_scatter(left, weight),
        lambda result: np.array_equal(result, wanted),
    )


def measure(comm: wiresum.Communicator, operator: Callable[..., Steps], batch: int) -> str:
    width = 1024
    steps = operator(comm, batch, width)
    wire = median_seconds(comm, steps.collective)
    for _ in range(2):
        width = 16 * max(round(width / 16 * wire / median_seconds(comm, steps.product)), 1)
        steps = operator(comm, batch, width)
    compute, times = median_seconds(comm, steps.product), np.empty((ROUNDS, 2))
    for index in np.ndindex(times.shape):
        times[index], result = seconds(comm, (steps.in_turn, steps.fused)[index[1]])
        if not steps.is_right(result):
            sys.exit(f"{operator.__name__} gave rank {comm.rank} a wrong result")
    (in_turn, fused), gains = np.median(times, axis=0), times[:, 0] / times[:, 1]
    return (
        f"{operator.__name__}, batch {batch}, width {width}: collective {wire:.3f} s, product "
        f"{compute:.3f} s, in turn {in_turn:.3f} s, fused {fused:.3f} s, {in_turn / fused:.2f} x "
        f"({gains.min():.2f} to {gains.max():.2f})"
    )


def worker(cores: list[int]) -> None:
    os.sched_setaffinity(0, cores)
    with wiresum.init(engine_cores=1) as comm:
        print(f"rank {comm.rank}: {comm.cores}", flush=True)
        for operator in (allgather_matmul, matmul_reduce_scatter):
            for batch in (1, 2):
                line = measure(comm, operator, batch)
                if comm.rank == 0:
                    print(line, flush=True)


if __name__ == "__main__":
    if "RANK" in os.environ:
        worker(list(map(int, sys.argv[1:])))
    else:
        count = sys.argv[1] if sys.argv[1:] else "2"
        options = f"-n {count} --topology star:{count} --fabric mininet --rate 100mbit -- python"
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, allowed[-1:])  # The switch inherits it, and the ranks undo it.
        sys.exit(launch(options, [__file__, *map(str, allowed)], _DEADLINE))
