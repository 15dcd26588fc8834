"""Prints the allreduce tables of docs/measurements.md that grid.py does not, and draws their plot.

    sudo python benchmarks/speed.py [ROW | bits | sweep | slots]...

The tables go to standard output, and each `wiresum bench` command and its figures to standard
error. Rows 4 and 5 need BMv2.
"""

import shlex
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import switch_rate
from formatting import duration, markdown_table
from wiresum_command import json_report

PLOT = Path(__file__).parents[1] / "docs/images/performance.svg"
STAR = "--fabric mininet --topology star:8"
SHAPED = f"{STAR} --rate 100mbit"
PEERS = "--against gloo,mpi"
LARGE = "-b 16M -n 1"
_NAMES = {"gloo": "Gloo", "mpi": "MPI"}

Results = dict[str, Any]
"""One size's figures, by library."""


class Row(NamedTuple):
    setting: str
    ours: str
    baseline: str
    outcome: str


@cache
def sweep_of(arguments: str, algorithm: str = "auto") -> dict[int, Results]:
    _log(f"WIRESUM_ALGORITHM={algorithm} wiresum bench {arguments}")
    rows = json_report("bench", *shlex.split(arguments), WIRESUM_ALGORITHM=algorithm)["rows"]
    for row in rows:
        for library, result in row["results"].items():
            details = f"spread {result['spread']:.0%} {result['samples']['algorithm'] or ''}"
            _log(f"{row['size']:>12} B {library:>8} {_timed(result)}, {details}")
    return {row["size"]: row["results"] for row in rows}


def bench(arguments: str, algorithm: str = "auto") -> Results:
    (results,) = sweep_of(arguments, algorithm).values()
    return results


def _log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _timed(result: dict[str, Any]) -> str:
    share = result["share_of_limit"]
    notes = ", ".join(filter(None, [share and f"{share:.0%}", result["void"] and "void"]))
    return duration(result["seconds"]) + (f" ({notes})" if notes else "")


def _our_time(results: Results) -> float:
    return float(results["wiresum"]["seconds"])


def _peers(results: Results) -> str:
    return ", ".join(f"{name} {_timed(results[peer])}" for peer, name in _NAMES.items())


def _over_best_peer(ours: Results, peers: Results) -> str:
    best = min((peers[peer] for peer in _NAMES), key=lambda result: result["seconds"])
    return f"{best['seconds'] / _our_time(ours):.2f}×" + (" (void)" if best["void"] else "")


def _against_peers(setting: str, results: Results) -> Row:
    outcome = f"{_over_best_peer(results, results)} the best peer"
    return Row(setting, _timed(results["wiresum"]), _peers(results), outcome)


def _shaped_star() -> Results:
    return bench(f"{LARGE} {SHAPED} {PEERS}")


def leafspine() -> list[Row]:
    results = bench(f"{LARGE} --topology leafspine:2,2,2 --rate 100mbit {PEERS}")
    return [_against_peers("4 workers, `leafspine:2,2,2`, 100 Mbit/s", results)]


def loss() -> list[Row]:
    clean, lossy = _shaped_star(), bench(f"{LARGE} {SHAPED} --loss 0.001")
    outcome = f"{_our_time(clean) / _our_time(lossy):.2f}× its speed"
    baseline = f"{duration(_our_time(clean))} without loss"
    return [Row("100 Mbit/s, `--loss 0.001`", _timed(lossy["wiresum"]), baseline, outcome)]


def no_slots() -> list[Row]:
    peers, ring = _shaped_star(), bench(f"{LARGE} {SHAPED} --slots 0")
    ours, outcome = duration(_our_time(ring)), f"{_over_best_peer(ring, peers)} the best peer"
    return [Row("100 Mbit/s, `--slots 0`", ours, _peers(peers), outcome)]


def bmv2() -> list[Row]:
    results = bench(f"-b 1M -n 1 {STAR} --switch bmv2 --rate 5mbit {PEERS}")
    return [_against_peers("BMv2, 1 MiB, 5 Mbit/s", results)]


def switch_alone() -> list[Row]:
    return [Row(*cells) for cells in switch_rate.table_rows()]


def large() -> list[Row]:
    small, big = sweep_of("-b 100MB -e 1GB -f 10 -n 1 --topology leafspine:2,2,2").values()
    memory = big["wiresum"]["samples"]["extra_memory"] / 1e6
    return [
        Row(
            "1 GB, 4 workers, `leafspine:2,2,2` on `local`",
            duration(_our_time(big)),
            f"100 MB {duration(_our_time(small))}",
            f"{_our_time(big) / _our_time(small):.1f}× the time, {memory:.0f} MB beyond the tensor",
        )
    ]


def scaling() -> list[Row]:
    command = f"{LARGE} --fabric mininet --rate 100mbit --workers"
    times = {workers: _our_time(bench(f"{command} {workers}")) for workers in (2, 4, 8, 16)}
    fewer = ", ".join(f"{duration(times[workers])} at {workers}" for workers in (2, 4, 8))
    outcome = f"{times[16] / times[2] - 1:+.1%} from 2 workers"
    return [Row("16 workers, 100 Mbit/s", duration(times[16]), fewer, outcome)]


def bits() -> str:
    digests = {
        bench(f"{LARGE} -N 1 -w 0 {STAR} --mtu {mtu}", algorithm)["wiresum"]["samples"]["digest"]
        for mtu in (1500, 9000)
        for algorithm in ("switch", "ring")
    }
    if len(digests) > 1:
        sys.exit(f"the results differ: {digests}")
    return "Through the switch and around the ring, at MTU 1500 and 9000, the SHA-256 is the same."


def sweep() -> str:
    sizes = sweep_of(f"-b 64K -e 4M -n 2 {SHAPED} {PEERS},ps --plot {shlex.quote(str(PLOT))}")
    return markdown_table(
        ["Size", *(f"{size >> 10:,} KiB" for size in sizes)],
        [["Over the best peer", *(_over_best_peer(each, each) for each in sizes.values())]],
    )


def slots() -> str:
    ways = {"The ring": ("ring", 0), "4 slots": ("switch", 4), "16 slots": ("switch", 16)}
    lines = []
    for topology in ("star:8", "leafspine:2,2,2"):
        command = f"-b 2M -n 1 --topology {topology} --rate 100mbit --slots"
        times = [_our_time(bench(f"{command} {count}", way)) for way, count in ways.values()]
        lines.append([f"`{topology}`", *map(duration, times)])
    return markdown_table(["Topology", *ways], lines)


_ROWS = leafspine, loss, no_slots, bmv2, switch_alone, large, scaling
ROWS: dict[str, Callable[[], list[Row]]] = {str(n): row for n, row in enumerate(_ROWS, 1)}
OTHERS: dict[str, Callable[[], str]] = {"bits": bits, "sweep": sweep, "slots": slots}


def main(names: list[str]) -> None:
    if unknown := set(names) - {*ROWS, *OTHERS}:
        sys.exit(f"no part {min(unknown)!r}; choose from {' '.join([*ROWS, *OTHERS])}")
    if lines := [[name, *row] for name in names if name in ROWS for row in ROWS[name]()]:
        print(markdown_table(["", "Setting", "wiresum", "Baseline", "Result"], lines), flush=True)
    for name in names:
        if name in OTHERS:
            print(f"\n{OTHERS[name]()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [*ROWS, *OTHERS])
