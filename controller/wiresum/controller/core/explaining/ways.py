"""The links that a job's packets cross, one direction at a time."""

from collections import Counter, defaultdict
from typing import NamedTuple

from wiresum.controller.core.base import Plane
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.placement.loads import streams
from wiresum.controller.topology import Host
from wiresum.controller.topology.network import End, Network

ROUTED_NETWORK = "the network"


class Way(NamedTuple):
    source: str
    target: str
    rate: int | None
    out_of: End | None = None  # The switches' ports at its ends.
    into: End | None = None
    host: str = ""  # If it is a host's link.

    @property
    def leaves_host(self) -> bool:
        return bool(self.host) and self.source == self.host


def host_ways(job: ManagedJob, host: Host) -> tuple[Way, Way]:
    """From the host, and to it."""
    name = host.name
    far, port = (ROUTED_NETWORK, None) if job.is_routed else (host.switch, (host.switch, host.port))
    return Way(name, far, host.rate, None, port, name), Way(far, name, host.rate, port, None, name)


def trunk_way(network: Network, port: End) -> Way:
    far = network.far_end[port]
    return Way(port[0], far[0], network.stated_rates[port], port, far)


def ways_of(plane: Plane, job: ManagedJob) -> dict[Way, float]:
    """With the copies of a tensor that a sum sends over each. Only messages take those with 0."""
    layout = job.placed
    if len(layout.domain_hosts) == 1:
        return {}
    copies: defaultdict[Way, float] = defaultdict(float)
    for host, domains in Counter(layout.domain_hosts).items():
        copies.update(dict.fromkeys(host_ways(job, host), domains))
    if network := plane.network:
        for switch in sorted(layout.switches):
            for port, neighbour in network.cables[switch]:
                if neighbour in layout.switches:
                    copies[trunk_way(network, (switch, port))] = 0
        for number, tree in enumerate(layout.forest.trees):
            for end, count in streams(network, tree, job.merges_on).items():
                copies[trunk_way(network, end)] += count * layout.forest.share(number)
    return dict(copies)


def hosts_beyond(plane: Plane, job: ManagedJob) -> dict[Way, frozenset[str]]:
    """For each link that carries results away from a root, the hosts that they go to."""
    hosts = job.placed.domain_hosts
    beyond = {host_ways(job, host)[1]: frozenset([host.name]) for host in hosts}
    if network := plane.network:
        for node in job.placed.forest.nodes:
            if node.up_port is not None:
                way = trunk_way(network, network.far_end[node.switch, node.up_port])
                beyond[way] = frozenset(hosts[domain].name for domain in node.below)
    return beyond
