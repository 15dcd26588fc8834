"""The bytes on each link of a job's tree, beside what a parameter server on a host would need."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from wiresum.controller import reports


@dataclass(frozen=True)
class LinkTraffic:
    lower: str
    upper: str
    measured_bytes_up: int
    measured_bytes_down: int
    computed_server_bytes_each_way: int


def compare_links(
    tree: reports.Tree, loads: Iterable[reports.LinkLoad], server: str, tensor_bytes: int
) -> list[LinkTraffic]:
    """Each rank sends `tensor_bytes` to the host `server` and gets as many back.

    The server is given its best case: it shares a worker's host, and needs no headers or repair.
    """
    hosts = [(rank.host, node.switch) for node in tree.nodes for rank in node.ranks if rank.host]
    parents = dict(hosts) | {node.switch: node.parent for node in tree.nodes if node.parent}

    def uplinks(name: str) -> set[str]:
        """The links from `name` to the root, each by its lower end."""
        return {name} | uplinks(parents[name]) if name in parents else set()

    flows = Counter(link for host, _ in hosts for link in uplinks(host) ^ uplinks(server))
    sent = {(load.source, load.target): load.bytes for load in loads}
    return [
        LinkTraffic(
            lower, upper, sent[lower, upper], sent[upper, lower], flows[lower] * tensor_bytes
        )
        for lower, upper in parents.items()
    ]
