"""The jobs that `routed.py` runs on a routed network: timed calls, and steady traffic."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.hosts import Hosts
from wiresum.bench.measure import Samples, measure
from wiresum.bench.settings import OURS, Settings
from wiresum.bench.worker_group import WorkerGroup
from wiresum.testbed.routed import RoutedNetwork
from wiresum.testbed.routed.namespaces import NOBODY

FLOWS = (sys.executable, Path(__file__).resolve().with_name("flows.py"))
_START_SECONDS = 90


class Member(NamedTuple):
    """As much of a topology's host as the benchmark's workers need."""

    name: str
    ip: str
    rate: int | None


@dataclass(frozen=True)
class Machines(Hosts):
    network: RoutedNetwork
    variables: Sequence[Mapping[str, str]]
    """For each rank."""

    def start(
        self, host: Any, command: Sequence[str], env: Mapping[str, str], log: IO[bytes]
    ) -> subprocess.Popen[Any]:
        folder = Path(env["TMPDIR"])
        for path in (folder, *folder.iterdir()):
            os.chown(path, NOBODY, NOBODY)
        own = {**self.variables[int(env["RANK"])], **env}
        return self.network.start(host.name, command, own, stdout=log, stderr=log)


@dataclass(frozen=True)
class Timing:
    """Of one library's calls. Traffic is in tensors for each call, and counts whole frames."""

    samples: Samples
    start_seconds: float
    """Of `init`, or of making Gloo's group."""
    traffic: dict[str, tuple[float, float]]
    """What each machine, and the first trunk if there is one, sent and received."""
    drops: Mapping[str, int]
    stats: list[Mapping[str, int]]
    """Each rank's, including its untimed calls."""

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples.seconds)


def time_calls(
    network: RoutedNetwork,
    ranks: Sequence[str],
    library: str,
    settings: Settings,
    env: Mapping[str, str],
) -> Timing:
    """Runs a job with a rank on each of those machines, and checks every element of every call."""
    members: list[Any] = [
        Member(name, network.address(name), network.machines[name].rate) for name in ranks
    ]
    pids = {name: network.pid(name) for name in ranks}
    variables = [own | dict(env) for own in network.rank_variables(ranks)]
    hosts = Machines(members, pids, network.children, network, variables)
    folder = Path(tempfile.mkdtemp(dir=network.directory))
    folder.chmod(0o755)
    count = COLLECTIVES[settings.collective].fitting(settings.counts()[0], len(ranks))
    marks = []

    def mark(step: str) -> None:
        if "cycle 1 " in step:
            marks.append((_link_bytes(network), network.drops()))

    with closing(WorkerGroup(library, hosts, folder, env.get("WIRESUM_CONTROLLER", ""))) as group:
        start = time.monotonic()
        group.join(settings)
        start_seconds = time.monotonic() - start
        samples = measure([group], settings, count, mark)[library]
        ((before, dropped),) = marks
        moved = samples.calls * count * settings.item_bytes
        traffic = {
            name: tuple((now - before[name]) / moved) for name, now in _link_bytes(network).items()
        }
        drops, stats = network.drops() - dropped, group.ask("counters")
        group.ask("close")
    if samples.wrong or (library == OURS and not samples.ranks_agree):
        raise SystemExit(f"{library} gave wrong results")
    return Timing(samples, start_seconds, traffic, drops, stats)


def _link_bytes(network: RoutedNetwork) -> dict[str, Any]:
    counts = {name: network.link_bytes(name) for name in network.machines}
    if any(machine.site for machine in network.machines.values()):
        counts["trunk"] = network.link_bytes("router0", "trunk1")
    return {name: np.array(both) for name, both in counts.items()}


class Progress:
    """What the first of some `flows.py` programs has printed."""

    def __init__(self, log: Path, processes: Sequence[subprocess.Popen[Any]]) -> None:
        self._log = log
        self._processes = processes

    def steps(self) -> Any:
        """The times, and the bytes by each."""
        if any(process.poll() is not None for process in self._processes):
            raise SystemExit(f"a program ended: {self._log.with_suffix('.errors').read_text()}")
        lines = self._log.read_text().split("\n")[:-1]
        return np.array([line.split() for line in lines], float).reshape(-1, 2).T

    def wait_past(self, moment: float) -> None:
        """Until it has made progress after that time."""
        while not (self.steps()[0] > moment).any():
            if time.monotonic() > moment + _START_SECONDS:
                raise SystemExit(f"no progress for {_START_SECONDS} s")
            time.sleep(0.1)

    def rate(self, start: float, end: float) -> float:
        """Bits of payload a second."""
        self.wait_past(end)
        return 8 * float(np.diff(np.interp([start, end], *self.steps())).item()) / (end - start)


@contextmanager
def flowing(
    network: RoutedNetwork, programs: Sequence[tuple[str, Sequence[object], Mapping[str, str]]]
) -> Iterator[Progress]:
    """Runs `flows.py` with each machine's arguments and variables. It enters once they print."""
    log = Path(tempfile.mkdtemp(dir=network.directory), "progress")
    with log.open("w") as output, log.with_suffix(".errors").open("w") as errors:
        processes = [
            network.start(
                machine,
                [*FLOWS, *arguments],
                env,
                stdout=subprocess.DEVNULL if number else output,
                stderr=errors,
            )
            for number, (machine, arguments, env) in enumerate(programs)
        ]
    try:
        progress = Progress(log, processes)
        progress.wait_past(time.monotonic())
        yield progress
    finally:
        network.children.end(processes, grace=0)


def training(network: RoutedNetwork, ranks: Sequence[str], size: int, controller: str) -> Any:
    launches = zip(ranks, network.rank_variables(ranks), strict=True)
    named = {"WIRESUM_CONTROLLER": controller}
    return flowing(network, [(name, ["train", size], own | named) for name, own in launches])


@contextmanager
def tcp_flow(network: RoutedNetwork, source: str, target: str) -> Iterator[Progress]:
    address = network.address(target), 5001
    with flowing(network, [(target, ["receive", *address], {})]) as progress:
        sender = network.start(source, [*FLOWS, "send", *address], stderr=subprocess.DEVNULL)
        try:
            progress.wait_past(time.monotonic())
            yield progress
        finally:
            network.children.end([sender], grace=0)
