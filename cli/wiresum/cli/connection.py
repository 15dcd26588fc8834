"""Finds the fabric that a command is about."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from wiresum import ControllerError, InputError
from wiresum.controller.client import Client
from wiresum.testbed import find_controller


@contextmanager
def locating_controller() -> Iterator[None]:
    """A controller that is not there is bad input. One that fails later is a failure."""
    try:
        yield
    except ControllerError as error:
        raise InputError(str(error)) from None


@contextmanager
def connect() -> Iterator[tuple[Client, str]]:
    """Gives a client, and the kind of switch that its fabric runs. Warns of faulty links."""
    with locating_controller():
        address = find_controller()
    with Client(address) as client:
        with locating_controller():
            fabric = client.fabric()
        for fault in fabric.faults:
            print(f"wiresum: link {fault.link} is {fault.problem}", file=sys.stderr)
        yield client, "+".join(sorted({switch.kind for switch in fabric.switches}))
