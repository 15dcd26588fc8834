"""The bytes on each link that a job used, beside what a parameter server on a host would need."""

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
    tree: reports.Tree, loads: Iterable[reports.LinkLoad], tensor_bytes: int
) -> list[LinkTraffic]:
    """Each rank sends `tensor_bytes` to the server and gets as many back, with no headers."""
    served = {(link.a, link.b): round(link.server_tensors * tensor_bytes) for link in tree.links}
    sent = reports.bytes_between(loads)
    # Traffic between ranks is routed, and so may leave the tree.
    links = {frozenset(ends): ends for ends in served}
    for ends, count in sent.items():
        if count:
            links.setdefault(frozenset(ends), ends)
    return [
        LinkTraffic(a, b, sent[a, b], sent[b, a], served.get((a, b), 0)) for a, b in links.values()
    ]
