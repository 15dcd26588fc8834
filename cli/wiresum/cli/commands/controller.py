from typing import Annotated

import typer

from wiresum.cli.options import Memory, Slots, TopologyFile


def controller(
    topology: TopologyFile,
    listen: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="unix:PATH, or HOST:PORT; port 0 takes a free one."),
    ] = "127.0.0.1:9560",
    memory: Memory = None,
    slots: Slots = None,
) -> None:
    """Run the controller of a real cluster.

    It programs the topology's switches, whenever they start, and admits jobs. Workers find it
    through WIRESUM_CONTROLLER. It runs until it is interrupted or terminated.

    \b
    Example:
      wiresum controller --topology cluster.yaml --listen unix:/run/wiresum.sock
    """
    from wiresum.controller.daemon import serve
    from wiresum.controller.topology import load_topology

    serve(
        load_topology(topology),
        listen=listen,
        memory=memory,
        slots=slots,
        on_listening=lambda address: print(f"controller listening on {address}", flush=True),
    )
