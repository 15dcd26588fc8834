import time
from typing import Annotated

import typer

from wiresum.cli.options import Json

_POLL_SECONDS = 0.5


def events(
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing events until interrupted.")
    ] = False,
    json: Json = False,
) -> None:
    """List admissions, preemptions, moves and failures.

    With --follow and --json, each line is one object that holds the new events.

    \b
    Example:
      wiresum events --follow
    """
    from wiresum.cli import output
    from wiresum.cli.connection import connect
    from wiresum.cli.reports import views

    with connect() as (client, switch):
        found = client.events()
        if json:
            output.show_json(switch=switch, events=found)
        else:
            output.show(
                output.heading("Events", f"on {output.name_switch(switch)}"),
                *map(views.draw_event, found),
            )
        latest = 0
        while follow:
            latest = found[-1].number if found else latest
            time.sleep(_POLL_SECONDS)
            found = client.events(after=latest)
            if not json:
                output.show(*map(views.draw_event, found))
            elif found:
                output.show_json(switch=switch, events=found)
