"""Times 16 MiB calls on the default fabric, with this machine's socket buffers and with stock ones.

    python benchmarks/socket_buffers.py [--hosts h1,h1,h2,h2] [--turns N] [CALL ...]

Run it as root, or with net.core.rmem_max at 4 MiB or more. The two fabrics take turns. A time is
the median of all checked calls, and processor time is a rank's mean for one call.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import wiresum
from wiresum.testbed import FabricOptions, Job, start_fabric
from wiresum.testbed.jobs.capture import run_for_report

SHIM = Path(__file__).parents[1] / "tests/support/stock_buffers.c"
VALUES = 4 << 20
CALLS_IN_A_TURN = 8
CALLS = ("allreduce", "max", "ring", "broadcast", "allgather", "alltoall", "gather", "sendrecv")


def build_shim(folder: Path | str) -> str:
    """The library that gives a process stock buffers, to name in LD_PRELOAD."""
    shim = f"{folder}/stock_buffers.so"
    subprocess.run(["cc", "-shared", "-fPIC", SHIM, "-o", shim], check=True)
    return shim


def prepare(comm: wiresum.Communicator, name: str) -> Callable[[], bool]:
    """A call that says whether its result was right."""
    rank, size = comm.rank, comm.size
    whole, out = np.full(VALUES, rank, np.float32), np.empty(VALUES, np.float32)
    part, ranks = whole[: VALUES // size], np.arange(size)

    def reduce(op: str, expected: float) -> bool:
        out[:] = whole
        return bool(comm.allreduce(out, op)[-1] == expected)

    def has_every_rank(result: Any) -> bool:
        return result is None or bool((result.reshape(size, -1)[:, -1] == ranks).all())

    def pass_on() -> bool:
        sending = comm.isend(whole, (rank + 1) % size)
        comm.recv(out, (rank - 1) % size)
        sending.wait()
        return bool(out[-1] == (rank - 1) % size)

    return {
        "allreduce": lambda: reduce("sum", ranks.sum()),
        "ring": lambda: reduce("sum", ranks.sum()),
        "max": lambda: reduce("max", size - 1),
        "broadcast": lambda: bool(comm.broadcast(out if rank else whole)[-1] == 0),
        "allgather": lambda: has_every_rank(comm.allgather(part, out)),
        "alltoall": lambda: has_every_rank(comm.alltoall(whole, out)),
        "gather": lambda: has_every_rank(comm.gather(part, None if rank else out)),
        "sendrecv": pass_on,
    }[name]


def dropped() -> int:
    """The datagrams for which this process's sockets had no room."""
    own = {path.resolve().name for path in Path("/proc/self/fd").iterdir()}
    rows = (line.split() for line in Path("/proc/net/udp").read_text().splitlines()[1:])
    return sum(int(row[-1]) for row in rows if f"socket:[{row[9]}]" in own)


def work(name: str) -> None:
    with wiresum.init(algorithm="ring" if name == "ring" else "auto") as comm:
        call, seconds, before = prepare(comm, name), [], time.process_time()
        for _ in range(CALLS_IN_A_TURN):
            comm.barrier()
            start = time.perf_counter()
            if not call():
                raise SystemExit(f"{name} gave a wrong result")
            seconds.append(time.perf_counter() - start)
        stats, processor = comm.stats(), (time.process_time() - before) / CALLS_IN_A_TURN
        repaired = stats.chunks_repaired + stats.segments_resent
        own = [processor / comm.size, repaired, stats.packets_received, dropped()]
        totals = comm.allreduce(np.array(own)).tolist()
        slowest = comm.allreduce(np.array(seconds), "max").tolist()
        if comm.rank == 0:
            print(json.dumps([slowest, *totals]))


def compare(calls: list[str], hosts: list[str], turns: int, shim: str) -> None:
    environments = {"large": {}, "stock": {"LD_PRELOAD": shim}}
    with contextlib.ExitStack() as stack:
        fabrics = {}
        for buffers, environment in environments.items():
            with mock.patch.dict(os.environ, environment):
                fabrics[buffers] = stack.enter_context(start_fabric(FabricOptions()))
        for name in calls:
            command = [sys.executable, __file__, "--work", name]
            reports: dict[str, list[Any]] = {buffers: [] for buffers in fabrics}
            for buffers in list(fabrics) * turns:
                job = Job(command=command, size=len(hosts), hosts=hosts, env=environments[buffers])
                before = dropped()
                report = run_for_report(fabrics[buffers], job, "the benchmark")
                reports[buffers].append([*report, dropped() - before])
            large, stock = (show(name, buffers, reports[buffers]) for buffers in fabrics)
            print(f"{name:10} keeps {large / stock:.2f} of its speed", flush=True)


def show(name: str, buffers: str, reports: list[Any]) -> float:
    times, processor, repaired, packets, at_ranks, at_switches = zip(*reports, strict=True)
    seconds = [each for turn in times for each in turn]
    print(
        f"{name:10} {buffers}: {1e3 * statistics.median(seconds):4.0f} ms, "
        f"longest {1e3 * max(seconds):5.0f} ms, processor {1e3 * statistics.mean(processor):3.0f} "
        f"ms, repaired {sum(repaired) / sum(packets):.3%}, dropped {sum(at_ranks):.0f} at ranks "
        f"and {sum(at_switches)} at switches"
    )
    return float(statistics.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", default=CALLS, metavar="CALL", help=", ".join(CALLS))
    parser.add_argument("--hosts", default="h1,h2,h3,h4", help="each rank's")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--work", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        work(arguments.work)
        return
    with tempfile.TemporaryDirectory() as folder:
        compare(arguments.calls, arguments.hosts.split(","), arguments.turns, build_shim(folder))


if __name__ == "__main__":
    main()
