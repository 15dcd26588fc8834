from typing import Annotated

import typer

from wiresum.cli.options import Json


def jobs(
    finished: Annotated[
        bool, typer.Option("--all", help="Also list recently finished jobs.")
    ] = False,
    json: Json = False,
) -> None:
    """List the jobs on the fabric, their algorithms and stragglers.

    \b
    Example:
      wiresum jobs --all
    """
    from wiresum.cli import output
    from wiresum.cli.connection import connect
    from wiresum.cli.reports import views

    with connect() as (client, switch):
        found = client.jobs(finished=finished)
    if json:
        output.show_json(switch=switch, jobs=found)
        return
    if not found:
        output.show(f"No jobs on {output.name_switch(switch)}.")
        return
    output.show(output.heading("Jobs", f"on {output.name_switch(switch)}"), views.draw_jobs(found))
