"""Times 16 MiB against Gloo and Open MPI, on four workers with links of 100 Mbit/s.

    sudo python benchmarks/collectives.py [--cycles N] [PART ...]

A part is one of these. The first three are the default, and take about six minutes.

    collectives    every collective, in float32
    types          an allreduce for each way in which the engine reduces
    pair           a reduce_scatter and an allgather in flight together
    all-types      an allreduce of every integer and float type of up to 64 bits, by each operator
    allgather      that collective alone, and likewise any other
    int8:max       an allreduce of that type and operator

The libraries take turns, and every element is checked. A figure is the median of the cycles.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from four_ranks import (
    FABRIC,
    RANKS,
    TCP_RATE,
    Trial,
    exact_values,
    report,
    run_ranks,
    time_in_turns,
)

import wiresum
from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.run import Report, start_workers
from wiresum.bench.settings import DATATYPES, MISSING_TYPES, OURS, Settings
from wiresum.common.elements import OPERATORS

TENSOR_BYTES = 16 << 20
PEERS = ("gloo", "mpi")
# What a ring needs for a reduce_scatter or an allgather.
RING_SECONDS = (RANKS - 1) / RANKS * TENSOR_BYTES * 8 / TCP_RATE
PEER_TARGET, SCATTER_TARGET, PAIR_TARGET = 0.95, 0.93, 1.3
# Beside float32's sum: integers in the switch, raw 16-bit floats, and the hosts' own arithmetic on
# the widest type, on the narrowest, and on one that the processor lacks.
COVERING_TYPES = ("int32:sum", "bfloat16:sum", "float64:sum", "int8:prod", "float16:max")
ORDERS = (("reduce_scatter", "allgather"), ("allgather", "reduce_scatter"))


def expand(part: str) -> Iterator[str]:
    if part == "all-types":
        for datatype in DATATYPES:
            operators = (op for op in OPERATORS if op != "avg" or "float" in datatype)
            yield from (f"{datatype}:{op}" for op in operators)
    else:
        yield from {"collectives": COLLECTIVES, "types": COVERING_TYPES}.get(part, [part])


def settings_for(case: str, cycles: int) -> Settings:
    datatype, is_typed, op = case.partition(":")
    call: dict[str, Any] = {"datatype": datatype, "op": op} if is_typed else {"collective": case}
    return Settings(
        **call,
        min_bytes=TENSOR_BYTES,
        max_bytes=TENSOR_BYTES,
        iterations=1,
        warmups=0,
        cycles=cycles,
        against=tuple(peer for peer in PEERS if datatype not in MISSING_TYPES[peer]),
    )


def judged(ratio: float, target: float) -> str:
    return f"{ratio:.3f}×" + f", BELOW {target}×" * (ratio < target)


def describe(outcome: Report) -> list[str]:
    """Each library's time and share of its own limit, and then our gain."""
    results = outcome.rows[0].results
    cells = dict.fromkeys((OURS, *PEERS), "")
    for library, result in results.items():
        algorithm = f", {result.samples.algorithm}" if result.samples.algorithm else ""
        cells[library] = f"{result.seconds:.3f} s ({result.share_of_limit:.0%}{algorithm})"
    over_best = min(result.ratio for result in results.values() if result.ratio)
    return [*cells.values(), judged(over_best, PEER_TARGET)]


def race(cases: dict[str, Settings]) -> None:
    seconds = {}
    print("| Call | wiresum (of its limit) | Gloo | Open MPI | Over the best peer |")
    print("|---" * 5 + "|", flush=True)
    with start_workers(FABRIC, settings_for("allreduce", 1)) as run:
        for case, settings in cases.items():
            outcome = run(settings)
            outcome.require_right()
            seconds[case] = outcome.rows[0].results[OURS].seconds
            print(f"| `{case}` | {' | '.join(describe(outcome))} |", flush=True)
    if ours := seconds.get("reduce_scatter"):
        gain = judged(RING_SECONDS / ours, SCATTER_TARGET)
        print(f"\nreduce_scatter: {ours:.3f} s, an ideal ring {RING_SECONDS:.3f} s: {gain}")


def work_on_pairs(cycles: int) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    count = TENSOR_BYTES // 4 // RANKS

    def prepare(library: str, order: tuple[str, ...], cycle: int) -> Trial:
        def parts(rank: int) -> list[torch.Tensor]:
            return [exact_values((count,), rank, cycle, part) for part in range(RANKS)]

        def shard(rank: int) -> Any:
            return exact_values((count,), rank, cycle, RANKS)

        summed, gathered = torch.zeros(count), torch.zeros(RANKS * count)
        tensors = {
            "reduce_scatter": (torch.cat(parts(comm.rank)), summed),
            "allgather": (shard(comm.rank), gathered),
        }

        def call() -> None:
            for work in [starts[library, name](*tensors[name]) for name in order]:
                work.wait()

        def is_right() -> bool:
            total: Any = sum(
                exact_values((count,), rank, cycle, comm.rank) for rank in range(RANKS)
            )
            return summed.equal(total) and gathered.equal(torch.cat([*map(shard, range(RANKS))]))

        return Trial(call, is_right)

    with wiresum.init() as comm:
        starts: dict[tuple[str, str], Callable[..., Any]] = {
            (OURS, "reduce_scatter"): comm.ireduce_scatter,
            (OURS, "allgather"): comm.iallgather,
            ("gloo", "reduce_scatter"): lambda own, out: dist.reduce_scatter_tensor(
                out, own, async_op=True
            ),
            ("gloo", "allgather"): lambda own, out: dist.all_gather_into_tensor(
                out, own, async_op=True
            ),
        }
        variants = [
            {name: partial(prepare, name, order) for name in (OURS, "gloo")} for order in ORDERS
        ]
        figures = [time_in_turns(each, cycles) for each in variants]
    report(figures)


def time_pairs(cycles: int) -> None:
    figures = run_ranks(__file__, "--cycles", cycles, "--work")
    for (first, second), seconds in zip(ORDERS, figures, strict=True):
        gain = judged(2 * RING_SECONDS / seconds[OURS], PAIR_TARGET)
        print(
            f"{first}, then {second}: {seconds[OURS]:.3f} s, Gloo {seconds['gloo']:.3f} s, "
            f"an ideal ring {2 * RING_SECONDS:.3f} s: {gain}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", default=["collectives", "types", "pair"], metavar="PART"
    )
    parser.add_argument("--cycles", type=int, default=3, help="the calls of each library")
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.cycles < 1:
        parser.error("--cycles must be 1 or more")
    if arguments.work:
        work_on_pairs(arguments.cycles)
        return
    names = [case for part in arguments.parts if part != "pair" for case in expand(part)]
    try:
        cases = {case: settings_for(case, arguments.cycles) for case in names}
    except wiresum.InputError as error:
        parser.error(f"cannot time that part: {error}")
    if cases:
        race(cases)
    if "pair" in arguments.parts:
        time_pairs(arguments.cycles)


if __name__ == "__main__":
    main()
