import os
from pathlib import Path
from typing import Annotated

import typer

from wiresum import InputError
from wiresum.cli.options import MaxPriority, Metrics, Policy, size_option

_MOST_CORES = 64


def serve(
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run the controller at this HOST:PORT, and a server."),
    ] = None,
    join: Annotated[
        bool,
        typer.Option("--join", help="Run only a server, for the controller in WIRESUM_CONTROLLER."),
    ] = False,
    cores: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=_MOST_CORES,
            help="Run a server on each of N cores. With 0, the controller runs alone.",
        ),
    ] = 1,
    memory: Annotated[
        int | None, size_option("Each server's memory for aggregation. [default: 10MB]")
    ] = None,
    slots: Annotated[
        int | None,
        typer.Option(metavar="K", min=0, help="Each server's slots, instead of --memory."),
    ] = None,
    policy: Policy = None,
    max_priority: MaxPriority = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where the certificate, the tokens and running jobs are kept. "
            "[default: ~/.local/state/wiresum]",
        ),
    ] = None,
    metrics: Metrics = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Let --metrics listen beyond loopback, for anybody.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Once ready, print one JSON object instead of text.")
    ] = False,
) -> None:
    """Lend this machine to sum for jobs, on an ordinary network.

    With --listen it prints the value of WIRESUM_CONTROLLER for the workers, and names a private
    file with the operator's, which --join needs. It needs no root, and runs until it is
    interrupted or terminated. WIRESUM_INTERFACE and WIRESUM_PORTS choose its address and ports.

    \b
    Example:
      wiresum serve --listen 10.0.7.2:9560
      wiresum serve --join --cores 4
    """
    from wiresum.p4 import STANDARD

    if (listen is not None) == join:
        raise InputError(
            "give either --listen HOST:PORT, on the first machine, or --join, on each further one"
        )
    if memory is not None and slots is not None:
        raise InputError("give --memory or --slots, not both")
    if slots is not None and slots > STANDARD.slots:
        raise InputError(f"a server has at most {STANDARD.slots} slots, not {slots}")
    if not cores and (join or memory is not None or slots is not None):
        option = "--join" if join else "--memory" if slots is None else "--slots"
        raise InputError(f"{option} needs a server, but --cores 0 runs none")
    controllers = {"--policy": policy, "--max-priority": max_priority, "--state-dir": state_dir}
    if join and (given := [name for name, value in controllers.items() if value is not None]):
        raise InputError(f"{given[0]} is the controller's: give it with --listen, not with --join")
    controller = os.environ.get("WIRESUM_CONTROLLER", "").strip()
    if join and not controller:
        raise InputError(
            "--join needs the operator's value in WIRESUM_CONTROLLER: "
            "'wiresum serve --listen' names the file that holds it"
        )

    from wiresum.cli import serving
    from wiresum.softswitch.server.summer import Pool

    machine = serving.Machine(cores, Pool(memory=memory, slots=slots), metrics, insecure, as_json)
    if listen is None:
        serving.until_stopped(machine.join(controller))
    else:
        serving.until_stopped(machine.listen(listen, state_dir, policy, max_priority))
