from pathlib import Path
from typing import Annotated, Literal

import typer

from wiresum import InputError
from wiresum.cli import planning
from wiresum.cli.files import require_writable, write_file
from wiresum.cli.options import (
    Json,
    Rate,
    file_option,
    host_names,
    hosts_option,
    size_option,
    time_option,
)


def plan(
    topology: Annotated[
        str,
        typer.Option(metavar="SPEC", help="A topology or graph file, or a generator as for 'run'."),
    ],
    collective: Annotated[
        str | None,
        typer.Argument(
            metavar="[COLLECTIVE]",
            help="allgather, alltoall, broadcast, scatter, gather, reduce-scatter or allreduce.",
        ),
    ] = None,
    size: Annotated[
        int | None,
        size_option("The whole tensor; for alltoall, one rank's. [default: 16MiB]", "--size"),
    ] = None,
    hosts: Annotated[str | None, hosts_option("Each rank's host.", "all")] = None,
    root: Annotated[
        str | None,
        typer.Option(
            metavar="HOST", help="Of a broadcast, scatter or gather. [default: the first host]"
        ),
    ] = None,
    jobs: Annotated[
        Path | None,
        file_option("Several jobs or a demand matrix, not COLLECTIVE.", "--jobs-file", "--jobs"),
    ] = None,
    rate: Rate = None,
    switches: Annotated[
        Literal["forward", "copy", "sum"] | None,
        typer.Option(help="What switches can do. [default: as in a graph file, else forward]"),
    ] = None,
    chunks: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Chunks in the largest block.")
    ] = None,
    epoch: Annotated[float | None, time_option("An epoch's length.")] = None,
    horizon: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most epochs that a plan may take.")
    ] = None,
    solver: planning.Solver = "search",
    cold: planning.Cold = False,
    time_limit: Annotated[
        float | None, time_option("Then take the best plan. [default: 60s]")
    ] = None,
    output: Annotated[Path, file_option("Where the plan goes.", "--output", "-o")] = Path(
        "plan.json"
    ),
    plot: planning.Plot = None,
    msccl: planning.Msccl = None,
    check: planning.Check = None,
    json: Json = False,
) -> None:
    """Plan a collective for a network's own rates and delays.

    At the time limit, or on Ctrl-C, the best plan so far is written.

    \b
    Example:
      wiresum plan allgather --topology leafspine:1,2,4 --rate 1gbit --plot plan.png
      wiresum plan --topology star:4 --rate 1gbit --jobs-file examples/plans/jobs.yaml
    """
    from wiresum import planner
    from wiresum.cli.progress import progress
    from wiresum.common.schedule import dump_schedule, read_schedule
    from wiresum.planner.files import load_graph, load_jobs
    from wiresum.planner.jobs import parse_collective

    if [collective, jobs, check].count(None) != 2:
        raise InputError("give one of a collective such as allgather, --jobs-file and --check")
    if collective is None and (size, hosts, root) != (None, None, None):
        raise InputError("--size, --hosts and --root go with a collective, not with a file")
    files = [None if check else output, plot, msccl]
    require_writable(files, [Path(topology), jobs, check], plot)
    graph = load_graph(topology, rate=rate, mode=switches)
    wanted = load_jobs(jobs) if jobs else []
    if collective is not None:
        names = tuple(host_names(hosts or None) or ())
        total = 16 * 2**20 if size is None else size
        wanted = [planner.Job(parse_collective(collective), total, names, root)]
    with planning.finishing_early() as stop:
        if check:
            schedule = read_schedule(check)
            planner.check_schedule(graph, schedule)
        else:
            with progress() as step:
                step(f"Planning with the solver {solver}; Ctrl-C takes the best plan so far")
                schedule = planner.plan(
                    graph,
                    wanted,
                    planner.Method(solver, cold, horizon),
                    chunks=chunks,
                    epoch=epoch,
                    time_limit=planner.TIME_LIMIT if time_limit is None else time_limit,
                    stop=stop,
                )
            write_file(output, dump_schedule(schedule).encode())
        planning.export(graph, schedule, plot, msccl)
        planning.report(schedule, files, json)
