from typing import Annotated

import typer

from wiresum.cli.options import Json


def priority(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A running job's name.")],
    priority: Annotated[
        str, typer.Argument(metavar="P", help="A whole number, of which the larger wins, or auto.")
    ],
    json: Json = False,
) -> None:
    """Change a running job's priority, at once.

    \b
    Example:
      wiresum priority nightly 10
    """
    from wiresum.cli import output
    from wiresum.cli.connection import connect
    from wiresum.rpc.limits import parse_priority

    wanted = parse_priority("the priority", priority)
    with connect() as (client, switch):
        client.set_priority(job, wanted)
    if json:
        output.show_json(switch=switch, job=job, priority=wanted)
    else:
        output.show(f"{job} now has priority {wanted} on {output.name_switch(switch)}.")
