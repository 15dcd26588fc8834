from typing import Annotated

import typer

from wiresum.cli.options import Json, time_option


def explain(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A running job's name.")],
    duration: Annotated[
        float | None, time_option("How long to watch it: a few steps or more. [default: 3s]")
    ] = None,
    json: Json = False,
) -> None:
    """Say what limits a running job's speed, and what to do about it.

    \b
    Example:
      wiresum explain nightly
    """
    from wiresum.cli import output
    from wiresum.cli.connection import connect
    from wiresum.cli.reports import views

    with connect() as (client, switch):
        found = client.explain(job) if duration is None else client.explain(job, seconds=duration)
    if json:
        output.show_json(switch=switch, **vars(found))
    else:
        detail = f"on {output.name_switch(switch)}, watched for {found.seconds:.1f} s"
        output.show(output.heading(job, detail), views.draw_explanation(found))
