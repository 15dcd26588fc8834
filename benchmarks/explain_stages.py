"""The networks on which `explain.py` plants faults, with real shapers, drops and rivals."""

import json
import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from wiresum.controller.client import Client
from wiresum.testbed import FabricOptions, start_fabric
from wiresum.testbed.network import HOST_INTERFACE, cable_ends, enter_namespace
from wiresum.testbed.network.mininet import interface_name
from wiresum.testbed.network.tools import run_tool, shaper
from wiresum.testbed.routed import Machine, routed_network
from wiresum.testbed.routed.servers import serving

WORKER = [sys.executable, str(Path(__file__).resolve().with_name("explain_worker.py"))]
HOSTS = [f"h{number}" for number in range(1, 7)]
PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
DEADLINE_SECONDS = 60
FRAME_BYTES, QUEUE_BYTES = 1514, 500_000


class Interface(NamedTuple):
    """Where packets enter one direction of a link."""

    namespace: list[str]
    name: str

    def run(self, tool: str, *lines: str) -> None:
        option = {"tc": "-batch", "nft": "-f"}[tool]
        run_tool(self.namespace, [tool, option, "-"], lines)


@dataclass
class Stage:
    rate: int
    ask: Callable[[str, float], dict[str, Any]]
    """Runs `wiresum explain --json`, or its equal, on a job for so many seconds."""
    start: Callable[[str], subprocess.Popen[bytes]]
    interfaces: dict[tuple[str, str], Interface]
    throttles: tuple[str, ...] = ("from", "to", "trunk")
    """The kinds of link that tc can slow."""
    idle: dict[str, list[subprocess.Popen[bytes]]] = field(default_factory=dict)

    @contextmanager
    def job(
        self, name: str, hosts: Sequence[str], orders: Callable[[int], dict[str, Any]], **init: Any
    ) -> Iterator[list[subprocess.Popen[bytes]]]:
        """Runs a job during the block. `orders` has each rank's arguments for the worker."""
        workers = [self.idle[h].pop() if self.idle.get(h) else self.start(h) for h in hosts]
        for rank, worker in enumerate(workers):
            joining = {"job": name, "rank": rank, "size": len(hosts), **init}
            _tell(worker, json.dumps({"init": joining, **orders(rank)}))
        _await(workers, b"running\n")
        yield workers
        for worker in workers:
            _tell(worker, "")
        _await(workers, b"ended\n")
        for host, worker in zip(hosts, workers, strict=True):
            self.idle.setdefault(host, []).append(worker)

    @contextmanager
    def throttled(self, link: tuple[str, str], share: float) -> Iterator[None]:
        interface = self.interfaces[link]
        usual = run_tool(interface.namespace, ["tc", "qdisc", "show", "dev", interface.name])
        interface.run(
            "tc", shaper(interface.name, int(share * self.rate), FRAME_BYTES, QUEUE_BYTES)
        )
        yield
        restored = shaper(interface.name, self.rate, FRAME_BYTES, QUEUE_BYTES)
        interface.run("tc", restored if "tbf" in usual else f"qdisc del dev {interface.name} root")

    @contextmanager
    def lossy(self, link: tuple[str, str], loss: float) -> Iterator[None]:
        """Drops only UDP, since on a routed network the controller is reached over the link too."""
        # A switch sees frames before the ingress hook does, and the embedded one resends most of
        # those that the egress hook refuses. So only a trunk loses less than it is told to.
        side, ends = ("ingress", link[::-1]) if link[1] in HOSTS else ("egress", link)
        interface = self.interfaces[ends[0], ends[1]]
        hook = f'type filter hook {side} device "{interface.name}" priority 0'
        rule = f"meta l4proto udp numgen random mod 10000 < {round(loss * 10000)} drop"
        interface.run("nft", "table netdev planted {", f"chain drops {{ {hook}; {rule}; }}", "}")
        yield
        interface.run("nft", "delete table netdev planted")


@contextmanager
def crowded(workers: Sequence[subprocess.Popen[bytes]], rivals: int) -> Iterator[None]:
    """Makes the workers share one core with programs that only spin, at an ordinary priority."""
    cores, policy = os.sched_getaffinity(0), (os.sched_getscheduler(0), os.sched_getparam(0))
    ordinary = os.SCHED_OTHER, os.sched_param(0)

    def schedule(where: set[int], how: tuple[int, os.sched_param]) -> None:
        for thread in (t for w in workers for t in Path(f"/proc/{w.pid}/task").iterdir()):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), where)
                os.sched_setscheduler(int(thread.name), *how)

    spin = f"while ((SECONDS < {DEADLINE_SECONDS})); do :; done"
    command = ["chrt", "-o", "0", "taskset", "-c", str(max(cores)), "bash", "-c", spin]
    with ExitStack() as stack:
        for _ in range(rivals):
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        schedule({max(cores)}, ordinary)
        yield
    schedule(cores, policy)


@contextmanager
def cabled(switch: str, rate: int, topology: str, slots: int | None = None) -> Iterator[Stage]:
    options = FabricOptions(
        topology=topology, fabric="mininet", switch=switch, rate=rate, slots=slots
    )
    with start_fabric(options) as fabric, Client(fabric.controller) as client:
        record = json.loads((fabric.directory / "fabric.json").read_text())
        switches = list(enter_namespace(record["switch_namespace"]))
        numbers = {each.name: n for n, each in enumerate(fabric.topology.switches, 1)}
        interfaces = {}
        for host in fabric.topology.hosts:
            own = list(enter_namespace(fabric.host_namespaces[host.name]))
            interfaces[host.name, host.switch] = Interface(own, HOST_INTERFACE)
        for end in cable_ends(fabric.topology):
            port = interface_name(numbers[end.switch], end.port)
            interfaces[end.switch, end.neighbour] = Interface(switches, port)
        yield Stage(
            rate,
            lambda job, seconds: asdict(client.explain(job, seconds=seconds)),
            lambda host: fabric.popen(host, WORKER, **PIPES),
            interfaces,
            # The embedded switch sends past the kernel's queues.
            ("from",) if switch == "embedded" else Stage.throttles,
        )


@contextmanager
def routed(rate: int) -> Iterator[Stage]:
    """Its server has no slots, so the workers sum among themselves."""
    machines = [Machine(name, rate) for name in (*HOSTS, "server")]
    with (
        routed_network(machines) as network,
        serving(network, ["server"], "--slots", "0") as servers,
    ):

        def ask(job: str, seconds: float) -> dict[str, Any]:
            command = ["wiresum", "explain", job, "--duration", seconds, "--json"]
            done = network.run("server", command, {"WIRESUM_CONTROLLER": servers.operator})
            assert not done.returncode, done.stderr
            return dict(json.loads(done.stdout))

        def inside(node: str) -> list[str]:
            return ["nsenter", "--net", "--target", str(network.pid(node))]

        interfaces = {}
        for number, host in enumerate(HOSTS, 1):
            interfaces[host, "the network"] = Interface(inside(host), HOST_INTERFACE)
            interfaces["the network", host] = Interface(inside("router0"), f"to{number}-0")
        env = {"WIRESUM_CONTROLLER": servers.controller}
        yield Stage(rate, ask, lambda host: network.start(host, WORKER, env, **PIPES), interfaces)


def _tell(worker: subprocess.Popen[bytes], line: str) -> None:
    assert worker.stdin
    worker.stdin.write(f"{line}\n".encode())


def _await(workers: Sequence[subprocess.Popen[bytes]], line: bytes) -> None:
    for worker in workers:
        assert worker.stdout
        has_spoken = select.select([worker.stdout], [], [], DEADLINE_SECONDS)[0]
        if not has_spoken or worker.stdout.readline() != line:
            sys.exit("a worker failed, or got a wrong sum")
