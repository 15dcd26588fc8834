"""Reproduces the figures and the plot in docs/performance.md.

    sudo python benchmarks/speed.py [EXPERIMENT]...

Each experiment prints the `wiresum bench` commands that it runs, and their figures.
"""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import switch_rate

PLOT = Path(__file__).parents[1] / "docs/performance.svg"
STAR = "--fabric mininet --topology star:8"
SHAPED = f"{STAR} --rate 100mbit"
PEERS = "--against gloo,mpi"
LARGE = "-b 16M -n 1"
_DEADLINE = 1800

Rows = list[dict[str, Any]]


def bench(arguments: str, algorithm: str | None = None) -> Rows:
    """Runs `wiresum bench`, prints a line for each size and library, and returns the rows."""
    setting = [f"WIRESUM_ALGORITHM={algorithm}"] if algorithm else []
    print(" ", *setting, "wiresum bench", arguments, flush=True)
    command = ["env", *setting, sys.executable, "-m", "wiresum.cli", "bench", "--json"]
    output = subprocess.check_output([*command, *shlex.split(arguments)], timeout=_DEADLINE)
    rows: Rows = json.loads(output)["rows"]
    for row in rows:
        for library, result in row["results"].items():
            print(f"    {row['size']:>10} B {library:>8}  {_describe(result)}", flush=True)
    return rows


def _describe(result: dict[str, Any]) -> str:
    share, ratio, void = result["share_of_limit"], result["ratio"], result["void"]
    parts = [
        f"{result['seconds'] * 1e3:.3f} ms",
        f"spread {result['spread']:.1%}",
        share and f"{share:.1%} of its limit",
        result["link_traffic"] and f"{result['link_traffic']:.2f} tensors on a link",
        ratio and f"{ratio:.2f} x our time",
        result["samples"]["algorithm"],
        void and f"VOID: {void}",
    ]
    return ", ".join(filter(None, parts))


def _ours(row: dict[str, Any]) -> Any:
    return row["results"]["wiresum"]


def star() -> None:
    (clean,) = bench(f"{LARGE} {SHAPED} {PEERS}")
    (lossy,) = bench(f"{LARGE} {SHAPED} --loss 0.001")
    print(f"  with loss: {_ours(clean)['seconds'] / _ours(lossy)['seconds']:.2f} of the speed")
    (ring,) = bench(f"{LARGE} {SHAPED} --slots 0")
    best_peer = min(clean["results"][peer]["seconds"] for peer in ("gloo", "mpi"))
    print(f"  with no slots: {best_peer / _ours(ring)['seconds']:.2f} x the best peer")


def leafspine() -> None:
    bench(f"{LARGE} --topology leafspine:2,2,2 --rate 100mbit {PEERS}")


def few_slots() -> None:
    for topology in ("star:8", "leafspine:2,2,2"):
        for algorithm, slots in ("ring", 0), ("switch", 4), ("switch", 16):
            bench(f"-b 2M -n 1 --topology {topology} --rate 100mbit --slots {slots}", algorithm)


def bmv2() -> None:
    bench(f"-b 1M -n 1 {STAR} --switch bmv2 --rate 5mbit {PEERS}")


def latency() -> None:
    bench(f"-b 16 -e 16 -n 100 -w 20 -N 7 {STAR} {PEERS},ps")


def unshaped() -> None:
    for mtu in (1500, 9000):
        bench(f"-b 16M -n 3 -N 5 {STAR} --mtu {mtu} {PEERS}")


def large() -> None:
    small, big = map(_ours, bench("-b 100MB -e 1GB -f 10 -n 1 --topology leafspine:2,2,2"))
    memory = big["samples"]["extra_memory"] / 1e6
    print(f"  {big['seconds'] / small['seconds']:.1f} x the time, {memory:.1f} MB of memory")


def scaling() -> None:
    rows = [bench(f"{LARGE} --fabric mininet --workers {n} --rate 100mbit") for n in (2, 4, 8, 16)]
    growth = _ours(rows[-1][0])["seconds"] / _ours(rows[0][0])["seconds"] - 1
    print(f"  from 2 workers to 16: {growth:+.1%}")


def same_bits() -> None:
    digests = {
        _ours(row)["samples"]["digest"]
        for mtu in (1500, 9000)
        for algorithm in ("switch", "ring")
        for row in bench(f"{LARGE} -N 1 -w 0 {STAR} --mtu {mtu}", algorithm)
    }
    if len(digests) > 1:
        sys.exit(f"the results differ: {digests}")
    print(f"  all have SHA-256 {digests.pop()}")


def sweep() -> None:
    bench(f"-b 16K -e 4M -n 1 {SHAPED} {PEERS},ps --plot {shlex.quote(str(PLOT))}")


EXPERIMENTS: dict[str, Callable[[], None]] = {
    "star": star,
    "leafspine": leafspine,
    "few-slots": few_slots,
    "bmv2": bmv2,
    "latency": latency,
    "unshaped": unshaped,
    "switch": switch_rate.main,
    "large": large,
    "scaling": scaling,
    "same-bits": same_bits,
    "sweep": sweep,
}

if __name__ == "__main__":
    if not EXPERIMENTS.keys() >= set(sys.argv[1:]):
        sys.exit(f"usage: speed.py [{' | '.join(EXPERIMENTS)}]...")
    for name in sys.argv[1:] or EXPERIMENTS:
        print(name, flush=True)
        EXPERIMENTS[name]()
