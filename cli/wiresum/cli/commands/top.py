import sys
from typing import Annotated

from wiresum import InputError
from wiresum.cli.options import Json, time_option


def top(
    interval: Annotated[float | None, time_option("Between readings. [default: 1s]")] = None,
    json: Json = False,
) -> None:
    """Watch jobs, slots, links and events until interrupted.

    With --json, or when the output is not a terminal, it prints one reading and ends.

    \b
    Example:
      wiresum top --interval 500ms
    """
    from wiresum.cli import output
    from wiresum.cli.connection import connect
    from wiresum.cli.reports import dashboard

    interval = 1.0 if interval is None else interval
    if not 0.1 <= interval <= 3600:
        raise InputError("--interval must be from 100ms to 3600s")
    with connect() as (client, switch):
        readings = dashboard.readings(client, interval)
        if json:
            output.show_json(switch=switch, **vars(next(readings)))
        elif sys.stdout.isatty():
            output.show_live(dashboard.draw(reading, switch) for reading in readings)
        else:
            output.show(dashboard.draw(next(readings), switch))
