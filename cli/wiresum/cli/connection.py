"""Finds the fabric that a command is about."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wiresum import ControllerError, InputError
from wiresum.cli.options import FabricFlags
from wiresum.controller.client import Client
from wiresum.controller.topology import Topology
from wiresum.testbed import Testbed, attach, find_controller, start_fabric


@contextmanager
def locating_controller() -> Iterator[None]:
    """Reports a controller that cannot be found as bad input, which has its own exit status."""
    try:
        yield
    except ControllerError as error:
        address = os.environ.get("WIRESUM_CONTROLLER", "")
        is_gone = address.startswith("unix:") and not Path(address.removeprefix("unix:")).exists()
        advice = "; if it was taken down, unset WIRESUM_CONTROLLER" if is_gone else ""
        raise InputError(f"{error}{advice}") from None


@contextmanager
def connect() -> Iterator[tuple[Client, str]]:
    """Gives a client, and the kind of switch that its fabric runs. Warns of faulty links."""
    with locating_controller():
        address = find_controller()
        client = Client(address)
    with client:
        with locating_controller():
            fabric = client.fabric()
        for fault in fabric.faults:
            print(f"wiresum: link {fault.link} is {fault.problem}", file=sys.stderr)
        kinds = {"routed"} if fabric.routed else {switch.kind for switch in fabric.switches}
        yield client, "+".join(sorted(kinds))


@contextmanager
def testbed_for(
    flags: FabricFlags,
    workers: int,
    check: Callable[[Topology], None],
    announce: Callable[[str], None],
) -> Iterator[Testbed]:
    """The one that WIRESUM_CONTROLLER names, else a throwaway one, if `check` accepts it."""
    with ExitStack() as stack:
        if address := os.environ.get("WIRESUM_CONTROLLER"):
            if given := flags.given():
                raise InputError(
                    f"--{next(iter(given))} describes a new fabric, but WIRESUM_CONTROLLER names "
                    "another: leave out the option, or unset the variable"
                )
            with locating_controller():
                try:
                    testbed = stack.enter_context(attach(address))
                except InputError as error:
                    advice = "to use a throwaway fabric, unset WIRESUM_CONTROLLER"
                    raise InputError(f"{error}; {advice}") from None
        else:
            options = flags.options(topology=f"leafspine:2,2,{max(2, (workers + 1) // 2)}")
            check(options.resolve())
            if not flags.given():
                _mention_persistent_fabric()
            announce("Starting the fabric")
            testbed = stack.enter_context(start_fabric(options))
        yield testbed


def _mention_persistent_fabric() -> None:
    with suppress(ControllerError, InputError):
        export = f"export WIRESUM_CONTROLLER={shlex.quote(find_controller())}"
        print(
            f"wiresum: using a throwaway fabric; for the one that is up, {export}", file=sys.stderr
        )
