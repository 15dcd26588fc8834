"""A whole benchmark: the fabric, the workers and the sweep."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from wiresum import Error, InputError
from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.hosts import Hosts
from wiresum.bench.measure import measure
from wiresum.bench.results import Row, summarise
from wiresum.bench.settings import OURS, Settings
from wiresum.bench.worker_group import WorkerGroup
from wiresum.controller.topology import Host, Link, Topology
from wiresum.testbed import FabricOptions, doctor, start_fabric
from wiresum.testbed.jobs.job import require_hosts
from wiresum.testbed.network.mininet import MininetNetwork
from wiresum.testbed.processes.children import Children

# Above this the embedded switch may run short of processor time on a small machine.
_SURELY_CARRIED_RATE = 200 * 10**6


@dataclass(frozen=True, kw_only=True)
class Report:
    switch: str
    fabric: str
    topology: str
    mtu: int
    rate: int | None
    """Of the slowest shaped host link."""
    collective: str
    datatype: str
    op: str
    workers: int
    hosts: list[str]
    """Each rank's host."""
    bridged: bool
    """Whether the peers had kernel bridges in place of the switches."""
    rows: list[Row]

    def require_right(self) -> None:
        for row in self.rows:
            for library, result in row.results.items():
                if result.samples.wrong:
                    raise Error(f"{library} gave wrong results at {row.size} bytes")
            if not row.results[OURS].samples.ranks_agree:
                raise Error(f"the ranks got different bits at {row.size} bytes")


def run_benchmark(
    options: FabricOptions, settings: Settings, announce: Callable[[str], None] = lambda step: None
) -> Report:
    with start_workers(options, settings, announce) as run:
        return run(settings)


@contextmanager
def start_workers(
    options: FabricOptions, settings: Settings, announce: Callable[[str], None] = lambda step: None
) -> Iterator[Callable[[Settings], Report]]:
    """Gives a function that runs benchmarks, which may use any of the peers in `settings`."""
    topology = options.resolve()
    members = _place(settings, topology)
    _check_fits(options, settings, len(members))
    bridged = _wants_bridges(options, settings, topology)
    if bridged and options.loss:
        doctor.require([doctor.nftables_check()])
    groups: dict[str, WorkerGroup] = {}

    def run(chosen: Settings) -> Report:
        racing = [groups[library] for library in (OURS, *chosen.against)]
        for group in racing:
            group.ask("configure", chosen)
        collective = COLLECTIVES[chosen.collective]
        rows = []
        for count in dict.fromkeys(collective.fitting(n, len(members)) for n in chosen.counts()):
            samples = measure(racing, chosen, count, announce)
            rows.append(summarise(samples, chosen, members, topology.mtu, count))
        return Report(
            switch=options.switch,
            fabric=options.fabric,
            topology="custom" if isinstance(options.topology, Topology) else str(options.topology),
            mtu=topology.mtu,
            rate=min((host.rate for host in members if host.rate), default=None),
            collective=chosen.collective,
            datatype=chosen.datatype,
            op=chosen.op if collective.reduces else "none",
            workers=len(members),
            hosts=[host.name for host in members],
            bridged=bridged,
            rows=rows,
        )

    with ExitStack() as stack:
        announce("Starting the fabric")
        fabric = stack.enter_context(start_fabric(options))
        children = stack.enter_context(Children())
        hosts = peer_hosts = Hosts(members, fabric.host_namespaces, children)
        if bridged:
            bridges = stack.enter_context(closing(MininetNetwork(topology, children)))
            bridges.bridge(options.loss)
            peer_hosts = replace(hosts, namespaces=bridges.host_namespaces)
        announce("Starting the workers")
        for library in (OURS, *settings.against):
            where = hosts if library == OURS else peer_hosts
            group = WorkerGroup(library, where, fabric.directory, fabric.controller)
            groups[library] = stack.enter_context(closing(group))
        for group in groups.values():
            group.join(settings)
        yield run
        for group in groups.values():
            group.ask("close")


def _place(settings: Settings, topology: Topology) -> Sequence[Host]:
    """Each rank's host."""
    if settings.hosts is not None:
        require_hosts(topology, settings.hosts)
        if len(settings.hosts) < 2:
            raise InputError("a benchmark needs two or more workers: give --hosts a name for each")
        return [topology.host_by_name[name] for name in settings.hosts]
    ranks = settings.workers or len(topology.hosts)
    if not 2 <= ranks <= len(topology.hosts):
        raise InputError(
            "a benchmark needs two or more workers and a host for each, "
            f"not {ranks} on {len(topology.hosts)}: repeat names in --hosts to share hosts"
        )
    return topology.hosts[:ranks]


def _check_fits(options: FabricOptions, settings: Settings, ranks: int) -> None:
    if settings.against and options.fabric != "mininet":
        raise InputError("--against needs --fabric mininet: on `local`, TCP bypasses the links")
    needed = settings.counts()[-1] * settings.item_bytes * ranks * (1 + len(settings.against))
    needed *= 1 if COLLECTIVES[settings.collective].in_place else 2
    require_memory(needed)


def require_memory(needed: int) -> None:
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise InputError(f"the tensors need {needed:,} bytes, more memory than this machine has")


def _wants_bridges(options: FabricOptions, settings: Settings, topology: Topology) -> bool:
    if not settings.against or settings.bridge is False:
        return False
    cables: list[Host | Link] = [*topology.hosts, *topology.links]
    if options.duplicate or options.reorder or any(cable.delay for cable in cables):
        if settings.bridge:
            raise InputError("--bridge cannot delay, duplicate or reorder packets")
        return False
    fast = any(not host.rate or host.rate > _SURELY_CARRIED_RATE for host in topology.hosts)
    return settings.bridge or fast or options.switch == "bmv2"
