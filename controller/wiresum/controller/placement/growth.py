"""Grows one tree, by joining rack after rack to it along the cheapest path."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import count

from wiresum.controller.placement.loads import TrafficDemand
from wiresum.controller.placement.trees import Tree, build_tree
from wiresum.controller.topology.network import End, Network

Price = Callable[[End, int], float]
"""The cost of sending so many streams out of a port."""

_Path = tuple[tuple[str, int, int], ...]  # each switch, its port upward and the streams there


class Growth:
    """Without `detours` every rack takes one of its shortest paths, which is much quicker."""

    def __init__(
        self, network: Network, demand: TrafficDemand, root: str, price: Price, *, detours: bool
    ) -> None:
        self._network = network
        self._demand = demand
        self._root = root
        self._price = price
        self._detours = detours
        self._up_ports: dict[str, int] = {}
        self._streams: dict[str, int] = {}

    def tree(self, racks: Iterable[str]) -> Tree:
        ranks = Counter(host.switch for host in self._demand.hosts)
        for rack in racks:
            path, junction, arriving = self._cheapest_path(rack, ranks[rack])
            for switch, port, streams in path:
                self._up_ports[switch], self._streams[switch] = port, streams
            for switch, _ in self._unmerged_from(junction):
                self._streams[switch] += arriving
        return build_tree(self._network, self._root, self._up_ports, self._demand.hosts)

    def _cheapest_path(self, rack: str, ranks: int) -> tuple[_Path, str, int]:
        """The cheapest path to the tree, the switch where it joins, and its streams there."""
        price, order, seen = self._price, count(1), set()
        frontier: list[tuple[float, int, str, int, _Path]] = [(0.0, 0, rack, ranks, ())]
        while True:
            cost, _, switch, streams, path = heappop(frontier)
            if switch == self._root or switch in self._up_ports:
                return path, switch, streams
            if switch in seen:
                continue
            seen.add(switch)
            if self._demand.merges(switch):
                streams = 1
            for port, neighbour in self._steps(switch):
                if neighbour in seen:
                    continue
                total = cost + price((switch, port), streams)
                total += price(self._network.far_end[switch, port], 1)
                for end in self._unmerged_from(neighbour):
                    present = self._streams[end[0]]
                    total += price(end, present + streams) - price(end, present)
                longer = (*path, (switch, port, streams))
                heappush(frontier, (total, next(order), neighbour, streams, longer))

    def _steps(self, switch: str) -> list[tuple[int, str]]:
        shortest = self._network.steps_toward(switch, self._root)
        if not self._detours:
            return shortest
        faulty = self._network.faulty_ends
        cables = self._network.cables[switch]
        return [step for step in cables if (switch, step[0]) not in faulty or step in shortest]

    def _unmerged_from(self, switch: str) -> Iterator[End]:
        """The tree's uplinks that a new stream crosses before a switch sums it."""
        while switch in self._up_ports and not self._demand.merges(switch):
            end = switch, self._up_ports[switch]
            yield end
            switch, _ = self._network.far_end[end]
