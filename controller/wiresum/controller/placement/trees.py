"""A job's trees, as plain data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import gcd
from typing import Self

from wiresum.controller.topology import Host
from wiresum.controller.topology.network import End, Network

MAX_STRIPES = 16


@dataclass
class Node:
    """One switch of a tree. The numbers in `ranks` and `below` are those of the job's domains."""

    switch: str
    parent: str | None = None
    up_port: int | None = None
    children: dict[str, int] = field(default_factory=dict)  # with the port that leads to each
    ranks: list[int] = field(default_factory=list)  # those whose host is on this switch
    below: set[int] = field(default_factory=set)  # all whose contributions pass here

    @property
    def is_junction(self) -> bool:
        """Whether several streams meet here."""
        return len(self.ranks) + len(self.children) > 1


Tree = dict[str, Node]
"""The nodes by switch: the root first, and parents before their children."""


def build_tree(
    network: Network, root: str, up_ports: Mapping[str, int], hosts: Sequence[Host]
) -> Tree:
    """`up_ports` has the port toward `root` of every other switch. `hosts` is by domain."""
    nodes = {root: Node(root)} | {
        switch: Node(switch, network.far_end[switch, port][0], port)
        for switch, port in up_ports.items()
    }
    for switch, port in up_ports.items():
        parent, down_port = network.far_end[switch, port]
        nodes[parent].children[switch] = down_port
    for rank, host in enumerate(hosts):
        nodes[host.switch].ranks.append(rank)
        above: str | None = host.switch
        while above is not None:
            nodes[above].below.add(rank)
            above = nodes[above].parent
    order = [root]
    for switch in order:
        order.extend(nodes[switch].children)
    return {switch: nodes[switch] for switch in order}


@dataclass(frozen=True)
class Forest:
    """A job's trees. Chunk c takes the tree numbered `stripes[c % len(stripes)]`."""

    trees: tuple[Tree, ...]
    stripes: tuple[int, ...] = (0,)

    def __post_init__(self) -> None:
        if not self.trees or not all(self.trees):
            raise ValueError("a job needs a tree")
        if MAX_STRIPES % max(1, len(self.stripes)) or {*self.stripes} != {*range(len(self.trees))}:
            raise ValueError("the stripes do not match the trees")

    @classmethod
    def weighted(cls, trees: Sequence[Tree], counts: Sequence[int]) -> Self:
        """Gives each tree its count of stripes, evenly spaced so that no tree gets a burst."""
        used = [tree for tree, count in zip(trees, counts, strict=True) if count]
        common = gcd(*counts)
        turns = sorted(
            ((turn + 0.5) * common / count, number)
            for number, count in enumerate(filter(None, counts))
            for turn in range(count // common)
        )
        return cls(tuple(used), tuple(number for _, number in turns))

    @property
    def roots(self) -> list[str]:
        return [next(iter(tree)) for tree in self.trees]

    @property
    def switches(self) -> list[str]:
        return list(dict.fromkeys(switch for tree in self.trees for switch in tree))

    @property
    def nodes(self) -> Iterator[Node]:
        return (node for tree in self.trees for node in tree.values())

    @cached_property
    def shared_switches(self) -> frozenset[str]:
        """Those that several domains' contributions pass in some tree."""
        return frozenset(node.switch for node in self.nodes if len(node.below) > 1)

    @property
    def uplinks(self) -> list[End]:
        ends = ((node.switch, node.up_port) for node in self.nodes if node.up_port is not None)
        return list(dict.fromkeys(ends))

    def share(self, number: int) -> float:
        """The part of the job's chunks that a tree carries."""
        return self.stripes.count(number) / len(self.stripes)

    def tree_of(self, sequence: int) -> Tree:
        return self.trees[self.stripes[sequence % len(self.stripes)]]

    def node_of(self, switch: str, sequence: int) -> Node | None:
        """The switch's place in the tree that this chunk takes through it."""
        return self.tree_of(sequence).get(switch)

    def fits(self, network: Network, hosts: Sequence[Host]) -> bool:
        """Whether trees from an earlier controller match the present cabling."""
        racks = {rank: host.switch for rank, host in enumerate(hosts)}
        return all(
            {rank: node.switch for node in tree.values() for rank in node.ranks} == racks
            and all(
                child in tree
                and network.far_end.get((node.switch, port)) == (child, tree[child].up_port)
                for node in tree.values()
                for child, port in node.children.items()
            )
            for tree in self.trees
        )


@dataclass(frozen=True)
class ServerForest(Forest):
    """A tree of one node for each server that sums a job on a routed network.

    There may be none, and there are no stripes, since the ranks choose a server for each chunk.
    """

    def __post_init__(self) -> None:
        pass

    def node_of(self, switch: str, sequence: int) -> Node | None:
        return next((tree[switch] for tree in self.trees if switch in tree), None)
