"""Times allreduce over layouts, rates, sizes and types, against the best of Gloo and Open MPI.

    sudo python benchmarks/grid.py [PART ...] [--save grid.json] [--plot grid.svg]
    python benchmarks/grid.py [PART ...] --load grid.json [--plot grid.svg]

The table goes to standard output, and each `wiresum bench` command to standard error. --save keeps
what the file has of other parts, so one part can be measured again.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from formatting import duration, markdown_table
from wiresum_command import json_report

from wiresum import Error
from wiresum.bench.plot import binary_size
from wiresum.common.plots import check_can_plot, drawing

Reports = dict[str, Any]
"""What `wiresum bench --json` printed, by its arguments."""


def _spread(*counts: int) -> str:
    """So many ranks on each host. Open MPI has its shared memory there."""
    hosts = [f"h{host}" for host, count in enumerate(counts, 1) for _ in range(count)]
    return f"--hosts {','.join(hosts)} --against gloo,mpi-shm"


def _apart(workers: int, peers: str = "gloo,mpi") -> str:
    return f"--workers {workers} --against {peers}"


_SLOW = "--rate 100mbit -b 16M -n 1 -w 0"
_FAST = "-b 16M -n 3 -N 15"
_TINY = "-b 16 -e 16 -n 200 -w 50 -N 25"
_TYPED = "--rate 100mbit -b 4M -n 1 -d"
PARTS = {
    "layouts": [
        f"{layout} {_SLOW}"
        for layout in (_apart(8), _spread(2, 2, 2, 2), _spread(3, 1, 2, 2), _spread(4, 4))
    ],
    "one-host": [f"{_spread(4)} {_FAST}", f"{_spread(4)} {_TINY}"],
    "rates": [
        f"{_apart(8)} --rate 1gbit -b 16M -n 2",
        f"{_apart(8)} --rate 2500mbit -b 16M -n 2 -N 5",
        f"{_apart(4)} {_FAST}",
        f"{_apart(4)} {_FAST} --mtu 9000",
    ],
    "sizes": [f"{_apart(4)} {_TINY}", f"{_apart(4)} -b 64K -e 1M -f 4 -n 16 -w 8 -N 25"],
    "types": [
        f"{_apart(4, 'gloo')} {_TYPED} bfloat16",  # Open MPI lacks the type.
        f"{_apart(4)} {_TYPED} int32",
        f"{_apart(4)} {_TYPED} float64",
        f"--hosts h1,h1,h1,h1 --against gloo {_FAST} -d bfloat16",
    ],
}
_PEERS = {"gloo": "Gloo", "mpi": "Open MPI", "mpi-shm": "Open MPI"}
_MARKERS = {"Gloo": "o", "Open MPI": "D"}
_WON, _LOST = "#8fc7a0", "#eda49b"


class Cell(NamedTuple):
    """One size of one run."""

    part: str
    setting: str
    ours: dict[str, Any]
    peers: dict[str, dict[str, Any]]

    @property
    def best(self) -> dict[str, Any]:
        return min(self.peers.values(), key=lambda result: result["seconds"])


def measure(arguments: str) -> Any:
    print(f"wiresum bench {arguments}", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    report = json_report("bench", *arguments.split())
    print(f"  # {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    return report


def cells(reports: Reports, parts: Sequence[str]) -> Iterator[Cell]:
    for part in parts:
        for report in filter(None, map(reports.get, PARTS[part])):
            for row in report["rows"]:
                results = row["results"]
                peers = {name: results[peer] for peer, name in _PEERS.items() if peer in results}
                yield Cell(part, _setting(report, row["size"]), results["wiresum"], peers)


def _setting(report: dict[str, Any], size: int) -> str:
    hosts, rate = report["hosts"], report["rate"]
    counts = [hosts.count(host) for host in dict.fromkeys(hosts)]
    words = [f"{len(hosts)} ranks on {len(counts)} host{'s' * (len(counts) > 1)}"]
    if len(set(counts)) > 1:
        words = [f"{len(hosts)} ranks as {'+'.join(map(str, counts))}"]
    if rate:
        words.append(f"{rate / 1e9:g} Gbit/s" if rate >= 1e9 else f"{rate / 1e6:g} Mbit/s")
    elif len(counts) > 1:
        words.append("unshaped")
    words += [f"MTU {report['mtu']}"] * (report["mtu"] != 1500)
    words.append(binary_size(size))
    words += [report["datatype"]] * (report["datatype"] != "float32")
    return ", ".join(words)


def table(grid: Sequence[Cell]) -> str:
    heading = ["Setting", "wiresum", "Over Gloo", "Over Open MPI", "Over the best"]
    heading += ["Busiest link, out/in: ours; the best's", "Processor time: ours; Gloo's"]
    lines = [
        [
            cell.setting,
            duration(cell.ours["seconds"]),
            *(_ratio(cell.peers[name]) if name in cell.peers else "" for name in _MARKERS),
            f"**{_ratio(cell.best)}**",
            f"{_load(cell.ours)}; {_load(cell.best)}",
            "; ".join(duration(each["cpu_seconds"]) for each in (cell.ours, cell.peers["Gloo"])),
        ]
        for cell in grid
    ]
    return markdown_table(heading, lines)


def _ratio(peer: dict[str, Any]) -> str:
    return f"{peer['ratio']:.2f}×" + " (void)" * bool(peer["void"])


def _load(result: dict[str, Any]) -> str:
    """In tensors. Headers dwarf a tiny one."""
    loads = result["most_sent"], result["most_received"]
    return "/".join(f"{load:.{2 if load < 10 else 0}f}" for load in loads)


def draw(grid: Sequence[Cell], path: Path) -> None:
    title = "How many times faster wiresum's allreduce is. Each bar ends at the best peer."
    parts = list(dict.fromkeys(cell.part for cell in grid))
    rows = [index + 0.6 * parts.index(cell.part) for index, cell in enumerate(grid)]
    with drawing(path, title, (9, 1.6 + 0.27 * rows[-1])) as figure:
        axes = figure.subplots()
        best = [cell.best["ratio"] for cell in grid]
        colors = [_WON if ratio >= 1 else _LOST for ratio in best]
        axes.barh(rows, [ratio - 1 for ratio in best], left=1, height=0.7, color=colors)
        for name, marker in _MARKERS.items():
            style: dict[str, Any] = {"marker": marker, "ms": 5, "ls": "", "color": "0.15"}
            axes.plot([], [], label=name, **style)
            for row, cell in zip(rows, grid, strict=True):
                if peer := cell.peers.get(name):
                    axes.plot(peer["ratio"], row, mfc="white" if peer["void"] else None, **style)
        if any(peer["void"] for cell in grid for peer in cell.peers.values()):
            axes.plot([], [], "o", ms=5, color="0.15", mfc="white", label="void: below its limit")
        axes.axvline(1, color="0.15", lw=0.8)
        axes.set_xscale("log", base=2)
        low, high = axes.get_xlim()
        axes.set(xlim=(min(low, 0.45), max(high, 2.2)), ylim=(rows[-1] + 0.8, -0.8))
        axes.set_xlabel("the peer's time over wiresum's: left of 1×, wiresum is slower")
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}×" if x > 0.2 else f"1/{1 / x:g}×")
        axes.set_yticks(rows, [cell.setting for cell in grid], fontsize="small")
        figures = axes.secondary_yaxis("right")
        figures.set_yticks(rows, [_ratio(cell.best) for cell in grid], fontsize="small")
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")


def _read(path: Path) -> Reports:
    try:
        reports = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {path}: {error}")
    if not isinstance(reports, dict):
        sys.exit(f"{path} was not written by --save")
    return reports


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--save", type=Path, metavar="FILE", help="keep the results there")
    source.add_argument("--load", type=Path, metavar="FILE", help="show these, and run nothing")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw as SVG, PNG or PDF")
    options = parser.parse_args()
    parts = list(dict.fromkeys(options.parts or PARTS))
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if options.plot:
        check_can_plot(options.plot)
    if options.load:
        reports = _read(options.load)
    else:
        reports = _read(options.save) if options.save and options.save.exists() else {}
        if options.save:
            options.save.write_text(json.dumps(reports))  # A bad path fails before any work.
        for arguments in (each for part in parts for each in PARTS[part]):
            reports[arguments] = measure(arguments)
            if options.save:
                options.save.write_text(json.dumps(reports))
    if not (grid := list(cells(reports, parts))):
        sys.exit(f"{options.load} has no results for {', '.join(parts)}")
    print(table(grid))
    if options.plot:
        draw(grid, options.plot)


if __name__ == "__main__":
    try:
        main()
    except (Error, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(str(error))
