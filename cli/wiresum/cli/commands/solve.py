import time
from json import dumps
from pathlib import Path
from typing import Annotated

from wiresum.cli import planning
from wiresum.cli.files import require_writable, write_file
from wiresum.cli.options import Json, file_option, time_option


def solve(
    input_args: Annotated[
        Path, file_option("TE-CCL's input.", "--input_args", "--input-args", "-i")
    ],
    output: Annotated[
        Path | None,
        file_option("Where the plan goes. [default: as in the input]", "--output", "-o"),
    ] = None,
    solver: planning.Solver = "search",
    cold: planning.Cold = False,
    time_limit: Annotated[
        float | None, time_option("Then take the best plan. [default: as in the input]")
    ] = None,
    plot: planning.Plot = None,
    msccl: planning.Msccl = None,
    check: planning.Check = None,
    json: Json = False,
) -> None:
    """Solve an input file of TE-CCL, and write TE-CCL's output format.

    Minimises the finish time, and says which of the file's settings had no effect. At the time
    limit, or on Ctrl-C, the best plan so far is written.

    \b
    Example:
      wiresum solve --input_args examples/plans/ndv2.json --output schedule.json
    """
    from wiresum.cli.progress import progress
    from wiresum.planner import Method, teccl

    settings = teccl.read_settings(input_args)
    ignored = settings.ignored
    if output and settings.output:
        ignored += ("InstanceParams.schedule_output_file",)
    stamped = f"{settings.name}_{settings.collective}_{time.strftime('%Y%m%d-%H%M%S')}.json"
    output = output or Path(settings.output or stamped)
    files = [None if check else output, plot, msccl]
    require_writable(files, [input_args, check], plot)
    with planning.finishing_early() as stop:
        if check:
            schedule, ignored = teccl.check_output(settings, check), ()
        else:
            with progress() as step:
                step(f"Planning with the solver {solver}; Ctrl-C takes the best plan so far")
                schedule, result = teccl.solve(settings, Method(solver, cold), time_limit, stop)
            write_file(output, (dumps(result, indent=2, sort_keys=True) + "\n").encode())
        planning.export(settings.graph, schedule, plot, msccl)
        planning.report(schedule, files, json, ignored)
