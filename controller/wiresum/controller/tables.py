"""What the P4 program's tables must hold. The P4 source explains each table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from wiresum.controller.entries import GATE_TABLE, Entry, Group, Row
from wiresum.controller.jobs import Job, Layout
from wiresum.controller.network import Network
from wiresum.controller.placement import Node
from wiresum.controller.topology import Topology

MARK_ABOVE_PACKETS = 64
STALE_AFTER_MICROSECONDS = 100_000
_NO_QUOTA = (1 << 32) - 1


def settings(topology: Topology, slots: int) -> Row:
    return Row.of(
        "settings",
        {},
        "configure",
        service_ip=int(topology.service_ip),
        slots=slots,
        stale_after=STALE_AFTER_MICROSECONDS,
    )


def fabric_entries(network: Network, switch: str) -> Iterator[Entry]:
    """The entries that no job changes: trunks, queues, routes and ARP."""
    topology = network.topology
    trunks = [port for port, _ in network.cables[switch]]
    for port in trunks:
        yield Row.of("trunks", {"port": port}, "trust")
    for port in (*trunks, *(host.port for host in network.hosts_on[switch])):
        yield Row.of("queues", {"port": port}, "mark_above", packets=MARK_ABOVE_PACKETS)
    for host in topology.hosts:
        match = {"destination": (int(host.ip), 32)}
        if host.switch == switch:
            yield Row.of("routes", match, "to_host", port=host.port, mac=_mac(host.mac))
        else:
            yield Row.of("routes", match, "to_switch", port=network.next_hop(switch, host)[0])
    if network.hosts_on[switch]:
        service = (topology.service_ip, topology.service_mac)
        for ip, mac in (service, *((host.ip, host.mac) for host in topology.hosts)):
            yield Row.of("neighbours", {"ip": int(ip)}, "answer", mac=_mac(mac))


def job_entries(job: Job, layout: Layout, switch: str) -> Iterator[Entry]:
    """A job's entries on one switch of its tree."""
    node = layout.tree[switch]
    yield from _aggregation(job, layout, node)
    yield from _members(job, layout, node)
    yield from _tree(job, layout, node)
    if node.ranks or node.parent is None:
        for rank, host in enumerate(layout.hosts):
            match = {"job": job.job_id, "rank": rank}
            udp_port = job.members[rank].udp_port
            yield Row.of("directory", match, "address", ip=int(host.ip), udp_port=udp_port)


def _aggregation(job: Job, layout: Layout, node: Node) -> Iterator[Entry]:
    identity = {"job": job.job_id, "epoch": job.epoch}
    if node.switch not in layout.first_tickets:
        yield Row.of(GATE_TABLE, identity, "forward_only", stripe_mask=0)
        return
    standing = {"priority": job.terms.priority, "guarantee": 0}
    yield Row.of(
        GATE_TABLE,
        identity,
        "aggregate",
        stripe_mask=0,
        first_ticket=layout.first_tickets[node.switch],
        lane_mask=layout.window - 1,
        quota=_NO_QUOTA if job.terms.quota is None else job.terms.quota,
        **standing,
    )
    yield Row.of("holders", identity, "defend", **standing)
    yield Row.of(
        "subtrees", {"job": job.job_id, "stripe": 0}, "await_ranks", ranks=_bitmap(node.below)
    )


def _members(job: Job, layout: Layout, node: Node) -> Iterator[Entry]:
    behind: defaultdict[int, set[int]] = defaultdict(set)
    for rank in node.ranks:
        behind[layout.hosts[rank].port].add(rank)
    for child, port in node.children.items():
        behind[port] = layout.tree[child].below
    if node.up_port is not None:
        behind[node.up_port] = set()
    for port, ranks in behind.items():
        yield Row.of("members", {"job": job.job_id, "port": port}, "admit", ranks=_bitmap(ranks))


def _tree(job: Job, layout: Layout, node: Node) -> Iterator[Entry]:
    match = {"job": job.job_id, "epoch": job.epoch, "stripe": 0}
    replicas = {(port, 0) for port in node.children.values()}
    if node.up_port is None:
        yield Row.of("trees", match, "root", ranks=_bitmap(node.below), group=job.job_id)
    else:
        yield Row.of("trees", match, "branch", parent=node.up_port, group=job.job_id)
        replicas.add((node.up_port, 0))
    for rank in node.ranks:
        host = layout.hosts[rank]
        replicas.add((host.port, rank + 1))
        yield Row.of(
            "replicas",
            {"job": job.job_id, "instance": rank + 1},
            "deliver",
            mac=_mac(host.mac),
            ip=int(host.ip),
            udp_port=job.members[rank].udp_port,
        )
    yield Group(job.job_id, frozenset(replicas))


def _bitmap(ranks: Iterable[int]) -> int:
    return sum(1 << rank for rank in ranks)


def _mac(text: str) -> int:
    return int(text.replace(":", ""), 16)
