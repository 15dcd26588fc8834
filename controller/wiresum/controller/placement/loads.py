"""What jobs put on links and switches, were each to run as fast as its hosts' links allow.

A link's load is that traffic over its rate, so a load above 1 holds some job back.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wiresum.controller.placement.trees import MAX_STRIPES, Forest, Tree
from wiresum.controller.topology import Host
from wiresum.controller.topology.network import End, Network


@dataclass(frozen=True)
class TrafficDemand:
    """A job, as far as placement cares."""

    hosts: Sequence[Host]  # by domain
    window: int
    merges: Callable[[str], bool]  # whether a switch has room to sum this job

    @property
    def stripes(self) -> int:
        return min(MAX_STRIPES, self.window)


@dataclass(frozen=True)
class Footprint:
    """What one job adds to the fabric, in whole numbers, so that removing it leaves no rounding."""

    traffic: Counter[End]  # bits per second out of each port
    sums: Counter[str]  # the stripes that need slots on each switch
    trunks: frozenset[End]  # the ports of `traffic` that lead to other switches


def streams(network: Network, tree: Tree, merges: Callable[[str], bool]) -> dict[End, int]:
    """How many copies of the tensor leave each port between switches."""
    counts: dict[End, int] = {}
    arriving = {switch: len(node.ranks) for switch, node in tree.items()}
    for switch, node in reversed(tree.items()):
        if node.parent is not None and node.up_port is not None:
            counts[switch, node.up_port] = upward = 1 if merges(switch) else arriving[switch]
            counts[network.far_end[switch, node.up_port]] = 1
            arriving[node.parent] += upward
    return counts


def trunk_tensors(
    network: Network, forest: Forest, merges: Callable[[str], bool]
) -> dict[tuple[str, str], float]:
    """How many tensors all the trees send from one switch to another."""
    sent: defaultdict[tuple[str, str], float] = defaultdict(float)
    for number, tree in enumerate(forest.trees):
        for end, count in streams(network, tree, merges).items():
            sent[end[0], network.far_end[end][0]] += count * forest.share(number)
    return dict(sent)


def junctions(tree: Tree, merges: Callable[[str], bool]) -> list[str]:
    """The switches where streams meet and are summed."""
    return [switch for switch, node in tree.items() if node.is_junction and merges(switch)]


class FabricLoad:
    """The sum of all jobs' footprints."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.traffic: Counter[End] = Counter()
        self.sums: Counter[str] = Counter()

    def add(self, footprint: Footprint) -> None:
        self.traffic.update(footprint.traffic)
        self.sums.update(footprint.sums)

    def remove(self, footprint: Footprint) -> None:
        self.traffic.subtract(footprint.traffic)
        self.sums.subtract(footprint.sums)

    def load(self, end: End, extra: float = 0) -> float:
        return (self.traffic.get(end, 0) + extra) / self.network.rates[end]

    def stream_rate(self, hosts: Sequence[Host]) -> int:
        """The bits per second of one stream: ranks wait for the slowest, and share their host."""
        rates = self.network.rates
        return max(1, min(rates[end] // ranks for end, ranks in _host_ports(hosts).items()))

    def host_load(self, hosts: Sequence[Host], *, joining: bool) -> float:
        """The worst load of a job's host links, with the job added if it is `joining`.

        The job gains nothing from links between switches that are lighter than this.
        """
        stream_rate = self.stream_rate(hosts) if joining else 0
        return max(self.load(end, stream_rate * ranks) for end, ranks in _host_ports(hosts).items())

    def footprint(self, demand: TrafficDemand, forest: Forest) -> Footprint:
        stream_rate = self.stream_rate(demand.hosts) if len(demand.hosts) > 1 else 0
        traffic = Counter(
            {end: stream_rate * ranks for end, ranks in _host_ports(demand.hosts).items()}
        )
        sums: Counter[str] = Counter()
        trunks = set()
        for number, tree in enumerate(forest.trees):
            share = forest.share(number)
            for end, count in streams(self.network, tree, demand.merges).items():
                traffic[end] += round(stream_rate * share * count)
                trunks.add(end)
            sums.update(dict.fromkeys(junctions(tree, demand.merges), int(share * MAX_STRIPES)))
        return Footprint(traffic, sums, frozenset(trunks))


def _host_ports(hosts: Sequence[Host]) -> Counter[End]:
    return Counter((host.switch, host.port) for host in hosts)
