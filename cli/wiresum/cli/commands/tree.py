from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wiresum import InputError
from wiresum.cli.options import (
    FabricFlags,
    Json,
    Memory,
    Rate,
    Slots,
    host_names,
    hosts_option,
    workers_option,
)

if TYPE_CHECKING:
    from wiresum.controller import reports


def tree(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="A name from 'wiresum jobs --all'.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show where a new job would go, and its traffic.")
    ] = False,
    workers: Annotated[int | None, workers_option("The new job's size.", least=1)] = None,
    hosts: Annotated[
        str | None, hosts_option("Each new rank's host.", "idle hosts, in few racks")
    ] = None,
    topology: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="Try this empty fabric instead of a running one."),
    ] = None,
    memory: Memory = None,
    slots: Slots = None,
    rate: Rate = None,
    drawing: Annotated[
        Literal["text", "dot", "svg"], typer.Option("--format", help="How to draw.")
    ] = "text",
    json: Json = False,
) -> None:
    """Draw the trees of switches that sum a job's tensors, or that would.

    On a routed network it draws the job's sites, each with its servers.

    \b
    Example:
      wiresum tree resnet --format svg > resnet.svg
      wiresum tree --dry-run -n 8 --topology fattree:4
    """
    from wiresum.cli import output
    from wiresum.cli.connection import connect
    from wiresum.cli.reports.trees import dot, svg, text

    flags = FabricFlags(topology=topology, memory=memory, slots=slots, rate=rate)
    names = host_names(hosts) or []
    size = workers or len(names)
    _check_request(job, dry_run, size, flags)
    if json and drawing != "text":
        raise InputError(f"give --json or --format {drawing}, not both")
    if topology is not None:
        switch, found = None, _preview_offline(flags, size, names)
    else:
        with connect() as (client, switch):
            found = client.preview(size, names) if job is None else client.tree(job)
    if json:
        output.show_json(switch=switch, **vars(found))
    elif drawing != "text":
        print({"dot": dot.draw_dot, "svg": svg.draw_svg}[drawing](found))
    else:
        subject = "a new job" if dry_run else f"job {found.job}"
        where = output.name_switch(switch) if switch else topology
        output.show(output.heading("Tree", f"of {subject} on {where}"), text.draw_trees(found))
        if dry_run:
            output.show("", text.draw_traffic(found))


def _check_request(job: str | None, dry_run: bool, size: int, flags: FabricFlags) -> None:
    if dry_run == (job is not None):
        raise InputError("give either a job's name or --dry-run")
    if dry_run and not size:
        raise InputError("--dry-run needs the job's size: give -n or --hosts")
    if not dry_run and (size or flags.given()):
        raise InputError("-n, --hosts and the fabric's options are for --dry-run")
    if flags.given() and flags.topology is None:
        raise InputError(f"--{next(iter(flags.given()))} describes a new fabric: add --topology")


def _preview_offline(flags: FabricFlags, size: int, hosts: list[str]) -> "reports.Tree":
    from wiresum.controller.core.plane import ControlPlane
    from wiresum.controller.core.preview import preview

    return preview(ControlPlane(flags.options().resolve(), wall_clock=0), size, hosts)
