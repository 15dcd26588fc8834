"""Maps a job's logical parameter-server tree onto the switches."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field

from wiresum.controller.network import FAULT_HOPS, Network
from wiresum.controller.topology import Host, Link


@dataclass
class Node:
    """One switch of a job's tree."""

    switch: str
    parent: str | None = None
    up_port: int | None = None
    children: dict[str, int] = field(default_factory=dict)  # with the port that leads to each
    ranks: list[int] = field(default_factory=list)  # those whose host is on this switch
    below: set[int] = field(default_factory=set)  # all whose contributions pass here


Tree = dict[str, Node]
"""The nodes by switch: the root first, and parents before their children."""


class Placer:
    """Places trees, and remembers the load that they put on switches and links."""

    def __init__(self, network: Network, merging: Set[str]) -> None:
        self._network = network
        self._merging = merging
        self._load: Counter[str | tuple[str, int]] = Counter()

    def place(self, hosts: Sequence[Host]) -> Tree:
        """The tree for a job whose rank r runs on `hosts[r]`."""
        racks = list(dict.fromkeys(host.switch for host in hosts))
        root = self._root(racks)
        nodes = {root: Node(root)}
        for rack in racks:
            self._graft(nodes, rack, root)
        for rank, host in enumerate(hosts):
            nodes[host.switch].ranks.append(rank)
            switch: str | None = host.switch
            while switch is not None:
                nodes[switch].below.add(rank)
                switch = nodes[switch].parent
        depth = self._network.distances(root)
        tree = {switch: nodes[switch] for switch in sorted(nodes, key=depth.__getitem__)}
        self.hold(tree)
        return tree

    def hold(self, tree: Tree) -> None:
        self._load.update(self._resources(tree))

    def release(self, tree: Tree) -> None:
        self._load.subtract(self._resources(tree))

    def faults_in(self, tree: Tree) -> list[Link]:
        faulty = self._network.faulty_ends
        ends = ((node.switch, node.up_port) for node in tree.values() if node.up_port is not None)
        return [faulty[end] for end in ends if end in faulty]

    def fits(self, tree: Tree, hosts: Sequence[Host]) -> bool:
        """Whether a tree from an earlier controller matches the present cabling."""
        network = self._network
        attached = {rank: node.switch for node in tree.values() for rank in node.ranks}
        return attached == {rank: host.switch for rank, host in enumerate(hosts)} and all(
            (port, child) in network.cables.get(node.switch, ())
            and child in tree
            and network.far_port[node.switch, port] == tree[child].up_port
            for node in tree.values()
            for child, port in node.children.items()
        )

    def _root(self, racks: list[str]) -> str:
        """The most central switch that can merge; among equals a spine, and the least loaded."""
        distances = [self._network.distances(rack) for rack in racks]

        def cost(switch: str) -> tuple[int, ...]:
            hops = [distance[switch] for distance in distances]
            return (
                sum(hops) // FAULT_HOPS,
                switch not in self._merging,
                max(hops),
                bool(self._network.hosts_on[switch]),
                sum(hops),
                self._load[switch],
                self._neighbours_load(switch, racks[0]),
            )

        return min(self._network.topology.switch_by_name, key=cost)

    def _neighbours_load(self, switch: str, rack: str) -> int:
        """Tells apart idle cores of a fat tree, some of which share their way down to `rack`."""
        steps = self._network.steps_toward(switch, rack)
        return min((self._load[neighbour] for _, neighbour in steps), default=0)

    def _graft(self, nodes: dict[str, Node], rack: str, root: str) -> None:
        """Joins `rack` to the tree by a shortest path to the root that meets the tree early."""
        node = nodes.setdefault(rack, Node(rack))
        while node.switch != root and node.parent is None:
            *_, port, parent = min(
                (neighbour not in nodes, self._load[node.switch, port], port, neighbour)
                for port, neighbour in self._network.steps_toward(node.switch, root)
            )
            node.parent, node.up_port = parent, port
            above = nodes.setdefault(parent, Node(parent))
            above.children[node.switch] = self._network.far_port[node.switch, port]
            node = above

    @staticmethod
    def _resources(tree: Tree) -> Iterator[str | tuple[str, int]]:
        for node in tree.values():
            yield node.switch
            if node.up_port is not None:
                yield node.switch, node.up_port
