"""Runs `wiresum serve` on machines of a routed network."""

import json
import select
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from wiresum import Error
from wiresum.rpc.access import join_address
from wiresum.testbed.routed.network import RoutedNetwork

_PORT = 9560
_READY_SECONDS = 90


class Servers:
    """The first that is added runs the controller too."""

    def __init__(self, network: RoutedNetwork) -> None:
        self.controller = ""
        """The workers' WIRESUM_CONTROLLER, which is empty while there is no server."""
        self.operator = ""
        self.processes: dict[str, subprocess.Popen[Any]] = {}
        self._network = network

    def add(self, machine: str, *options: str) -> None:
        """Returns once the server is ready."""
        address = join_address(self._network.address(machine), _PORT)
        role = ["--join"] if self.operator else ["--listen", address]
        log = self._network.directory / f"{machine}.serve.log"
        with log.open("w") as errors:
            process = self.processes[machine] = self._network.start(
                machine,
                ["wiresum", "serve", *role, "--json", *options],
                {"WIRESUM_CONTROLLER": self.operator},
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        assert process.stdout
        has_spoken = select.select([process.stdout], [], [], _READY_SECONDS)[0]
        if not (line := has_spoken and process.stdout.readline()):
            raise Error(f"the server on {machine} did not start: {log.read_text()[-2000:]}")
        if not self.operator:
            ready = json.loads(line)
            self.controller, self.operator = ready["controller"], ready["operator"]

    def kill(self, machine: str) -> None:
        process = self.processes.pop(machine)
        self._network.children.end([process], grace=0)
        assert process.stdout
        process.stdout.close()


@contextmanager
def serving(network: RoutedNetwork, machines: Sequence[str], *options: str) -> Iterator[Servers]:
    servers = Servers(network)
    try:
        for machine in machines:
            servers.add(machine, *options)
        yield servers
    finally:
        for machine in list(servers.processes):
            servers.kill(machine)
