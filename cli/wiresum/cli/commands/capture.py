from pathlib import Path
from typing import Annotated

import typer

from wiresum import InputError
from wiresum.cli.options import Json, file_option, time_option


def capture(
    place: Annotated[
        str | None,
        typer.Argument(
            metavar="[PLACE]", help="A host's link, a whole switch, or one port as SWITCH:PORT."
        ),
    ] = None,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- CMD...]", help="Run this, and capture until it ends."),
    ] = None,
    output: Annotated[
        Path | None,
        file_option(
            "Write a pcap instead of lines, or with - send it to a pipe.", "--output", "-o"
        ),
    ] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after this many packets.")
    ] = None,
    duration: Annotated[float | None, time_option("Stop after this long.")] = None,
    dissector: Annotated[
        bool, typer.Option("--dissector", help="Only print the Lua dissector for Wireshark.")
    ] = False,
    json: Json = False,
) -> None:
    """Print the packets that cross a port of a running testbed, or write them to a pcap.

    It goes on until --count, --duration, the end of CMD or Ctrl-C, and then says how many packets
    it could not keep. With --json it prints only those counts.

    \b
    Example:
      wiresum capture h1 --count 20
      wiresum capture h1 -o sum.pcap -- wiresum run -n 4 -- python train.py
      wiresum capture --dissector > wiresum.lua
      tshark -X lua_script:wiresum.lua -r sum.pcap
    """
    if dissector:
        if place or output or count or duration is not None:
            raise InputError("--dissector captures nothing: give it alone, and redirect its output")
        _print_dissector(json)
        return
    if not place:
        raise InputError("say where to capture: at a host, a switch or SWITCH:PORT")
    if duration is not None and duration <= 0:
        raise InputError("--duration must be more than 0")
    from wiresum.cli.capturing import run_capture

    raise typer.Exit(run_capture(place, command or [], output, count, duration, json))


def _print_dissector(json: bool) -> None:
    from wiresum.cli import output
    from wiresum.testbed.packets.dissector import dissector

    if json:
        output.show_json(dissector=dissector())
    else:
        print(dissector(), end="")
