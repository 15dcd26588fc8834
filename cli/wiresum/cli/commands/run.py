import os
import signal
import sys
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from wiresum import ControllerError
from wiresum.cli.options import (
    FabricFlags,
    file_option,
    host_names,
    hosts_option,
    with_fabric_flags,
    workers_option,
)


@with_fabric_flags
def run(
    flags: FabricFlags,
    command: Annotated[list[str], typer.Argument(metavar="CMD", help="What a worker runs.")],
    workers: Annotated[int, workers_option("The number of workers.", least=1)],
    hosts: Annotated[
        str | None,
        hosts_option("Each rank's host; repeat a name to share it.", "idle hosts, in few racks"),
    ] = None,
    job: Annotated[
        str | None, typer.Option(metavar="NAME", help="The job's name. [default: a unique one]")
    ] = None,
    priority: Annotated[
        str | None,
        typer.Option(metavar="P", help="A number, of which the larger takes the slots, or auto."),
    ] = None,
    links: Annotated[
        Path | None, file_option("Plan for the links in this file from 'probe', or 'measure' them.")
    ] = None,
    plan: Annotated[Path | None, file_option("Follow this schedule from 'plan'.")] = None,
    shutdown_timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            envvar="TORCH_ELASTIC_SHUTDOWN_TIMEOUT",
            help="How long workers have to finish after a signal or another's failure.",
        ),
    ] = 30,
) -> None:
    """Run N workers, with torchrun's variables set.

    They run on the fabric that WIRESUM_CONTROLLER names, else on a throwaway one, whose default
    topology grows to fit them. When one fails the others are stopped, and its status is returned.
    They share standard input, and a signal is passed on to them.

    \b
    Example:
      wiresum run -n 4 --topology leafspine:2,2,2 -- python train.py
    """
    from wiresum import testbed
    from wiresum.cli.connection import testbed_for
    from wiresum.cli.progress import progress
    from wiresum.rpc.limits import parse_priority
    from wiresum.testbed.jobs.shutdown import STOP_SIGNALS

    request = testbed.Job(
        command=command,
        size=workers,
        hosts=host_names(hosts),
        name=job,
        priority=None if priority is None else parse_priority("--priority", priority),
        env={"PATH": _search_path(), **_file_variables(links=links, plan=plan)},
        shutdown_timeout=shutdown_timeout,
    )
    with ExitStack() as stack:
        # Each of these stops the command as SIGTERM does, unless it is ignored, as under nohup.
        for number in STOP_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.getsignal(signal.SIGTERM))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        with progress(logs=False) as announce:
            fabric = stack.enter_context(testbed_for(flags, workers, request.check_fits, announce))
        result = testbed.run_job(
            fabric, request, stdin=sys.stdin, stdout=sys.stdout.buffer, stderr=sys.stderr.buffer
        )
        if flags.policy:
            _report_policy(fabric.controller)
    if result.status:
        print(
            f"wiresum: rank {result.failed_rank} failed with status {result.status}",
            file=sys.stderr,
        )
        raise typer.Exit(result.status)


def _report_policy(controller: str) -> None:
    """Prints a policy's failures, which a throwaway fabric's event log would take with it."""
    from wiresum.controller.client import Client

    with suppress(ControllerError), Client(controller) as client:
        for event in client.events():
            if event.kind == "failure" and event.message.startswith("the policy "):
                print(f"wiresum: {event.message}", file=sys.stderr)


def _file_variables(**files: Path | None) -> dict[str, str]:
    """A file that cannot be read fails here, before any fabric is started."""
    from wiresum.rpc.files import MEASURE, read_file

    variables = {}
    for name, path in files.items():
        if name == "links" and path == Path(MEASURE) and not path.is_file():
            variables["WIRESUM_LINKS"] = MEASURE
        elif path is not None:
            read_file(name, path)
            variables[f"WIRESUM_{name.upper()}"] = str(path.absolute())
    return variables


def _search_path() -> str:
    """PATH as if wiresum's virtual environment were active, unless the user activated another."""
    path = os.environ.get("PATH", os.defpath)
    scripts = sysconfig.get_path("scripts")
    if sys.prefix == sys.base_prefix or "VIRTUAL_ENV" in os.environ:
        return os.pathsep.join([path, scripts])
    return os.pathsep.join([scripts, path])
