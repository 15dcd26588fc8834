"""Probes two sites, plans for what it found, and times wiresum with and without the plans.

    sudo python benchmarks/planning.py [COLLECTIVE ...]

The ranks are in site order, which is Gloo's best: its ring then crosses the uplink once each way.
With no plan, wiresum gets the faster of its own algorithms, so that the gain is the plan's alone.
"""

import sys
import tempfile
from pathlib import Path

from wiresum_command import json_report

from wiresum.bench.collectives import COLLECTIVES
from wiresum.controller.topology import load_topology

SITES = Path(__file__).parents[1] / "examples/topologies/two-sites.yaml"
FABRIC = ("--topology", SITES, "--fabric", "mininet")
SIZES = {"allgather": "4MiB", "alltoall": "1MiB", "allreduce": "2MiB"}


def probe(links: Path) -> None:
    report, topology = json_report("probe", *FABRIC, "--output", links), load_topology(SITES)
    errors = []
    for pair in report["pairs"]:
        a, b = (topology.host_by_name[pair[end]] for end in ("source", "target"))
        cables = (a, b) if a.switch == b.switch else topology.links
        rate = min(cable.rate for cable in cables if cable.rate)
        errors.append(pair["rate"]["median"] / rate - 1)
    print(f"probe: {len(errors)} pairs, off by {min(errors):+.1%} to {max(errors):+.1%}")
    for link in report["shared"]:
        print(f"  shared: {link}", flush=True)


def run(collective: str, links: Path, plan: Path) -> None:
    size = SIZES.get(collective, "2MiB")
    planned = json_report("plan", collective, "--topology", links, "--size", size, "--output", plan)
    bench = ("bench", *FABRIC, "--collective", collective, "-b", size, "-n", 1)
    following = {"WIRESUM_LINKS": links, "WIRESUM_PLAN": plan}
    (row,) = json_report(*bench, "--against", "gloo", **following)["rows"]
    ours, gloo = (row["results"][library]["seconds"] for library in ("wiresum", "gloo"))
    # Naming an algorithm keeps the controller from planning. Only a sum can take the ring.
    algorithms = ("switch", "ring") if COLLECTIVES[collective].reduces else ("switch",)
    unplanned = min(
        json_report(*bench, WIRESUM_ALGORITHM=each)["rows"][0]["results"]["wiresum"]["seconds"]
        for each in algorithms
    )
    print(
        f"| `{collective}`, {size} | {gloo:.2f} s "
        f"| {unplanned:.2f} s, {gloo / unplanned:.2f}× Gloo "
        f"| {ours:.2f} s, {gloo / ours:.2f}× Gloo | {unplanned / ours:.2f}× "
        f"| {planned['predicted_seconds']:.2f} s |",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        probe(Path(folder, "links.yaml"))
        print("| Collective | Gloo | With no plan | With a plan | The plan's gain | Predicted |")
        for name in sys.argv[1:] or SIZES:
            run(name, Path(folder, "links.yaml"), Path(folder, "plan.json"))
