"""A graph in epochs and chunks, as the solvers see it. Nodes and links are numbers here."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wiresum import InputError
from wiresum.common.schedule import TimeModel
from wiresum.planner.budget import Budget
from wiresum.planner.graph import Edge, Graph

EPSILON = 1e-9
MAX_LINK_EPOCHS = 1_000_000
_ROUTES_PER_PAIR = 4


class TimedLink(NamedTuple):
    tail: int
    head: int
    latency: int
    """Epochs from the start of a send until the head can use it."""
    window: int
    capacity: float
    """Chunks that may start in any `window` consecutive epochs. It is 1 if the window is longer."""


class Route(NamedTuple):
    """A way to a host that crosses only switches."""

    host: int
    latency: int
    cost: float
    """The link time that one chunk takes up, in epochs."""
    steps: tuple[tuple[int, int], ...]
    """Each link, and how many epochs after the start it is entered."""


class Demand(NamedTuple):
    """One chunk that must spread from `source`, which has it from epoch `release`."""

    chunk: int
    source: int
    targets: frozenset[int]
    release: int = 0
    job: int = 0
    weight: float = 1.0


class Hop(NamedTuple):
    link: int
    epoch: int
    parent: int
    """The earlier hop of the tree that brought the data, or -1 at the source."""


@dataclass(slots=True)
class Tree:
    """How `amount` of a demand's chunk reaches all of its targets."""

    demand: Demand
    hops: list[Hop]
    amount: float = 1.0
    summing: bool = False
    """If set, data flows the other way: each hop feeds its parent, and the source gets the sum."""


class Model:
    """With `backward`, links point the other way and only switches that sum can copy.

    Spreading a chunk there is summing it here, with time reversed.
    """

    def __init__(
        self, graph: Graph, timing: TimeModel, budget: Budget, *, backward: bool = False
    ) -> None:
        self.budget = budget
        self.graph = graph
        self.timing = timing
        self.backward = backward
        self.size = len(graph.nodes)
        self.is_host = [node.mode is None for node in graph.nodes]
        copying = ("sum",) if backward else ("copy", "sum")
        self.copies = [node.mode in copying and not timing.divisible for node in graph.nodes]
        # Reversing time moves every wait, so partial sums never wait where room is limited.
        self.buffers = {
            number: 0.0 if backward else node.buffer / timing.chunk_bytes
            for number, node in enumerate(graph.nodes)
            if node.buffer is not None
        }
        self.links = [self._link(edge) for edge in graph.edges]
        self.leaving: list[list[int]] = [[] for _ in graph.nodes]
        for number, link in enumerate(self.links):
            self.leaving[link.tail].append(number)
        self._numbers = {(link.tail, link.head): n for n, link in enumerate(self.links)}
        self._routes: dict[int, list[Route]] = {}

    def _link(self, edge: Edge) -> TimedLink:
        timing = self.timing
        tail, head = self.graph.index[edge.source], self.graph.index[edge.target]
        per_epoch = edge.rate / 8 * timing.epoch / timing.chunk_bytes
        delay = edge.delay / timing.epoch
        if per_epoch * MAX_LINK_EPOCHS < 1 or delay > MAX_LINK_EPOCHS:
            raise InputError(
                f"an epoch of {timing.epoch:g} s is too short: a chunk would take more than "
                f"{MAX_LINK_EPOCHS:,} of them from {edge.source} to {edge.target}"
            )
        window = 1 if timing.divisible else max(1, math.ceil(1 / per_epoch - EPSILON))
        capacity = per_epoch if timing.divisible else max(1, int(window * per_epoch + EPSILON))
        if timing.alpha_threshold is None:
            sending = 1 if timing.divisible else max(1.0, 1 / per_epoch)
            latency = math.ceil(sending + delay - EPSILON)
        else:
            latency = math.ceil(delay) if delay > timing.alpha_threshold else 0
            if not (timing.free_switch_exit and self.is_host[head] and not self.is_host[tail]):
                latency += window
        if self.backward:
            tail, head = head, tail
        return TimedLink(tail, head, latency, window, capacity)

    @cached_property
    def distance(self) -> NDArray[np.float64]:
        """Epochs from each node to each other on idle links; infinite where no path leads."""
        table = np.full((self.size, self.size), np.inf)
        for link in self.links:
            table[link.tail, link.head] = link.latency
        np.fill_diagonal(table, 0)
        for middle in range(self.size):
            self.budget.check_deadline()
            np.minimum(table, table[:, middle, None] + table[middle], out=table)
        return table

    def arrival(self, hop: Hop) -> int:
        return hop.epoch + self.links[hop.link].latency

    def finish(self, trees: Sequence[Tree]) -> int:
        return max((self.arrival(hop) for tree in trees for hop in tree.hops), default=0)

    def limits(self, demand: Demand, node: int) -> bool:
        """Whether the chunk counts against a buffer while it waits at `node`."""
        return node in self.buffers and node != demand.source and node not in demand.targets

    def routes(self, start: int) -> list[Route]:
        if start not in self._routes:
            paths = self._free_paths(start) if self.graph.next_hop is None else self._fixed(start)
            self._routes[start] = [self.route(path) for path in paths]
        return self._routes[start]

    def route(self, path: Sequence[int]) -> Route:
        steps, latency, cost = [], 0, 0.0
        for number in path:
            link = self.links[number]
            steps.append((number, latency))
            latency += link.latency
            cost += link.window / link.capacity
        return Route(link.head, latency, cost, tuple(steps))

    def _fixed(self, start: int) -> Iterator[list[int]]:
        graph = self.graph
        assert graph.next_hop is not None
        for host in range(self.size):
            if host == start or not self.is_host[host]:
                continue
            node, goal = (host, start) if self.backward else (start, host)
            path = []
            while node != goal:
                if self.is_host[node]:
                    step = self.links[self.leaving[node][0]].head
                else:
                    step = graph.index[
                        graph.next_hop(graph.nodes[node].name, graph.nodes[goal].name)
                    ]
                path.append(self._numbers[(step, node) if self.backward else (node, step)])
                node = step
            yield path[::-1] if self.backward else path

    def _free_paths(self, start: int) -> Iterator[tuple[int, ...]]:
        """The few quickest paths to each host. Ties rotate, so that hosts use different ones."""
        visits = [0] * self.size
        queue: list[tuple[int, int, int, tuple[int, ...]]] = [(0, 0, start, ())]
        while queue:
            latency, _, node, path = heapq.heappop(queue)
            visits[node] += 1
            if visits[node] > _ROUTES_PER_PAIR:
                continue
            if path and self.is_host[node]:
                yield path
                continue
            seen = {start, *(self.links[number].head for number in path)}
            for number in self.leaving[node]:
                link = self.links[number]
                if link.head not in seen:
                    longer = (*path, number)
                    heapq.heappush(queue, (latency + link.latency, hash(longer), link.head, longer))


@dataclass(frozen=True)
class Problem:
    """What a solver is given: demands to fit around `booked`, in no fewer epochs than `bound`."""

    model: Model
    demands: list[Demand]
    booked: list[Tree]
    bound: int
    budget: Budget
    horizon: int | None = None
    warm: list[Tree] = field(default_factory=list)
    """The search's plan, or nothing."""


def prune(model: Model, tree: Tree, keep: frozenset[int]) -> Tree:
    """Drops every hop that does not lead to a first arrival at one of the nodes to `keep`."""
    first: dict[int, int] = {}
    for number in sorted(range(len(tree.hops)), key=lambda n: -model.arrival(tree.hops[n])):
        first[model.links[tree.hops[number].link].head] = number
    needed = {-1}
    for node, number in first.items():
        while node in keep and number not in needed:
            needed.add(number)
            number = tree.hops[number].parent
    places = {old: new for new, old in enumerate(sorted(needed), start=-1)}
    hops = [tree.hops[old] for old in places if old >= 0]
    return Tree(tree.demand, [hop._replace(parent=places[hop.parent]) for hop in hops], tree.amount)


def weighted_finish(model: Model, trees: Sequence[Tree]) -> float:
    """What the solvers minimise: the sum over jobs of weight times finishing epoch."""
    jobs: dict[int, float] = {}
    for tree in trees:
        job = tree.demand.job
        jobs[job] = max(jobs.get(job, 0.0), tree.demand.weight * model.finish([tree]))
    return sum(jobs.values())
