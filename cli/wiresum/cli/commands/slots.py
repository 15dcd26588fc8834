from typing import Annotated

import typer

from wiresum.cli.options import Json


def slots(
    detail: Annotated[
        bool, typer.Option("--detail", help="List live slots and the ranks that each waits for.")
    ] = False,
    json: Json = False,
) -> None:
    """Show each switch's or server's slots and how the jobs use them.

    The figures are read from the switches. 'summed' is the share of its additions that a switch
    made for the job. 'evicted' and 'suffered' count the evictions that the job made and underwent.

    \b
    Example:
      wiresum slots --detail
    """
    from wiresum.cli import output
    from wiresum.cli.connection import connect
    from wiresum.cli.reports import views

    with connect() as (client, switch):
        pools = client.slots()
        live = client.live_slots() if detail else []
    if json:
        output.show_json(switch=switch, pools=pools, **({"live_slots": live} if detail else {}))
        return
    if not pools:
        output.show("No server has joined, so there are no slots: the workers make every sum.")
        return
    usages = [usage for pool in pools for usage in pool.jobs]
    output.show(
        output.heading("Slots", f"on {output.name_switch(switch)}"),
        views.draw_pools(pools),
        "",
        views.draw_usage(usages) if usages else "No job uses these slots.",
    )
    if detail:
        output.show("", views.draw_live_slots(live) if live else "No slot holds a sum.")
