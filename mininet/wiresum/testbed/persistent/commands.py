"""Starts, finds and stops a persistent fabric."""

import os
import pickle
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait

from wiresum import ControllerError, DeadlineError, Error, InputError
from wiresum.rpc.access import shown
from wiresum.testbed.fabric import START_SECONDS, check_machine
from wiresum.testbed.options import FabricOptions
from wiresum.testbed.processes.children import python_module
from wiresum.testbed.processes.supervisor import ProcessId, end_processes
from wiresum.testbed.run_directory import RunDirectory

_STOP_SECONDS = 20.0
_POLL_SECONDS = 0.02


def up(options: FabricOptions) -> str:
    """Starts a fabric in the background, and returns its controller's address once it is ready.

    The fabric outlives this process. Give the address to `attach` to use it, and to `down` to stop
    it. Raises InputError if this machine lacks something that the options need.
    """
    options = replace(options, topology=options.resolve())
    check_machine(options)
    # The daemon forks once more, so that this process has no child to wait for.
    with subprocess.Popen(
        python_module("wiresum.testbed.persistent.daemon"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as starter:
        assert starter.stdin
        assert starter.stdout
        session = ProcessId.of(starter.pid)
        try:
            with suppress(BrokenPipeError), starter.stdin:
                pickle.dump(options, starter.stdin)
            if not wait([starter.stdout.fileno()], 2 * START_SECONDS):
                raise DeadlineError(f"the fabric did not start in {2 * START_SECONDS:g} s")
            answer = starter.stdout.read()
            address = pickle.loads(answer) if answer else Error("the fabric died while starting")
            if isinstance(address, Error):
                raise address
            return str(address)
        except BaseException:
            end_processes([session], _STOP_SECONDS)
            raise


def down(controller: str) -> str:
    """Stops the fabric that `up` started at this controller's address.

    Returns its kind of switch, "embedded" or "bmv2", once nothing of it remains. Raises
    ControllerError if no fabric is there, and InputError if `up` did not start it.
    """
    directory = RunDirectory.of(controller)
    record = directory.read_record() if directory else None
    if not (directory and record):
        raise ControllerError(f"no fabric from `wiresum up` is running at {shown(controller)}")
    if not record.lasting and record.owner.is_running():
        raise InputError(
            f"the fabric at {controller} is not from `wiresum up`: "
            f"it ends with process {record.owner.pid}"
        )
    record.owner.send(signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    while record.owner.is_running() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if record.owner.is_running():
        end_processes([record.owner], grace=0)
    shutil.rmtree(directory.path, ignore_errors=True)
    return record.switch


def find_controller() -> str:
    """WIRESUM_CONTROLLER, or else the address of the one fabric that `up` started."""
    if address := os.environ.get("WIRESUM_CONTROLLER"):
        return address
    addresses = [
        directory.controller
        for directory in RunDirectory.all()
        if (record := directory.read_record()) and record.lasting and record.owner.is_running()
    ]
    if not addresses:
        raise ControllerError(
            "no controller: run `wiresum up`, or set WIRESUM_CONTROLLER, "
            "for instance to the operator's value of `wiresum serve`"
        )
    if len(addresses) > 1:
        choices = ", ".join(addresses)
        raise InputError(f"several fabrics are up: set WIRESUM_CONTROLLER to one of {choices}")
    return addresses[0]
