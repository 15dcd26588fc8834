"""Finds a way for one chunk through the link time that others have left."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

from wiresum.planner.solvers.model import EPSILON, Demand, Hop, Route, Tree
from wiresum.planner.solvers.reservations import Reservations


@dataclass(slots=True, eq=False)
class _Stop:
    """A node that the chunk has reached, or could reach from `previous` by `route`."""

    node: int
    epoch: int
    hop: int = -1
    previous: "_Stop | None" = None
    route: Route | None = None
    cost: float = 0.0
    stores: bool = True
    """Whether the chunk may leave later than `epoch`."""

    def __lt__(self, other: "_Stop") -> bool:
        return False


class Router:
    """Grows a tree one target at a time: the one with the least `arrival + cost_weight * cost`.

    The cost is the link time used. With a weight near zero, a chunk takes every link that gets it
    anywhere sooner. With a large one, it crosses a slow link once and spreads from the far side.
    """

    def __init__(self, reserved: Reservations, rng: random.Random) -> None:
        self.reserved = reserved
        self.model = reserved.model
        self.work = 0
        """Routes considered so far. Limiting this, not time, gives one plan on all machines."""
        self._rng = rng

    def place(self, demand: Demand, cost_weight: float, due: int) -> list[Tree]:
        """Routes a demand and books it. Fractions look for a new path once they miss `due`."""
        if self.model.timing.divisible:
            return self._place_fractions(demand, cost_weight, due)
        tree = Tree(demand, [])
        holders = [_Stop(demand.source, demand.release)]
        for stop in self._reach(demand, cost_weight, holders):
            origin, chain = _chain(stop)
            starts = self._starts(demand, origin.epoch, chain, 1.0)
            holders += self._book(tree, origin, chain, starts)
        return [tree]

    def _place_fractions(self, demand: Demand, cost_weight: float, due: int) -> list[Tree]:
        trees, left = [], 1.0
        chain: list[tuple[_Stop, Route]] = []
        while left > EPSILON:
            starts = self._starts(demand, demand.release, chain, left)
            if not chain or starts[-1] + chain[-1][1].latency > due:
                source = _Stop(demand.source, demand.release)
                _, chain = _chain(next(self._reach(demand, cost_weight, [source])))
                starts = self._starts(demand, demand.release, chain, left)
            rooms = (
                self.reserved.room(link, start + offset)
                for (_, route), start in zip(chain, starts, strict=True)
                for link, offset in route.steps
            )
            trees.append(Tree(demand, [], min(left, *rooms)))
            self._book(trees[-1], source, chain, starts)
            left -= trees[-1].amount
        return trees

    def _reach(self, demand: Demand, cost_weight: float, fresh: list[_Stop]) -> Iterator[_Stop]:
        """Yields each target in turn. The caller books it, and adds new holders to `fresh`."""
        model, earliest, tie = self.model, self.reserved.earliest, self._rng.random
        waiting = set(demand.targets)
        seen = {demand.source}
        queue: list[tuple[float, float, _Stop, Route]] = []
        while waiting:
            while fresh:
                stop = fresh.pop()
                base, stores = stop.epoch + stop.cost, stop.stores
                for route in model.routes(stop.node):
                    if route.host not in seen and (stores or route.host in waiting):
                        key = base + route.latency + cost_weight * route.cost
                        heappush(queue, (key, tie(), stop, route))
                        self.work += 1
            key, _, stop, route = heappop(queue)
            if route.host in seen:
                continue
            self.work += 2
            start = earliest(route.steps, stop.epoch)
            if start > stop.epoch and not stop.stores:
                continue
            cost = stop.cost + cost_weight * route.cost
            actual = start + route.latency + cost
            if actual > key + EPSILON and queue and actual > queue[0][0]:
                heappush(queue, (actual, tie(), stop, route))
                continue
            if len(route.steps) > 2 and _repeats_a_link(stop, route):
                continue
            seen.add(route.host)
            reached = _Stop(route.host, start + route.latency, -1, stop, route, cost)
            if route.host in waiting:
                waiting.remove(route.host)
                yield reached
            else:
                fresh.append(reached)

    def _starts(
        self, demand: Demand, ready: int, chain: list[tuple[_Stop, Route]], amount: float
    ) -> list[int]:
        """When each route of the chain starts. If a buffer is short, all wait at the origin."""
        starts: list[int] = []
        epoch = ready
        for _, route in chain:
            self.work += 3
            start = self.reserved.earliest(route.steps, epoch)
            node = self.model.links[route.steps[0][0]].tail
            if (
                start > epoch
                and self.model.limits(demand, node)
                and self.reserved.buffer_room(node, epoch, start) < amount - EPSILON
            ):
                break
            starts.append(start)
            epoch = start + route.latency
        else:
            return starts
        whole = self.model.route([link for _, route in chain for link, _ in route.steps])
        first, offsets = self.reserved.earliest(whole.steps, ready), dict(whole.steps)
        return [first + offsets[route.steps[0][0]] for _, route in chain]

    def _book(
        self, tree: Tree, origin: _Stop, chain: list[tuple[_Stop, Route]], starts: list[int]
    ) -> list[_Stop]:
        """Adds a chain to the tree. Returns the places from which the chunk can now be copied."""
        model, hops, holders = self.model, tree.hops, []
        parent, node, arrived = origin.hop, origin.node, origin.epoch
        for (stop, route), start in zip(chain, starts, strict=True):
            if model.limits(tree.demand, node):
                self.reserved.store(node, arrived, start, tree.amount)
            for link, offset in route.steps:
                self.reserved.take(link, start + offset, tree.amount)
                hops.append(Hop(link, start + offset, parent))
                parent = len(hops) - 1
                _, node, latency, _, _ = model.links[link]
                arrived = start + offset + latency
                if model.copies[node]:
                    holders.append(_Stop(node, arrived, parent, stores=False))
            if not model.limits(tree.demand, node):
                stop.epoch, stop.hop, stop.previous, stop.cost = arrived, parent, None, 0.0
                holders.append(stop)
        return holders


def _chain(stop: _Stop) -> tuple[_Stop, list[tuple[_Stop, Route]]]:
    """The holder that a stop is reached from, and the routes from there, not yet booked."""
    chain = []
    while stop.previous is not None:
        assert stop.route is not None
        chain.append((stop, stop.route))
        stop = stop.previous
    return stop, chain[::-1]


def _repeats_a_link(stop: _Stop, route: Route) -> bool:
    used = {link for _, earlier in _chain(stop)[1] for link, _ in earlier.steps}
    return any(link in used for link, _ in route.steps)
