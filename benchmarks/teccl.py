"""Runs `wiresum solve` on each row of TE-CCL's published results, and checks what it writes.

    python benchmarks/teccl.py PUBLISHED.csv [--inputs FOLDER] [--chassis 32]

The table needs the columns topology, chassis, collective, mode, size_label, chunk_size_GB, chunks,
epoch_duration_s, epochs and lower_bound_epochs. Times are the whole command's CPU time.
"""

import argparse
import csv
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from wiresum.planner import teccl


class Run(NamedTuple):
    epochs: int
    bound: int
    finish: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return (
            f"{self.epochs:5} epochs (bound {self.bound:5}) {self.finish * 1e3:12.6g} ms, "
            f"{self.cpu_seconds:5.1f} s, {self.megabytes:4.0f} MB"
        )


@functools.cache
def solve(content: str, options: tuple[str, ...]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        given, written = Path(folder, "input.json"), Path(folder, "output.json")
        given.write_text(content)
        command = [sys.executable, "-m", "wiresum.cli", "solve", "--json", *options]
        command += ["--input_args", str(given), "--output", str(written)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            text = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"solve failed on {content}")
        report = json.loads(text)
        checked = teccl.check_output(teccl.read_settings(given), written)
    return Run(
        checked.epochs,
        report["lower_bound_epochs"],
        checked.predicted_seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / 1024,
    )


def input_file(topology: dict[str, object], instance: dict[str, object]) -> str:
    return json.dumps({"TopologyParams": topology, "GurobiParams": {}, "InstanceParams": instance})


def input_for(row: dict[str, str]) -> str:
    name, _, sides = row["topology"].partition("_")
    topology = {"name": name, "chassis": row["chassis"], "chunk_size": row["chunk_size_GB"]}
    return input_file(
        {**topology, "side_length": int(sides.partition("x")[0] or 4)},
        {
            "collective": 1 if row["collective"] == "AllGather" else 2,
            "num_chunks": int(row["chunks"]),
            "epoch_duration": float(row["epoch_duration_s"]),
        },
    )


def summarise(collective: str, results: list[tuple[dict[str, str], Run]]) -> int:
    """Returns the number of rows that are worse than TE-CCL's."""
    worse = sum(run.epochs > int(row["epochs"]) for row, run in results)
    better = sum(run.epochs < int(row["epochs"]) for row, run in results)
    loose = sum(int(row["epochs"]) > int(row["lower_bound_epochs"]) for row, _ in results)
    runs = [run for _, run in results]
    print(
        f"{collective}: {len(runs)} rows, {worse} worse, {better} better of the {loose} that were "
        f"above their bound, {sum(run.epochs == run.bound for run in runs)} at the bound, "
        f"largest gap {max(run.epochs / run.bound - 1 for run in runs):.1%}, at most "
        f"{max(run.cpu_seconds for run in runs):.1f} s and {max(r.megabytes for r in runs):.0f} MB"
    )
    return worse


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--only", default="", help="only rows whose label holds this text")
    parser.add_argument("--inputs", type=Path, help="also solve each input file in this folder")
    parser.add_argument("--chassis", type=int, help="also a 1 GB allgather on so many NDv2 chassis")
    parser.add_argument("--solver", help="run this solver without the search's plan")
    arguments = parser.parse_args()
    options = ("--solver", arguments.solver, "--cold") if arguments.solver else ()
    results: dict[str, list[tuple[dict[str, str], Run]]] = {}
    for row in csv.DictReader(arguments.table.read_text().splitlines()):
        label = " ".join(
            row[k] for k in ("topology", "chassis", "collective", "mode", "size_label")
        )
        if arguments.only in label:
            run = solve(input_for(row), options)
            results.setdefault(row["collective"], []).append((row, run))
            print(f"{label:42} TE-CCL {row['epochs']:>5}, ours {run}", flush=True)
    for path in sorted(arguments.inputs.glob("*.json")) if arguments.inputs else ():
        print(f"{path.name:42} {solve(path.read_text(), options)}", flush=True)
    if count := arguments.chassis:
        content = input_file({"name": "NDv2", "chassis": count, "chunk_size": 1 / (8 * count)}, {})
        print(f"{f'NDv2 {count} AllGather Fast 1GB':42} {solve(content, options)}")
    return 1 if sum(summarise(*entry) for entry in results.items()) else 0


if __name__ == "__main__":
    sys.exit(main())
