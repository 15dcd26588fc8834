"""Starts a fabric: the network, then the switches and the controller."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from wiresum import ControllerError, DeadlineError, InputError
from wiresum.controller.client import Client
from wiresum.controller.topology import Link, Topology, write_topology
from wiresum.testbed.doctor import bmv2_check, mininet_checks, nftables_check, require
from wiresum.testbed.network import Network, enter_namespace
from wiresum.testbed.network.local import LocalNetwork
from wiresum.testbed.network.mininet import MininetNetwork
from wiresum.testbed.options import FabricOptions
from wiresum.testbed.processes.children import Children, python_module
from wiresum.testbed.processes.daemons import Daemon, start_daemon
from wiresum.testbed.processes.supervisor import ProcessId
from wiresum.testbed.run_directory import Record, RunDirectory
from wiresum.testbed.switches.bmv2 import Bmv2Switches
from wiresum.testbed.switches.embedded import EmbeddedSwitches
from wiresum.testbed.testbed import Testbed

START_SECONDS = 120.0
_POLL_SECONDS = 0.03
_CONTROLLER = "_controller"  # No switch can have this name.


class Fabric(Testbed):
    """A testbed that this process owns, as `start_fabric` gives it.

    Beyond what any `Testbed` does, it can kill and restart the controller and the switches, and
    cut links, to show how jobs recover. After a restart, call `wait_ready`.
    """

    def __init__(
        self,
        directory: RunDirectory,
        record: Record,
        children: Children,
        network: Network,
        switches: EmbeddedSwitches | Bmv2Switches,
        options: FabricOptions,
    ) -> None:
        # Distinct device ids also give each switch its own stream of faults.
        addressed = tuple(
            replace(switch, kind=record.switch, device_id=n, address=switches.address(n))
            for n, switch in enumerate(network.topology.switches, 1)
        )
        topology = replace(network.topology, switches=addressed)
        super().__init__(directory, record, topology, children)
        self._topology_file = directory.topology
        self._options = options
        self._network = network
        self._switches = switches
        self._daemons: dict[str, Daemon] = {}
        write_topology(topology, self._topology_file)

    def start_switches(self, names: Sequence[str]) -> None:
        """Starts switches that are not running, without waiting. Embedded ones share a process."""
        for name in names:
            if name not in self.topology.switch_by_name:
                raise InputError(f"the fabric has no switch {name!r}")
            self._require_stopped(name, f"switch {name}")
        switches = [self.topology.switch_by_name[name] for name in names]
        self._daemons.update(zip(names, self._switches.start(switches), strict=True))

    def start_controller(self) -> None:
        """Starts the controller beside the switches, without waiting."""
        self._require_stopped(_CONTROLLER, "the controller")
        command = [*enter_namespace(self._record.switch_namespace)]
        command += python_module("wiresum.controller", "--topology", self._topology_file)
        command += ["--listen", self.controller, "--state", str(self.directory / "controller.db")]
        command += ["--policy", self._options.policy]
        if self._options.metrics:
            command += ["--metrics", self._options.metrics]
        log = self.directory / "controller.log"
        self._daemons[_CONTROLLER] = start_daemon(self._children, "the controller", command, log)

    def kill_switch(self, name: str) -> None:
        """Ends a switch by SIGKILL. An embedded one needs `separate_switches=True`."""
        if name not in self._daemons:
            raise InputError(f"no switch {name!r} is running")
        if list(self._daemons.values()).count(self._daemons[name]) > 1:
            raise InputError(f"{name} shares its process: start the fabric with separate_switches")
        self._children.end([self._daemons.pop(name).process], grace=0)

    def kill_controller(self) -> None:
        """Ends the controller by SIGKILL. Its state file stays, for `start_controller`."""
        if _CONTROLLER not in self._daemons:
            raise InputError("the controller is not running")
        self._children.end([self._daemons.pop(_CONTROLLER).process], grace=0)

    def cut_link(self, link: Link) -> None:
        """Makes one of `topology.links` lose everything, in both directions."""
        self._network.set_cut(link, True)

    def mend_link(self, link: Link) -> None:
        """Undoes `cut_link`."""
        self._network.set_cut(link, False)

    def process_ids(self) -> set[int]:
        """The process ids of the controller and the switches."""
        return {daemon.process.pid for daemon in self._daemons.values()}

    def wait_ready(self, timeout: float = START_SECONDS) -> None:
        """Returns once every switch is programmed, and raises as soon as a part has died."""
        deadline = time.monotonic() + timeout
        self._switches.wait_listening()
        while True:
            for daemon in self._daemons.values():
                daemon.require_running()
            if not (problem := self._problem()):
                return
            if time.monotonic() > deadline:
                raise DeadlineError(f"the fabric was not ready after {timeout:g} s: {problem}")
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        """Ends the hosts' processes with a grace period, and then the daemons at once."""
        self.end(self._on_hosts)
        self._children.end({daemon.process for daemon in self._daemons.values()}, grace=0)

    def _require_stopped(self, key: str, what: str) -> None:
        if key in self._daemons and self._daemons[key].process.poll() is None:
            raise InputError(f"{what} is running already")

    def _problem(self) -> str:
        try:
            with Client(self.controller) as client:
                switches = client.fabric().switches
        except ControllerError as error:
            return str(error)
        return "; ".join(f"{s.name}: {s.problem}" for s in switches if not s.ready)


def check_machine(options: FabricOptions) -> None:
    """Raises an InputError that names all that this machine lacks for the options."""
    checks = mininet_checks() if options.fabric == "mininet" else []
    if options.switch == "bmv2":
        checks += [bmv2_check(), *([nftables_check()] if options.loss else [])]
    require(checks)


@contextmanager
def start_fabric(
    options: FabricOptions, *, separate_switches: bool = False, lasting: bool = False
) -> Iterator[Fabric]:
    """Starts a fabric for the length of a `with` block, and gives it once it is ready.

    Nothing of it remains after the block, or after this process dies. Embedded switches share one
    process, which starts faster; `separate_switches` gives each its own, so that it can be killed
    alone. `lasting` marks the fabric as persistent: other commands then find it without being told
    its address, and `down` stops this process. Raises InputError if this machine lacks something
    that the options need.
    """
    topology = options.resolve()
    check_machine(options)
    with ExitStack() as stack:
        directory = RunDirectory.create()
        stack.callback(shutil.rmtree, directory.path, ignore_errors=True)
        children = stack.enter_context(Children([directory.path]))
        network, switches = _build(stack, options, topology, children, directory)
        record = Record(
            owner=ProcessId.of(os.getpid()),
            lasting=lasting,
            fabric=options.fabric,
            switch=options.switch,
            host_namespaces=network.host_namespaces,
            switch_namespace=network.switch_namespace,
        )
        fabric = Fabric(directory, record, children, network, switches, options)
        stack.callback(fabric.stop)
        names = list(topology.switch_by_name)
        for group in [[name] for name in names] if separate_switches else [names]:
            fabric.start_switches(group)
        fabric.start_controller()
        fabric.wait_ready()
        directory.write_record(record)
        yield fabric


def _build(
    stack: ExitStack,
    options: FabricOptions,
    topology: Topology,
    children: Children,
    directory: RunDirectory,
) -> tuple[Network, EmbeddedSwitches | Bmv2Switches]:
    network = (
        MininetNetwork(topology, children)
        if options.fabric == "mininet"
        else LocalNetwork(topology)
    )
    stack.callback(network.close)
    if options.switch == "embedded":
        if isinstance(network, MininetNetwork):
            network.offload_udp()
        switches = EmbeddedSwitches(network, options, children, directory.path)
        stack.callback(switches.close)
        return network, switches
    assert isinstance(network, MininetNetwork)
    network.shape_switch_ports()
    if options.loss:
        network.add_loss(options.loss)
    return network, Bmv2Switches(network, children, directory.path)
