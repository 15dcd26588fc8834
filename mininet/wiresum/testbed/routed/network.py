"""Cables machines to routers, starts programs on them, and reads what the kernel counted."""

import itertools
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from wiresum import DeadlineError, InputError, p4
from wiresum.testbed.network.tools import OFFLOAD_FROM_RATE, interface_bytes, shaper
from wiresum.testbed.processes.children import Children
from wiresum.testbed.routed import delay
from wiresum.testbed.routed.layout import CLOUD_MTU, Machine, Subnet, Trunk
from wiresum.testbed.routed.namespaces import NOBODY, Namespaces, machine_mounts, what_is_missing

_TRUNK_GROUP = 200
_RUN_SECONDS = 120.0
_FIRST_RENDEZVOUS_PORT = 29500
_FRAGMENT_COUNTERS = ("FragCreates", "ReasmReqds", "Ip6FragCreates", "Ip6ReasmReqds")
# A router then forwards, queues and drops single frames, as a real one does.
_NO_BURSTS = ("tso", "off", "tx-udp-segmentation", "off")

_Ends = tuple[tuple[str, str], tuple[str, str]]
"""The node and the interface at each end of a link."""


class RoutedNetwork:
    """Machine N, from 1, is 10.0.N.2 or fd00:0:0:N::2. A site's router is named `routerSITE`."""

    def __init__(
        self,
        machines: Sequence[Machine],
        *,
        mtu: int = CLOUD_MTU,
        ipv6: bool = False,
        trunk: Trunk | None = None,
        icmp: bool = True,
        tcp: str | None = None,
        own_name_is_loopback: bool = False,
        children: Children,
        directory: Path,
    ) -> None:
        """Use `routed_network`.

        Args:
            ipv6: Gives the machines IPv6 addresses instead of IPv4 ones.
            icmp: Whether routers say that a packet was too big, or could not be delivered.
            tcp: TCP's congestion control, in place of this kernel's default.
            own_name_is_loopback: Each machine's name means 127.0.1.1 there, as Debian installs it.
        """
        self.machines = {machine.name: machine for machine in machines}
        self.mtu = mtu
        self.directory = directory
        self.children = children
        self.env: dict[str, str] = {}
        """Variables for every program that starts from now on."""
        self._ipv6 = ipv6
        self._ports = itertools.count(_FIRST_RENDEZVOUS_PORT, 100)
        self._nodes: dict[str, Namespaces] = {}
        sites = sorted({0, *(machine.site for machine in machines)})
        for site in sites:
            self._add_router(site, icmp)
        for machine in machines:
            self._add_machine(machine, tcp, own_name_is_loopback)
        for site in sites[1:]:
            self._add_trunk(site, trunk or Trunk())

    def address(self, machine: str, interface: int = 0) -> str:
        return str(self._subnet(machine, interface).end(2).ip)

    def home(self, machine: str) -> Path:
        """Its user's HOME and TMPDIR."""
        return self.directory / machine

    def pid(self, node: str) -> int:
        """A process in a machine's or a router's namespaces."""
        return self._nodes[node].pid

    def prefix(self, machine: str) -> list[str]:
        """What to put before a command to run it on a machine as its user."""
        home = self.home(machine)
        surroundings = ["env", f"--chdir={Path.cwd()}", f"HOME={home}", f"TMPDIR={home}"]
        return [*self._nodes[machine].prefix(as_root=False), *surroundings]

    def environment(self) -> dict[str, str]:
        """A user's, with this Python's programs at hand and nothing of wiresum's set."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("WIRESUM_", "XDG_"))}
        path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        user = {"PATH": path, "USER": "nobody", "LOGNAME": "nobody", "OMP_NUM_THREADS": "1"}
        return inherited | user | self.env

    def start(
        self,
        machine: str,
        command: Sequence[object],
        env: Mapping[str, str] | None = None,
        **arguments: Any,
    ) -> subprocess.Popen[Any]:
        """Like Popen, as the machine's user. The program ends with the network at the latest."""
        words = [*self.prefix(machine), *map(str, command)]
        return self.children.start(words, env=self.environment() | dict(env or {}), **arguments)

    def run(
        self,
        machine: str,
        command: Sequence[object],
        env: Mapping[str, str] | None = None,
        timeout: float = _RUN_SECONDS,
    ) -> subprocess.CompletedProcess[str]:
        return self.run_together([(machine, command, env or {})], timeout)[0]

    def run_together(
        self,
        programs: Sequence[tuple[str, Sequence[object], Mapping[str, str]]],
        timeout: float = _RUN_SECONDS,
    ) -> list[subprocess.CompletedProcess[str]]:
        """Starts each machine's command with its variables, and waits for them all."""
        with ExitStack() as files:
            logs = [
                [files.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
                for _ in programs
            ]
            processes = [
                self.start(*program, stdout=output, stderr=errors)
                for program, (output, errors) in zip(programs, logs, strict=True)
            ]
            deadline = time.monotonic() + timeout
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(deadline - time.monotonic(), 0))
            if late := [process for process in processes if process.poll() is None]:
                self.children.end(late, grace=0)
            results = [
                subprocess.CompletedProcess(process.args, process.returncode, *map(_contents, pair))
                for process, pair in zip(processes, logs, strict=True)
            ]
        if late:
            said = "".join(result.stdout[-1000:] + result.stderr[-2000:] for result in results)
            raise DeadlineError(f"{len(late)} programs still ran after {timeout:g} s:\n{said}")
        return results

    def run_ranks(
        self,
        machines: Sequence[str],
        command: Sequence[object],
        env: Mapping[str, str] | None = None,
        timeout: float = _RUN_SECONDS,
    ) -> list[subprocess.CompletedProcess[str]]:
        """Runs a rank on each of `machines`, which may repeat, and waits for them all."""
        launches = zip(machines, self.rank_variables(machines), strict=True)
        programs = [(name, command, own | dict(env or {})) for name, own in launches]
        return self.run_together(programs, timeout)

    def rank_variables(self, machines: Sequence[str]) -> list[dict[str, str]]:
        """What a launcher such as torchrun would give each rank of a new job."""
        port = next(self._ports)
        return [
            {
                "RANK": str(rank),
                "WORLD_SIZE": str(len(machines)),
                "LOCAL_RANK": str(machines[:rank].count(name)),
                "LOCAL_WORLD_SIZE": str(machines.count(name)),
                "MASTER_ADDR": self.address(machines[0]),
                "MASTER_PORT": str(port),
            }
            for rank, name in enumerate(machines)
        ]

    def administer(self, node: str, script: str) -> str:
        """Runs shell commands as root on a machine or a router, and returns what they printed."""
        return self._nodes[node].run_tool(["sh", "-ec", script])

    def firewall(self, node: str, hook: str, *rules: str) -> None:
        """Replaces the nftables rules at one hook, such as "input" or "forward"."""
        table = f"inet at-{hook}"
        chain = [f"chain rules {{ type filter hook {hook} priority 0;", *rules, "}"]
        lines = [f"add table {table}", f"delete table {table}", f"table {table} {{", *chain, "}"]
        self._nodes[node].run_tool(["nft", "-f", "-"], lines)

    def set_trunk_mtu(self, mtu: int, site: int = 1) -> None:
        for router in ("router0", f"router{site}"):
            self._ip(router, f"link set dev trunk{site} mtu {mtu}")

    def link_bytes(self, node: str, interface: str = "eth0") -> tuple[int, int]:
        """What an interface has sent and received. The one to a site is `trunkSITE`."""
        return interface_bytes(self.pid(node), interface)

    def drops(self) -> Counter[str]:
        """The packets that each shaper has dropped, by node and interface."""
        return +Counter(
            {
                f"{name} {qdisc['dev']}": qdisc["drops"]
                for name, node in self._nodes.items()
                for qdisc in json.loads(node.run_tool(["tc", "-s", "-j", "qdisc"]))
            }
        )

    def fragments(self) -> int:
        """How many any machine or router has made or received."""
        total = 0
        for node in self._nodes.values():
            names, values = (line.split() for line in node.read("snmp").splitlines()[:2])
            counters = dict(zip(names, values, strict=True))
            with suppress(FileNotFoundError):  # A kernel without IPv6.
                words = node.read("snmp6").split()
                counters.update(zip(words[::2], words[1::2], strict=True))
            total += sum(int(counters.get(name, 0)) for name in _FRAGMENT_COUNTERS)
        return total

    def _subnet(self, machine: str, interface: int) -> Subnet:
        return Subnet(interface, list(self.machines).index(machine) + 1, self._ipv6)

    def _ip(self, node: str, *commands: str) -> None:
        self._nodes[node].run_tool(["ip", "-batch", "-"], commands)

    def _add_node(self, name: str, setup: Sequence[str]) -> None:
        # Addresses work at once, without a second in which to look for duplicates.
        ipv6 = "accept_dad=0" if self._ipv6 else "disable_ipv6=1"
        settings = [f"-e net.ipv6.conf.default.{ipv6}"]
        settings += [f"net.ipv4.conf.{which}.rp_filter=0" for which in ("all", "default")]
        commands = [f"sysctl -qw {' '.join(settings)}", "ip link set dev lo up", *setup]
        self._nodes[name] = Namespaces(self.children, name, commands)

    def _add_router(self, site: int, icmp: bool) -> None:
        forwarding = "net.ipv6.conf.all.forwarding" if self._ipv6 else "net.ipv4.ip_forward"
        self._add_node(f"router{site}", [f"sysctl -qw {forwarding}=1"])
        if not icmp:
            errors = "icmpv6 type { destination-unreachable, packet-too-big } drop"
            self.firewall(f"router{site}", "output", "ip protocol icmp drop", errors)

    def _add_machine(self, machine: Machine, tcp: str | None, own_name_is_loopback: bool) -> None:
        name, router = machine.name, f"router{machine.site}"
        addresses = {other: self.address(other) for other in self.machines}
        addresses |= {name: "127.0.1.1"} if own_name_is_loopback else {}
        hosts = ["127.0.0.1 localhost", *(f"{ip} {other}" for other, ip in addresses.items())]
        files = {}
        # With no name server to wait for, a name that is not listed fails at once.
        for file, lines in (("hosts", hosts), ("resolv.conf", ["nameserver 127.0.0.1"])):
            path = files[f"/etc/{file}"] = self.directory / f"{name}.{file}"
            path.write_text("".join(f"{line}\n" for line in lines))
            path.chmod(0o644)
        self.home(name).mkdir()
        os.chown(self.home(name), NOBODY, NOBODY)
        self._add_node(name, list(machine_mounts(self.home(name), files)))
        for number in range(machine.interfaces):
            subnet = self._subnet(name, number)
            ends = (router, f"to{subnet.number}-{number}"), (name, f"eth{number}")
            self._add_cable(ends, machine.rate)
            self._configure(ends, subnet, self.mtu, machine)
        control = f"congctl {tcp}" if tcp else ""
        self._ip(name, f"route add default via {self._subnet(name, 0).end(1).ip} {control}")

    def _add_trunk(self, site: int, trunk: Trunk) -> None:
        ends = ("router0", f"trunk{site}"), (f"router{site}", f"trunk{site}")
        if trunk.delay:
            self._add_long_link(ends, trunk.delay)
        else:
            self._add_cable(ends, trunk.rate)
        subnet = Subnet(_TRUNK_GROUP, site, self._ipv6)
        self._configure(ends, subnet, trunk.mtu or self.mtu, trunk)
        beyond = [
            self._subnet(name, number).end(1).network
            for name, machine in self.machines.items()
            for number in range(machine.interfaces)
            if machine.site == site
        ]
        self._ip("router0", *(f"route add {each} via {subnet.end(2).ip}" for each in beyond))
        self._ip(f"router{site}", f"route add default via {subnet.end(1).ip}")

    def _add_cable(self, ends: _Ends, rate: int | None) -> None:
        (near, first), (far, second) = ends
        self._ip(near, f"link add {first} type veth peer name {second} netns {self.pid(far)}")
        for node, interface in ends if rate and rate < OFFLOAD_FROM_RATE else ():
            self._nodes[node].run_tool(["ethtool", "-K", interface, *_NO_BURSTS])

    def _add_long_link(self, ends: _Ends, seconds: float) -> None:
        with ExitStack() as stack:
            devices = []
            for node, interface in ends:
                devices.append(self._nodes[node].open_tun())
                stack.callback(os.close, devices[-1])
                delay.attach(devices[-1], interface)
                # Only the shaper is to drop, however late the relay is.
                self._ip(node, f"link set dev {interface} txqueuelen 10000")
            relay = [sys.executable, "-I", "-S", delay.__file__, seconds, *devices]
            self.children.start(list(map(str, relay)), pass_fds=devices)

    def _configure(self, ends: _Ends, subnet: Subnet, mtu: int, link: Machine | Trunk) -> None:
        for which, (node, interface) in enumerate(ends, 1):
            device = f"dev {interface}"
            self._ip(
                node, f"link set {device} mtu {mtu} up", f"address add {subnet.end(which)} {device}"
            )
            if link.rate:
                queue = int(link.rate / 8 * link.queue)
                command = shaper(interface, link.rate, mtu + p4.ETHERNET_BYTES, queue)
                self._nodes[node].run_tool(["tc", "-batch", "-"], [command])


def _contents(log: IO[str]) -> str:
    log.seek(0)
    return log.read()


@contextmanager
def routed_network(machines: Sequence[Machine], **options: Any) -> Iterator[RoutedNetwork]:
    """Takes the options of `RoutedNetwork`. However this process ends, the network goes too."""
    if missing := what_is_missing():
        raise InputError(missing)
    # Not in TMPDIR, which the machines' user may be unable to enter.
    directory = Path(tempfile.mkdtemp(prefix="wiresum-routed-", dir="/tmp"))
    directory.chmod(0o755)
    with Children([directory]) as children:
        yield RoutedNetwork(machines, children=children, directory=directory, **options)
