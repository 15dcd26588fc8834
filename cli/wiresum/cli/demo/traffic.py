"""The bytes on each link that a job used, beside what a parameter server on a host would need."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from wiresum.controller import reports


@dataclass(frozen=True)
class LinkTraffic:
    a: str
    b: str
    measured_bytes_from_a: int
    measured_bytes_from_b: int
    computed_server_bytes_each_way: int


def compare_links(
    tree: reports.Tree, loads: Iterable[reports.LinkLoad], server: str, tensor_bytes: int
) -> list[LinkTraffic]:
    """Each rank sends `tensor_bytes` to the host `server` and gets as many back.

    The server is given its best case: it shares a worker's host, and needs no headers or repair.
    """
    hosts = [(rank.host, node.switch) for node in tree.nodes for rank in node.ranks if rank.host]
    parents = dict(hosts) | {node.switch: node.parent for node in tree.nodes if node.parent}

    def uplinks(name: str) -> set[tuple[str, str]]:
        """The links from `name` to the root."""
        return {(name, parents[name])} | uplinks(parents[name]) if name in parents else set()

    flows = Counter(link for host, _ in hosts for link in uplinks(host) ^ uplinks(server))
    sent = {(load.source, load.target): load.bytes for load in loads}
    # Traffic between ranks is routed, and so may leave the tree.
    links = {frozenset(ends): ends for ends in parents.items()}
    for ends, count in sent.items():
        if count:
            links.setdefault(frozenset(ends), ends)
    return [
        LinkTraffic(a, b, sent[a, b], sent[b, a], flows[a, b] * tensor_bytes)
        for a, b in links.values()
    ]
