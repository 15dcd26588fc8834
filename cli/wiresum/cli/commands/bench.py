import re
from pathlib import Path
from typing import Annotated, Any

import typer

from wiresum import InputError
from wiresum.cli.options import (
    Congestion,
    FabricFlags,
    Json,
    host_names,
    hosts_option,
    plot_option,
    size_option,
    time_option,
    with_fabric_flags,
)

_SMALLEST, _LARGEST = 16, 1 << 20


def _count(short: str, long: str, least: int, meaning: str) -> Any:
    return typer.Option(short, long, metavar="N", min=least, max=10**6, help=meaning)


def _highest_host(names: list[str]) -> int:
    """How many hosts a star needs to have these, as far as it can have them."""
    return max(2, *(int(name[1:]) if re.fullmatch(r"h\d{1,3}", name) else 0 for name in names))


@with_fabric_flags
def bench(
    flags: FabricFlags,
    collective: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="allreduce, reduce, reduce_scatter, broadcast, allgather, alltoall, gather, "
            "scatter or sendrecv.",
        ),
    ] = "allreduce",
    minbytes: Annotated[
        int | None, size_option("The first size. [default: 16]", "-b", "--minbytes")
    ] = None,
    maxbytes: Annotated[
        int | None, size_option("The last size. [default: 1M, or -b if larger]", "-e", "--maxbytes")
    ] = None,
    stepfactor: Annotated[int, _count("-f", "--stepfactor", 2, "From one size to the next.")] = 2,
    iters: Annotated[int, _count("-n", "--iters", 1, "Timed calls in each cycle.")] = 20,
    warmup: Annotated[int, _count("-w", "--warmup_iters", 0, "Untimed calls at each size.")] = 1,
    cycles: Annotated[int, _count("-N", "--run_cycles", 1, "Turns that each library gets.")] = 3,
    op: Annotated[str, typer.Option("-o", "--op", help="sum, avg, min, max or prod.")] = "sum",
    datatype: Annotated[
        str, typer.Option("-d", "--datatype", help="A NumPy type, or half, float or double.")
    ] = "float32",
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=2, help="The number of workers. [default: one on each host]"),
    ] = None,
    hosts: Annotated[
        str | None,
        hosts_option("Each rank's host; repeat a name to share it.", "the first hosts, in order"),
    ] = None,
    against: Annotated[
        str,
        typer.Option(metavar="PEERS", help="Any of gloo,mpi,mpi-shm,ps. Implies --fabric mininet."),
    ] = "",
    bridge: Annotated[
        bool | None,
        typer.Option(
            help="Give the peers kernel bridges in place of the switches. "
            "[default: with BMv2, and on links above 200mbit]"
        ),
    ] = None,
    congestion: Congestion = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=2, max=64, help="How many jobs, with --congestion. [default: 2]"
        ),
    ] = None,
    compute: Annotated[
        float | None,
        time_option(
            "With --congestion, each iteration's. [default: just room for the others' turns]"
        ),
    ] = None,
    plot: Annotated[Path | None, plot_option("the sweep")] = None,
    json: Json = False,
) -> None:
    """Time a collective over a sweep of sizes, as nccl-tests does, and check every result.

    The short flags are those of nccl-tests, so here -n counts iterations and -o is the operator.
    With --congestion, time the -n iterations of jobs that share an uplink, at the one size -b.

    \b
    Example:
      wiresum bench -b 64K -e 4M -f 4 -n 2 --topology star:8 --rate 100mbit --against gloo,mpi
      wiresum bench -b 4M -n 2 --hosts h1,h1,h2,h2 --rate 100mbit --against gloo,mpi-shm
      wiresum bench --congestion reno,mlcc --jobs 4 --topology leafspine:1,2,4 -b 2M -n 30
    """
    from wiresum.bench import plot as plotting
    from wiresum.bench.congestion import SharedLink
    from wiresum.bench.run import run_benchmark
    from wiresum.bench.settings import Settings
    from wiresum.cli import output
    from wiresum.cli.progress import progress
    from wiresum.cli.reports import bench as bench_report
    from wiresum.cli.reports.congestion import compare_controls
    from wiresum.common.plots import check_can_plot

    if plot:
        check_can_plot(plot)
    names = host_names(hosts)
    sweep: dict[str, Any] = {
        "collective": collective,
        "step_factor": stepfactor,
        "warmups": warmup,
        "cycles": cycles,
        "op": op,
        "datatype": datatype,
        "workers": workers,
        "hosts": None if names is None else tuple(names),
        "bridge": bridge,
    }
    if congestion:
        if against or maxbytes or any(getattr(Settings, name) != sweep[name] for name in sweep):
            raise InputError("--congestion takes only --jobs, --compute, -b, -n and fabric options")
        size = _LARGEST if minbytes is None else minbytes
        sharing = SharedLink(jobs=jobs or 2, size=size, iterations=iters, compute=compute)
        compare_controls(flags, sharing, congestion, plot, json)
        return
    if jobs or compute is not None:
        raise InputError("--jobs and --compute need --congestion")
    smallest = _SMALLEST if minbytes is None else minbytes
    settings = Settings(
        min_bytes=smallest,
        max_bytes=max(_LARGEST, smallest) if maxbytes is None else maxbytes,
        iterations=iters,
        against=tuple(dict.fromkeys(map(str.strip, against.split(",")))) if against else (),
        **sweep,
    )
    defaults = {"fabric": "mininet"} if against else {}
    star = _highest_host(names) if names else workers
    options = flags.options(**defaults | ({"topology": f"star:{star}"} if star else {}))
    with progress() as announce:
        report = run_benchmark(options, settings, announce)
    if json:
        output.show_json(**vars(report))
    else:
        output.show(*bench_report.describe(report))
    if plot:
        plotting.plot(report, bench_report.title(report), plot)
    report.require_right()
