"""Times the sum of an embedding table in which each rank has filled a few rows of its own choice.

    sudo python benchmarks/sparse.py [--widths 64,256,1024] [--mebibytes 16] [--filled 0.01]

Four workers have links of 100 Mbit/s, and call PyTorch's `all_reduce` on each backend in turns. A
figure is the median of three calls, each with new rows, and every element is checked. The time of a
sparse tensor leaves out its conversion from and to a dense one.
"""

import argparse
import sys
from functools import cache, partial
from typing import Any

import numpy as np
from four_ranks import RANKS, Trial, exact_values, report, run_ranks, time_in_turns

CYCLES = 3
TARGET = 8


def time_table(shape: tuple[int, int], filled: float, gloo: Any) -> dict[str, float]:
    import torch
    import torch.distributed as dist

    height, width = shape

    def table(rank: int, share: float, cycle: int) -> torch.Tensor:
        count = max(round(share * height), 1)
        rows = np.random.default_rng([rank, cycle]).choice(height, count, replace=False)
        whole = torch.zeros(shape)
        whole[rows] = exact_values((count, width), rank, cycle)
        return whole

    @cache
    def total(share: float, cycle: int) -> Any:
        return sum(table(rank, share, cycle) for rank in range(RANKS))

    def prepare(group: Any, share: float, is_sparse: bool, cycle: int) -> Trial:
        tensor, expected = table(dist.get_rank(), share, cycle), total(share, cycle)
        tensor = tensor.to_sparse(1) if is_sparse else tensor
        call = partial(dist.all_reduce, tensor, group=group)
        return Trial(call, lambda: tensor.to_dense().equal(expected))

    variants = {
        "dense": partial(prepare, None, filled, False),
        "Gloo dense": partial(prepare, gloo, filled, False),
        "sparse": partial(prepare, None, filled, True),
        "Gloo sparse": partial(prepare, gloo, filled, True),
        "full": partial(prepare, None, 1, False),
    }
    return time_in_turns(variants, CYCLES)


def work(shapes: list[tuple[int, int]], filled: float) -> None:
    import torch.distributed as dist

    dist.init_process_group("wiresum")
    gloo = dist.new_group(backend="gloo")
    report([time_table(shape, filled, gloo) for shape in shapes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--widths", default="64,256,1024", help="the values in a row")
    parser.add_argument("--mebibytes", type=int, default=16, help="the table's size")
    parser.add_argument("--filled", type=float, default=0.01, help="the share of rows on each rank")
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    values, widths = arguments.mebibytes << 18, arguments.widths.split(",")
    if not all(width.isdecimal() and 1 <= int(width) <= values for width in widths):
        parser.error("each of --widths must be a number from 1 to the values in the table")
    if not 0 < arguments.filled <= 1:
        parser.error("--filled must be above 0, and 1 at most")
    shapes = [(values // width, width) for width in map(int, widths)]
    if arguments.work:
        work(shapes, arguments.filled)
        return
    figures = run_ranks(__file__, *sys.argv[1:], "--work")
    print(
        f"| Table | wiresum, dense | Gloo, dense | Over Gloo's dense (target {TARGET}×) "
        "| wiresum, sparse | Gloo, sparse | wiresum, every row filled |"
    )
    print("|---" * 7 + "|")
    for (height, width), seconds in zip(shapes, figures, strict=True):
        cell = {name: f"{1e3 * each:,.0f} ms" for name, each in seconds.items()}
        gain = seconds["Gloo dense"] / seconds["dense"]
        print(
            f"| {height:,} × {width:,} | {cell['dense']} | {cell['Gloo dense']} "
            f"| {gain:.2f}×{', BELOW' * (gain < TARGET)} "
            f"| {cell['sparse']} | {cell['Gloo sparse']} | {cell['full']} |"
        )


if __name__ == "__main__":
    main()
