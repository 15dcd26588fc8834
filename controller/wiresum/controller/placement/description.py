"""Reports a job's trees, and their traffic beside that of a parameter server on a host."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set

from wiresum.controller import reports
from wiresum.controller.placement.loads import trunk_tensors
from wiresum.controller.placement.trees import Forest
from wiresum.controller.topology.network import Network

_Pair = tuple[str, str]


def describe(
    network: Network,
    job: str,
    forest: Forest,
    domains: Sequence[Sequence[int]],
    ranks: Sequence[reports.RankStatus],
    quota: Callable[[str], int],
) -> reports.Tree:
    """`domains` has the ranks of each. `quota` gives the job's most slots on a switch."""
    nodes = tuple(
        reports.TreeNode(
            switch=switch,
            kind=network.topology.switch_by_name[switch].kind,
            parent=node.parent,
            children=tuple(node.children),
            ranks=tuple(ranks[r] for r in sorted(r for d in node.ranks for r in domains[d])),
            quota=quota(switch),
            tree=number,
        )
        for number, tree in enumerate(forest.trees)
        for switch, node in tree.items()
    )
    hosts = [host for first, *_ in domains if (host := ranks[first].host)]
    sent = _through_trees(network, forest, hosts, lambda switch: quota(switch) > 0)
    served = _through_server(network, hosts, sent.keys())
    in_switches = all(map(quota, forest.roots))
    pairs: dict[frozenset[str], _Pair] = {}
    for pair in (*sent, *served):
        pairs.setdefault(frozenset(pair), pair)
    links = tuple(
        reports.TreeLink(
            a,
            b,
            tensors_from_a=sent.get((a, b), 0.0) if in_switches else None,
            tensors_from_b=sent.get((b, a), 0.0) if in_switches else None,
            server_tensors=served.get((a, b), 0.0) + served.get((b, a), 0.0),
        )
        for a, b in pairs.values()
    )
    shares = tuple(map(forest.share, range(len(forest.trees))))
    return reports.Tree(job, forest.roots[0], nodes, shares, hosts[0], links)


def _through_trees(
    network: Network, forest: Forest, hosts: Sequence[str], merges: Callable[[str], bool]
) -> dict[_Pair, float]:
    sent: dict[_Pair, float] = {}
    for host, domains in Counter(hosts).items():
        rack = network.topology.host_by_name[host].switch
        sent[host, rack] = sent[rack, host] = float(domains)
    return sent | trunk_tensors(network, forest, merges)


def _through_server(network: Network, hosts: Sequence[str], ours: Set[_Pair]) -> dict[_Pair, float]:
    """The tensors on their way to a server beside rank 0. As many come back.

    The server has its best case: shortest paths, evenly used. Where the job's own links are among
    them it takes those, so that the two can be compared link by link.
    """
    racks = {host: network.topology.host_by_name[host].switch for host in hosts}
    server, goal = hosts[0], racks[hosts[0]]
    sent: defaultdict[_Pair, float] = defaultdict(float)
    waiting: defaultdict[str, float] = defaultdict(float)
    for host in hosts:
        if host != server:
            sent[host, racks[host]] += 1
            sent[goal, server] += 1
            waiting[racks[host]] += 1
    while waiting and (switch := max(waiting, key=network.distances(goal).__getitem__)) != goal:
        steps = [neighbour for _, neighbour in network.steps_toward(switch, goal)]
        steps = [step for step in steps if (switch, step) in ours] or steps
        part = waiting.pop(switch) / len(steps)
        for neighbour in steps:
            sent[switch, neighbour] += part
            waiting[neighbour] += part
    return dict(sent)
