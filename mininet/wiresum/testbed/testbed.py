"""A running fabric, as seen by whoever starts processes on its hosts."""

import os
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from wiresum import ControllerError, InputError
from wiresum.controller.client import Client
from wiresum.controller.topology import Topology, load_topology
from wiresum.rpc.access import shown
from wiresum.testbed.jobs.job import require_hosts, require_program
from wiresum.testbed.network import HOST_INTERFACE, enter_namespace
from wiresum.testbed.processes.children import Children
from wiresum.testbed.run_directory import Record, RunDirectory


class Testbed:
    """A running fabric, on whose hosts `popen` and `run_job` start processes.

    Get one from `start_fabric` or `attach`. Its processes end when that `with` block does.

    Attributes:
        controller: The controller's address, for `Client` or WIRESUM_CONTROLLER.
        topology: The hosts, switches and links, with the options applied.
        fabric: "local" or "mininet".
        switch: "embedded" or "bmv2".
        directory: The private folder of the fabric's sockets and logs.
        host_namespaces: Under Mininet, for each host, the id of a process in its namespaces.
    """

    __test__ = False  # pytest goes by the name

    def __init__(
        self, directory: RunDirectory, record: Record, topology: Topology, children: Children
    ) -> None:
        self.controller = directory.controller
        self.topology = topology
        self.fabric = record.fabric
        self.switch = record.switch
        self.directory = directory.path
        self.host_namespaces = record.host_namespaces
        self._children = children
        self._on_hosts: set[subprocess.Popen[Any]] = set()
        self._record = record

    def is_running(self) -> bool:
        """Whether the fabric is still there."""
        return self._record.owner.is_running() and self.directory.exists()

    def address_of(self, host: str) -> str:
        """Where processes on other hosts reach this one with ordinary sockets."""
        require_hosts(self.topology, [host])
        return str(self.topology.host_by_name[host].ip) if self.fabric == "mininet" else "127.0.0.1"

    def popen(
        self,
        host: str,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        **arguments: Any,
    ) -> subprocess.Popen[Any]:
        """Starts `command` on `host`. `env` adds to the environment; the rest is for Popen."""
        require_hosts(self.topology, [host])
        if not self.is_running():
            raise ControllerError(f"the fabric at {self.controller} has stopped")
        environment = {
            **os.environ,
            "WIRESUM_CONTROLLER": self.controller,
            "WIRESUM_HOST": host,
            "MASTER_ADDR": self.address_of(self.topology.hosts[0].name),
            "GLOO_SOCKET_IFNAME": HOST_INTERFACE if self.fabric == "mininet" else "lo",
            **(env or {}),
        }
        # Checked here, since inside a namespace it would look like the command's own failure.
        if "cwd" not in arguments:
            require_program(command[0], environment)
        prefix = enter_namespace(self._record.host_namespaces.get(host))
        process = self._children.start([*prefix, *command], env=environment, **arguments)
        self._on_hosts.add(process)
        return process

    def end(
        self,
        processes: Collection[subprocess.Popen[Any]],
        pause: Callable[[float], None] = time.sleep,
    ) -> None:
        """Ends processes from `popen` and all that they started, calling `pause` to wait."""
        self._children.end(processes, pause=pause)
        self._on_hosts.difference_update(processes)


@contextmanager
def attach(controller: str) -> Iterator[Testbed]:
    """Gives, for a `with` block, the testbed whose controller has this address.

    Another process of this user must run it, as after `up`, and it goes on after the block. Raises
    ControllerError if no controller is there, and InputError if it is not a testbed's.
    """
    directory = RunDirectory.of(controller)
    record = directory.read_record() if directory else None
    if not (directory and record and record.owner.is_running()):
        with Client(controller) as client:
            client.fabric()
        raise InputError(
            f"the controller at {shown(controller)} is not in a testbed that this user started: "
            "start workers on its hosts with torchrun, mpirun or Slurm"
        )
    with Children() as children:
        yield Testbed(directory, record, load_topology(directory.topology), children)
