from typing import Annotated

import typer

from wiresum.cli.options import Json


def jobs(
    finished: Annotated[
        bool, typer.Option("--all", help="Also list recently finished jobs.")
    ] = False,
    json: Json = False,
) -> None:
    """List the jobs on the fabric.

    \b
    Example:
      wiresum jobs --all
    """
    from wiresum.cli import output
    from wiresum.cli.connection import connect

    with connect() as (client, switch):
        found = client.jobs(finished=finished)
    if json:
        output.show_json(switch=switch, jobs=found)
        return
    if not found:
        output.show(f"No jobs on {output.name_switch(switch)}.")
        return
    rows = [
        [
            job.name,
            job.state,
            job.root or "-",
            f"{sum(rank.state == 'live' for rank in job.ranks)}/{job.size}",
            *map(output.format_count, (job.priority, job.window, job.slots)),
            f"{job.age_seconds:.0f} s",
        ]
        for job in found
    ]
    output.show(
        output.heading("Jobs", f"on {output.name_switch(switch)}"),
        output.table(
            ["job", "state", "root"], ["live", "priority", "window", "slots", "age"], rows
        ),
    )
