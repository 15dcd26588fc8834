"""The hosts that a worker group runs on, behind the fabric's switches or behind kernel bridges."""

import os
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from wiresum.controller.topology import Host
from wiresum.testbed.network import HOST_INTERFACE, enter_namespace
from wiresum.testbed.network.tools import interface_bytes
from wiresum.testbed.processes.children import Children


@dataclass(frozen=True)
class Hosts:
    members: Sequence[Host]
    """Each rank's host."""
    namespaces: Mapping[str, int]
    """Empty on the `local` fabric."""
    children: Children

    def prefix(self, host: Host) -> Sequence[str]:
        return enter_namespace(self.namespaces.get(host.name))

    def start(
        self, host: Host, command: Sequence[str], env: Mapping[str, str], log: IO[bytes]
    ) -> subprocess.Popen[Any]:
        environment = {
            **os.environ,
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": HOST_INTERFACE,
            "WIRESUM_HOST": host.name,
            **env,
        }
        return self.children.start(
            [*self.prefix(host), *command], env=environment, stdout=log, stderr=log
        )

    def link_bytes(self) -> tuple[Counter[str], Counter[str]]:
        """What each host's interface has sent and received. Empty where hosts have none."""
        sent: Counter[str] = Counter()
        received: Counter[str] = Counter()
        for host in sorted(self.namespaces.keys() & {host.name for host in self.members}):
            sent[host], received[host] = interface_bytes(self.namespaces[host], HOST_INTERFACE)
        return sent, received
