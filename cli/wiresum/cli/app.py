"""The list of commands."""

from typing import Annotated

import typer

from wiresum.cli.commands.bench import bench
from wiresum.cli.commands.capture import capture
from wiresum.cli.commands.config import config
from wiresum.cli.commands.controller import controller
from wiresum.cli.commands.demo import demo
from wiresum.cli.commands.doctor import doctor
from wiresum.cli.commands.down import down
from wiresum.cli.commands.events import events
from wiresum.cli.commands.explain import explain
from wiresum.cli.commands.jobs import jobs
from wiresum.cli.commands.plan import plan
from wiresum.cli.commands.priority import priority
from wiresum.cli.commands.probe import probe
from wiresum.cli.commands.run import run
from wiresum.cli.commands.serve import serve
from wiresum.cli.commands.simulate import simulate
from wiresum.cli.commands.slots import slots
from wiresum.cli.commands.solve import solve
from wiresum.cli.commands.switch import switch
from wiresum.cli.commands.timeline import timeline
from wiresum.cli.commands.top import top
from wiresum.cli.commands.tree import tree
from wiresum.cli.commands.up import up

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        try:
            print("wiresum", metadata.version("wiresum"))
        except metadata.PackageNotFoundError:
            print("wiresum (from source, not installed)")
        raise typer.Exit


@app.callback()
def wiresum(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """In-network aggregation: sum gradients in the switches between the workers.

    \b
    Examples:
      wiresum demo
      wiresum run -n 4 -- python train.py
    """


app.command()(demo)
# Whatever follows the first word of a worker's command belongs to that command.
app.command(options_metavar="[OPTIONS] --", context_settings={"allow_interspersed_args": False})(
    run
)
for _command in (
    up,
    down,
    jobs,
    tree,
    slots,
    events,
    top,
    explain,
    timeline,
    priority,
    capture,
    bench,
    simulate,
    probe,
    plan,
    solve,
    serve,
    controller,
    switch,
    doctor,
    config,
):
    # So that a negative priority is refused as one, and not as an unknown option.
    app.command(context_settings={"ignore_unknown_options": _command is priority})(_command)
