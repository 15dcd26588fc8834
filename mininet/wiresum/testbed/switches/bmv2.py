"""BMv2's `simple_switch_grpc` on a Mininet network."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from wiresum import Error, p4
from wiresum.controller.topology import Switch
from wiresum.rpc.limits import MAX_DOMAINS
from wiresum.testbed.network import cable_ends, enter_namespace
from wiresum.testbed.network.mininet import MininetNetwork
from wiresum.testbed.processes.children import Children
from wiresum.testbed.processes.daemons import Daemon, start_daemon

_PROGRAM = "simple_switch_grpc"
# The switches' namespace has a loopback of its own, where no port is taken.
_FIRST_GRPC_PORT = 9559
_FIRST_THRIFT_PORT = 19090


class Bmv2Switches:
    def __init__(self, network: MininetNetwork, children: Children, directory: Path) -> None:
        self._network = network
        self._children = children
        self._directory = directory
        try:
            usage = subprocess.run([_PROGRAM, "--help"], capture_output=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Error(f"{_PROGRAM} does not run: {error}") from None
        self._usage = usage.stdout.decode(errors="replace")

    def address(self, device_id: int) -> str:
        return f"127.0.0.1:{_FIRST_GRPC_PORT + device_id - 1}"

    def start(self, switches: Sequence[Switch]) -> list[Daemon]:
        """Starts one process for each switch."""
        return [
            start_daemon(
                self._children,
                f"BMv2 switch {switch.name}",
                self._command(switch),
                self._directory / f"switch-{switch.device_id}.log",
            )
            for switch in switches
        ]

    def wait_listening(self) -> None:
        """Does nothing: BMv2 does not say when it listens, so the controller keeps trying."""

    def _command(self, switch: Switch) -> list[str]:
        number = switch.device_id
        command = [*enter_namespace(self._network.switch_namespace), _PROGRAM]
        command += ["--no-p4", "--device-id", str(number), "--log-console", "--log-level", "warn"]
        for end in cable_ends(self._network.topology):
            if end.switch == switch.name:
                command += ["-i", f"{end.port}@{self._network.wire(end.switch, end.port).name}"]
        # Builds with Thrift or nanomsg would otherwise share one port and leave files in /tmp.
        if "--thrift-port" in self._usage:
            command += ["--thrift-port", str(_FIRST_THRIFT_PORT + number - 1)]
        if "--notifications-addr" in self._usage:
            command += ["--notifications-addr", f"ipc://{self._directory}/switch-{number}.ipc"]
        command += [
            "--",
            "--grpc-server-addr",
            self.address(number),
            "--cpu-port",
            str(p4.CPU_PORT),
        ]
        for option, limit in _multicast_limits().items():
            if option in self._usage:
                command += [option, str(limit)]
        return command


def _multicast_limits() -> dict[str, int]:
    """Room for a group for each tree of each job, and for a node for each of its domains.

    By default there are 4,096 groups and nodes, which sixteen large jobs use up.
    """
    from wiresum.controller.placement.trees import MAX_STRIPES  # Slow to load.

    groups = p4.JOBS * MAX_STRIPES
    nodes = groups * (MAX_DOMAINS + 1)
    return {"--max-mc-groups": groups, "--max-l1-entries": nodes, "--max-l2-entries": nodes}
