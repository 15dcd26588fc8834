from wiresum.cli.options import Json


def slots(json: Json = False) -> None:
    """Show each switch's slots and how the jobs use them.

    The figures are read from the switches. Each counts a job's packets: those that took a slot,
    were merged into one, bypassed the pool for lack of one, or completed a sum.

    \b
    Example:
      wiresum slots --json
    """
    from wiresum.cli import output, views
    from wiresum.cli.connection import connect

    with connect() as (client, switch):
        pools = client.slots()
    if json:
        output.show_json(switch=switch, pools=pools)
        return
    usages = [usage for pool in pools for usage in pool.jobs]
    output.show(
        output.heading("Slots", f"on {output.name_switch(switch)}"),
        views.draw_pools(pools),
        "",
        views.draw_usage(usages) if usages else "No job is running.",
    )
