"""Times an MPI program with the library preloaded, against Open MPI's own calls in the same launch.

    sudo python benchmarks/mpi_library.py [--hosts h1,h1,h2,h2] [--mbit 1000] [--exact] [CASE ...]

By default eight ranks have a host each under Mininet, links carry 100 Mbit/s, and floats are in
fixed point. A case is COLLECTIVE:TYPE, as in bcast:int32, with :BYTES for one size alone. The
default cases take about ten minutes. Only an allreduce tries more than Open MPI's default.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from wiresum.bench.hosts import Hosts
from wiresum.bench.mpirun import mpirun_command
from wiresum.clib.preload.build import find_or_build
from wiresum.testbed import FabricOptions, start_fabric
from wiresum.testbed.processes.children import Children

SIZES = [16 << 20, 2 << 20, 256 << 10, 32 << 10, 4 << 10, 64]
CASES = [f"allreduce:{name}" for name in ("int32", "float32", "float64")]
CASES += [f"{name}:int32" for name in ("reduce", "reduce_scatter", "bcast", "allgather")]
DEADLINE = 1800


def launch(names: Sequence[str], rate: int | None, exact: bool, cases: Sequence[str]) -> str:
    """What the ranks printed, and the library's report."""
    options = FabricOptions(topology=f"star:{len(set(names))}", fabric="mininet", rate=rate)
    with start_fabric(options) as fabric, Children() as children:
        program = fabric.directory / "ranks"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["mpicc", "-O2", "-Wall", "-o", program, source, "-ldl"], check=True)
        members = [options.resolve().host_by_name[name] for name in names]
        hosts = Hosts(members, fabric.host_namespaces, children)
        worker = ["-x", f"LD_PRELOAD={find_or_build()}", str(program), *cases]
        command = mpirun_command(hosts, fabric.directory, worker, shares_memory=True)
        env = {"WIRESUM_CONTROLLER": fabric.controller, "TMPDIR": str(fabric.directory)}
        env |= {"WIRESUM_EXACT": str(int(exact)), "WIRESUM_MPI_REPORT": "1", "WIRESUM_HOST": ""}
        log = fabric.directory / "log"
        with log.open("wb") as file:
            status = hosts.start(members[0], command, env, file).wait(DEADLINE)
        if status:
            sys.exit(log.read_text())
        return log.read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--hosts", default=",".join(f"h{number + 1}" for number in range(8)))
    parser.add_argument("--mbit", type=int, default=100, help="0 leaves the links unshaped")
    parser.add_argument("--exact", action="store_true")
    arguments = parser.parse_args()
    cases = []
    for case in arguments.cases:
        cases += [case] if case.count(":") == 2 else [f"{case}:{size}" for size in SIZES]
    rate = arguments.mbit * 10**6 or None
    output = launch(arguments.hosts.split(","), rate, arguments.exact, cases).splitlines()
    print("| Call | Type | Bytes | First two | Later | Over Open MPI's default | Over its best |")
    print("|---" * 7 + "|")
    rows = [line.split() for line in output if ":".join(line.split()[:3]) in cases]
    for call, name, size, *times in rows:
        first, ours, default, best = map(float, times)
        gains = f"{default / ours:.2f}× | {best / ours:.2f}×"
        both = f"{first * 1e3:.2f} ms | {ours * 1e3:.2f} ms"
        print(f"| {call} | {name} | {int(size):,} | {both} | {gains} |")
    print("", *(line for line in output if line.split() not in rows), sep="\n")


if __name__ == "__main__":
    main()
