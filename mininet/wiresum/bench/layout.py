"""Which ranks share a host, and so what a pattern of messages puts on the hosts' links."""

from collections import Counter
from collections.abc import Iterable, Sequence

Flow = tuple[int, int, float]
"""A sender's rank, a receiver's rank, and how many tensors go from one to the other."""


class Layout:
    def __init__(self, hosts: Sequence[str]) -> None:
        """`hosts` names each rank's host."""
        self._hosts = hosts
        self.ranks = len(hosts)
        self.ranks_by_host = list(Counter(hosts).values())  # Rank 0's host is the first.
        self.hosts = len(self.ranks_by_host)

    def busiest_link(self, flows: Iterable[Flow]) -> float:
        """The most that the flows put on any host's link in one direction."""
        sent, received = self._loads(flows)
        return max(*sent.values(), *received.values())

    def received(self, flows: Iterable[Flow]) -> float:
        """What reaches all the hosts together."""
        return sum(self._loads(flows)[1].values())

    def _loads(self, flows: Iterable[Flow]) -> tuple[dict[str, float], dict[str, float]]:
        sent, received = dict.fromkeys(self._hosts, 0.0), dict.fromkeys(self._hosts, 0.0)
        for sender, receiver, tensors in flows:
            if self._hosts[sender] != self._hosts[receiver]:
                sent[self._hosts[sender]] += tensors
                received[self._hosts[receiver]] += tensors
        return sent, received
