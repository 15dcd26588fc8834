"""The variables and rules that the MILP and each round of the rolling horizon share.

A whole variable says that a chunk enters a link in an epoch. A host sends only what it holds and
gets no chunk twice; a switch passes on only what arrives in that very epoch.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wiresum.planner.budget import Budget
from wiresum.planner.solvers.highs.program import Program
from wiresum.planner.solvers.model import Hop, Model, Tree
from wiresum.planner.solvers.reservations import Reservations

_Place = tuple[int, int]
"""A node and an epoch."""


@dataclass
class Sends:
    """One chunk: its tree so far, and how that may grow."""

    model: Model
    tree: Tree
    storing_nodes: Collection[int]
    """The nodes where it may wait."""
    holders: dict[int, tuple[int, int]] = field(init=False)
    """Those of them that have it: since when, and by which hop."""
    windows: dict[int, range] = field(default_factory=dict)
    """The epochs in which it may enter each link."""
    variables: dict[tuple[int, int], int] = field(default_factory=dict)
    """By link and epoch."""
    arriving: dict[int, dict[int, list[int]]] = field(init=False)
    """By node and epoch."""
    held: dict[_Place, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.arriving = defaultdict(lambda: defaultdict(list))
        self.holders = {self.tree.demand.source: (self.tree.demand.release, -1)}
        for number, hop in enumerate(self.tree.hops):
            head = self.model.links[hop.link].head
            if head in self.storing_nodes:
                self.holders[head] = self.model.arrival(hop), number

    @property
    def waiting(self) -> list[int]:
        return sorted(self.tree.demand.targets - self.holders.keys())

    def useful_links(self, start: int) -> Iterator[tuple[int, int, int]]:
        """Each link, the first epoch it could be entered, and the least time from there on."""
        distance = self.model.distance
        since = np.array([max(start, epoch) for epoch, _ in self.holders.values()])
        earliest = (since[:, None] + distance[list(self.holders)]).min(axis=0)
        earliest[list(self.holders)] = since
        onward = distance[:, self.waiting].min(axis=1)
        for number, link in enumerate(self.model.links):
            if link.head not in self.holders and np.isfinite(
                earliest[link.tail] + onward[link.head]
            ):
                yield number, int(earliest[link.tail]), link.latency + int(onward[link.head])

    def extend(self, values: NDArray[np.float64]) -> Tree:
        """The tree with the sends that a solution chose."""
        model, hops, holders = self.model, list(self.tree.hops), dict(self.holders)
        chosen = [
            key for key, column in self.variables.items() for _ in range(round(values[column]))
        ]
        # A free exit from a switch arrives in the epoch in which it leaves, so it comes first.
        chosen.sort(key=lambda send: (send[1], model.links[send[0]].latency))
        passing: dict[_Place, list[int]] = defaultdict(list)
        for number, epoch in chosen:
            tail, head, latency, _, _ = model.links[number]
            if tail in self.storing_nodes:
                parent = holders[tail][1]
            else:
                parent = (
                    passing[tail, epoch][0] if self.copies(tail) else passing[tail, epoch].pop()
                )
            if head in self.storing_nodes:
                holders[head] = epoch + latency, len(hops)
            else:
                passing[head, epoch + latency].append(len(hops))
            hops.append(Hop(number, epoch, parent))
        return Tree(self.tree.demand, hops)

    def held_by(self, node: int, epoch: int) -> list[int]:
        """The variable that says whether the node has the chunk by then, if it can."""
        earlier = [k for k in self.arriving[node] if k <= epoch]
        return [self.held[node, max(earlier)]] if earlier else []

    def copies(self, node: int) -> bool:
        return self.model.is_host[node] or self.model.copies[node]


def build(name: str, chunks: list[Sends], reserved: Reservations, budget: Budget) -> Program:
    model = reserved.model
    count = sum(len(window) for chunk in chunks for window in chunk.windows.values())
    program = Program(name, model, count, budget)
    on_link: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    stored: dict[_Place, list[int]] = defaultdict(list)
    for chunk in chunks:
        leaving: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, window in chunk.windows.items():
            tail, head, latency, _, capacity = model.links[number]
            most = 1 if chunk.copies(head) else min(capacity, len(chunk.waiting))
            for epoch in window:
                if reserved.room(number, epoch):
                    column = chunk.variables[number, epoch] = program.variable(most, whole=True)
                    on_link[number][epoch].append(column)
                    leaving[tail][epoch].append(column)
                    chunk.arriving[head][epoch + latency].append(column)
        for node in range(model.size):
            if node not in chunk.storing_nodes:
                _pass_on(program, chunk, node, leaving[node])
            elif node not in chunk.holders:
                _keep(program, chunk, node, leaving[node])
                if model.limits(chunk.tree.demand, node):
                    _count_waits(program, chunk, node, leaving[node], stored)
    for number, sends in on_link.items():
        length = model.links[number].window
        for epoch in list(sends):
            overlapping = (c for k in range(epoch, epoch + length) for c in sends.get(k, ()))
            program.row(overlapping, most=reserved.room(number, epoch))
    for (node, epoch), columns in stored.items():
        program.row(columns, most=reserved.buffer_room(node, epoch, epoch + 1))
    return program


def _pass_on(program: Program, chunk: Sends, node: int, leaving: dict[int, list[int]]) -> None:
    for epoch, columns in leaving.items():
        arriving = chunk.arriving[node].get(epoch, ())
        if chunk.copies(node):
            for column in columns:
                program.row([column], arriving, scale=program.most[column])
        else:
            program.row(columns, arriving)


def _keep(program: Program, chunk: Sends, node: int, leaving: dict[int, list[int]]) -> None:
    arriving = chunk.arriving[node]
    before: list[int] = []
    for epoch in sorted(arriving.keys() | leaving.keys()):
        held = chunk.held[node, epoch] = program.variable(1)
        program.row([held], before + arriving.get(epoch, []), equal=True)
        for column in leaving.get(epoch, ()):
            program.row([column], [held], scale=program.most[column])
        before = [held]


def _count_waits(
    program: Program,
    chunk: Sends,
    node: int,
    leaving: dict[int, list[int]],
    stored: dict[_Place, list[int]],
) -> None:
    """A chunk takes room in each epoch in which it is held and has yet to be sent."""
    later: list[int] = []
    for epoch in range(max(leaving, default=0) - 1, min(chunk.arriving[node], default=0) - 1, -1):
        needed, waits = program.variable(1), program.variable(1)
        for column in later + leaving.get(epoch + 1, []):
            program.row([column], [needed], scale=program.most[column])
        program.row([needed, *chunk.held_by(node, epoch)], [waits], 1)
        stored[node, epoch].append(waits)
        later = [needed]
