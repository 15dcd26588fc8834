import sys
from typing import Annotated

import typer

from wiresum.cli.options import Json


def top(
    interval: Annotated[
        float, typer.Option(min=0.1, max=3600, metavar="SECONDS", help="Between readings.")
    ] = 1.0,
    json: Json = False,
) -> None:
    """Watch jobs, slots, links and events until interrupted.

    With --json, or when the output is not a terminal, it prints one reading and ends.

    \b
    Example:
      wiresum top --interval 2
    """
    from wiresum.cli import dashboard, output
    from wiresum.cli.connection import connect

    with connect() as (client, switch):
        readings = dashboard.readings(client, interval)
        if json:
            output.show_json(switch=switch, **vars(next(readings)))
        elif sys.stdout.isatty():
            output.show_live(dashboard.draw(reading, switch) for reading in readings)
        else:
            output.show(dashboard.draw(next(readings), switch))
