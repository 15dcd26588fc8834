"""Embedded switches on either kind of network."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wiresum import Error
from wiresum.controller.topology import Host, Switch
from wiresum.softswitch.config import Port, Shaping, SwitchConfig
from wiresum.softswitch.launch import SwitchProcess
from wiresum.testbed.network import CableEnd, Network, cable_ends, enter_namespace
from wiresum.testbed.options import FabricOptions
from wiresum.testbed.processes.children import Children
from wiresum.testbed.processes.daemons import Daemon


def tap_socket(directory: Path, switch: Switch) -> str:
    return f"{directory}/tap-{switch.device_id}.sock"


class EmbeddedSwitches:
    def __init__(
        self, network: Network, options: FabricOptions, children: Children, directory: Path
    ) -> None:
        self._network = network
        self._options = options
        self._children = children
        self._directory = directory
        self._processes: list[SwitchProcess] = []
        self._starting: list[tuple[SwitchProcess, Daemon]] = []

    def address(self, device_id: int) -> str:
        return f"unix:{self._directory}/switch-{device_id}.sock"

    def start(self, switches: Sequence[Switch]) -> list[Daemon]:
        """Starts one process for all the switches, and returns it once for each of them."""
        log = self._directory / f"switch-{switches[0].device_id}.log"
        with log.open("ab") as file:
            child = SwitchProcess(
                [self._config(switch) for switch in switches],
                prefix=enter_namespace(self._network.switch_namespace),
                stderr=file,
            )
        self._processes.append(child)
        self._children.adopt(child.process)
        daemon = Daemon("the embedded switch", child.process, log)
        self._starting.append((child, daemon))
        return [daemon] * len(switches)

    def wait_listening(self) -> None:
        while self._starting:
            child, daemon = self._starting.pop()
            try:
                child.wait_ready()
            except Error as error:
                # A plain Error means that the process crashed, and only its log says why.
                if type(error) is Error:
                    daemon.require_running()
                raise

    def close(self) -> None:
        for child in self._processes:
            child.stop()

    def _config(self, switch: Switch) -> SwitchConfig:
        assert switch.address
        topology = self._network.topology
        return SwitchConfig(
            name=switch.name,
            ports=tuple(
                self._port(end) for end in cable_ends(topology) if end.switch == switch.name
            ),
            device_id=switch.device_id,
            address=switch.address,
            mtu=topology.mtu,
            seed=self._options.seed,
            tap_socket=tap_socket(self._directory, switch),
        )

    def _port(self, end: CableEnd) -> Port:
        """The sender shapes each direction. What a host cannot do, the switch's ingress does."""
        egress = Shaping(
            rate=end.cable.rate,
            delay=end.cable.delay,
            loss=self._options.loss,
            duplicate=self._options.duplicate,
            reorder=self._options.reorder,
        )
        if not isinstance(end.cable, Host):
            ingress = Shaping()
        elif self._network.hosts_shape_egress:
            ingress = replace(egress, rate=None)
        else:
            ingress = egress
        return Port(end.port, self._network.wire(end.switch, end.port), ingress, egress)
