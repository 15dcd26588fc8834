"""What the P4 program's tables must hold. The P4 source explains each table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import IPv4Address

from wiresum import p4
from wiresum.controller.core.entries import GATE_TABLE, Entry, MulticastGroup, TableEntry
from wiresum.controller.core.jobs import Layout, ManagedJob
from wiresum.controller.placement.trees import Node
from wiresum.controller.topology import Host
from wiresum.controller.topology.network import Network

STALE_AFTER_MICROSECONDS = 100_000
_NEVER_STALE = (1 << 48) - 1
_NO_QUOTA = (1 << 32) - 1
# One acknowledgement releases eight segments, and such bursts must not count as a queue.
_MOST_PACKETS, _LEAST_PACKETS = 64, 16
# Workers also slow down when the delay grows by twice this, and on a slow trunk marks should come
# first. A host's port keeps the longest queue, since it must absorb the bursts of other hosts.
_TRUNK_SECONDS = 0.004
_LONGEST_NANOSECONDS = (1 << 32) - 1


def settings(service_ip: IPv4Address, slots: int, *, evicts: bool) -> TableEntry:
    return TableEntry.of(
        "settings",
        {},
        "configure",
        service_ip=int(service_ip),
        slots=slots,
        stale_after=STALE_AFTER_MICROSECONDS if evicts else _NEVER_STALE,
    )


def fabric_entries(network: Network, switch: str) -> Iterator[Entry]:
    """The entries that no job changes: trunks, queues, routes and ARP."""
    topology = network.topology
    for port, _ in network.cables[switch]:
        yield TableEntry.of("trunks", {"port": port}, "trust")
        packets = round(network.rates[switch, port] * _TRUNK_SECONDS / (8 * topology.mtu))
        yield _queue_entry(network, switch, port, min(max(packets, _LEAST_PACKETS), _MOST_PACKETS))
    for host in topology.hosts:
        if host.switch == switch:
            yield route_to(host)
            yield _queue_entry(network, switch, host.port, _MOST_PACKETS)
        else:
            match = {"destination": (int(host.ip), 32)}
            yield TableEntry.of(
                "routes", match, "to_switch", port=network.next_hop(switch, host)[0]
            )
    if network.hosts_on[switch]:
        service = (topology.service_ip, topology.service_mac)
        for ip, mac in (service, *((host.ip, host.mac) for host in topology.hosts)):
            yield TableEntry.of("neighbours", {"ip": int(ip)}, "answer", mac=_mac(mac))


def route_to(host: Host) -> TableEntry:
    """On the host's own switch."""
    match = {"destination": (int(host.ip), 32)}
    return TableEntry.of("routes", match, "to_host", port=host.port, mac=_mac(host.mac))


def _queue_entry(network: Network, switch: str, port: int, packets: int) -> TableEntry:
    """How long a port's queue may grow before the switch marks packets with ECN.

    BMv2 cannot see the shaper's queue, so it works that out from the link's rate.
    """
    topology = network.topology
    if topology.switch_by_name[switch].kind != "bmv2":
        return TableEntry.of("queues", {"port": port}, "mark_above", packets=packets)
    byte_time = min(8 * 10**9 // network.rates[switch, port], _LONGEST_NANOSECONDS)
    return TableEntry.of(
        "queues",
        {"port": port},
        "mark_by_rate",
        packets=_MOST_PACKETS,
        nanoseconds_per_byte=byte_time,
        nanoseconds=min(packets * topology.mtu * byte_time, _LONGEST_NANOSECONDS),
    )


def job_entries(job: ManagedJob, layout: Layout, switch: str) -> Iterator[Entry]:
    """A job's entries on one switch of its trees."""
    trees = layout.forest.trees
    nodes = {number: tree[switch] for number, tree in enumerate(trees) if switch in tree}
    yield from _aggregation(job, layout, switch)
    yield from _members(job, layout, nodes)
    for number, node in nodes.items():
        yield from _tree(job, layout, number, node)
    if any(node.ranks or node.parent is None for node in nodes.values()):
        for domain, host in enumerate(layout.domain_hosts):
            ip = int(host.ip)
            for local, udp_port in _udp_ports(job, domain):
                match = {"job": job.job_id, "domain": domain, "local": local}
                yield TableEntry.of("directory", match, "address", ip=ip, udp_port=udp_port)


def link_entries(job: ManagedJob, switch: str, *, evicts: bool) -> Iterator[Entry]:
    """A job's priority for the links out of one switch. Unless a policy evicts, all are equal."""
    share = job.shares[switch]
    priority = share.priority * evicts if share.link_priority is None else share.link_priority
    if priority:
        yield TableEntry.of("link_priorities", {"job": job.job_id}, "precede", priority=priority)


def _udp_ports(job: ManagedJob, domain: int) -> Iterator[tuple[int, int]]:
    """Each local rank that a packet may name, and its port. A smaller domain's ranks take turns."""
    ranks = job.domain_ranks[domain]
    for local in range(max(map(len, job.domain_ranks))):
        rank = ranks[local % len(ranks)]
        # A server's gateway knows each rank's real address, and needs only its number.
        yield local, rank + 1 if job.members[rank].peer else job.members[rank].udp_port


def _aggregation(job: ManagedJob, layout: Layout, switch: str) -> Iterator[Entry]:
    identity = {"job": job.job_id, "epoch": job.epoch}
    stripe_mask = len(layout.forest.stripes) - 1
    if switch not in layout.first_tickets:
        yield TableEntry.of(GATE_TABLE, identity, "forward_only", stripe_mask=stripe_mask)
        return
    share = job.shares[switch]
    standing = {"priority": share.priority, "guarantee": share.guarantee}
    yield TableEntry.of(
        GATE_TABLE,
        identity,
        "aggregate",
        stripe_mask=stripe_mask,
        first_ticket=layout.first_tickets[switch],
        lane_mask=layout.window - 1,
        quota=_NO_QUOTA if share.quota is None else share.quota,
        **standing,
    )
    yield TableEntry.of("holders", identity, "defend", **standing)


def _members(job: ManagedJob, layout: Layout, nodes: Mapping[int, Node]) -> Iterator[Entry]:
    """A port admits the domains that lie behind it in any of the trees."""
    behind: defaultdict[int, set[int]] = defaultdict(set)
    for number, node in nodes.items():
        for domain in node.ranks:
            behind[layout.domain_hosts[domain].port].add(domain)
        for child, port in node.children.items():
            behind[port] |= layout.forest.trees[number][child].below
        if node.up_port is not None:
            behind.setdefault(node.up_port, set())
    for port, domains in behind.items():
        yield TableEntry.of(
            "members", {"job": job.job_id, "port": port}, "admit", ranks=_bitmap(domains)
        )


def _tree(job: ManagedJob, layout: Layout, number: int, node: Node) -> Iterator[Entry]:
    group, below = job.job_id + number * p4.JOBS, _bitmap(node.below)
    for stripe in (s for s, tree in enumerate(layout.forest.stripes) if tree == number):
        match = {"job": job.job_id, "stripe": stripe}
        if node.switch in layout.first_tickets:
            yield TableEntry.of("subtrees", match, "await_ranks", ranks=below)
        match["epoch"] = job.epoch
        if node.up_port is None:
            everyone = (1 << len(job.domain_ranks)) - 1
            yield TableEntry.of("trees", match, "root", ranks=everyone, group=group)
        else:
            yield TableEntry.of("trees", match, "branch", parent=node.up_port, group=group)
    replicas = {(port, 0) for port in (*node.children.values(), node.up_port) if port is not None}
    for domain in node.ranks:
        host = layout.domain_hosts[domain]
        replicas.add((host.port, domain + 1))
        address = {"mac": _mac(host.mac), "ip": int(host.ip)}
        for local, udp_port in _udp_ports(job, domain):
            match = {"job": job.job_id, "instance": domain + 1, "local": local}
            yield TableEntry.of("replicas", match, "deliver", udp_port=udp_port, **address)
    yield MulticastGroup(group, frozenset(replicas))


def _bitmap(domains: Iterable[int]) -> int:
    return sum(1 << domain for domain in domains)


def _mac(text: str) -> int:
    return int(text.replace(":", ""), 16)
