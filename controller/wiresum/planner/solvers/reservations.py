"""Which epochs of each link, and how much of each buffer, a plan has taken."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from wiresum.planner.solvers.model import EPSILON, Model, Tree


class Reservations:
    """The link time and buffer space that trees have taken, by epoch."""

    def __init__(self, model: Model, trees: Iterable[Tree] = ()) -> None:
        self.model = model
        self.blocked = [0] * len(model.links)
        """For each link, a bit for each epoch in which no send can start."""
        self.load: list[dict[int, float]] = [{} for _ in model.links]
        self.stored: dict[int, defaultdict[int, float]] = {
            node: defaultdict(float) for node in model.buffers
        }
        self._starts = [0] * len(model.links)
        for tree in trees:
            self.add(tree)

    def earliest(self, steps: Iterable[tuple[int, int]], epoch: int) -> int:
        """The first start from `epoch` on at which each link is free at its offset."""
        blocked = 0
        for link, offset in steps:
            blocked |= self.blocked[link] >> (epoch + offset)
        return epoch + (blocked ^ (blocked + 1)).bit_length() - 1

    def room(self, link: int, epoch: int) -> float:
        if self.blocked[link] >> epoch & 1:
            return 0.0
        return self.model.links[link].capacity - self.load[link].get(epoch, 0.0)

    def buffer_room(self, node: int, start: int, stop: int) -> float:
        stored = self.stored[node]
        most = max((stored.get(epoch, 0.0) for epoch in range(start, stop)), default=0.0)
        return self.model.buffers[node] - most

    def take(self, link: int, epoch: int, amount: float) -> None:
        _, _, _, window, capacity = self.model.links[link]
        if window > 1:
            self._starts[link] |= 1 << epoch
            self.blocked[link] |= _around(epoch, window)
            return
        load = self.load[link]
        load[epoch] = total = load.get(epoch, 0.0) + amount
        if total >= capacity * (1 - EPSILON):
            self.blocked[link] |= 1 << epoch

    def give_back(self, link: int, epoch: int, amount: float) -> None:
        window = self.model.links[link].window
        blocked = self.blocked[link] & ~_around(epoch, window)
        if window == 1:
            self.load[link][epoch] -= amount
        else:
            self._starts[link] = starts = self._starts[link] ^ 1 << epoch
            if before := starts & ((1 << epoch) - 1):
                blocked |= _around(before.bit_length() - 1, window)
            if after := starts ^ before:
                blocked |= _around((after & -after).bit_length() - 1, window)
        self.blocked[link] = blocked

    def store(self, node: int, start: int, stop: int, amount: float) -> None:
        for epoch in range(start, stop):
            self.stored[node][epoch] += amount

    def add(self, tree: Tree) -> None:
        for link, epoch, _ in tree.hops:
            self.take(link, epoch, tree.amount)
        for wait in self._waits(tree):
            self.store(*wait, tree.amount)

    def remove(self, tree: Tree) -> None:
        for link, epoch, _ in tree.hops:
            self.give_back(link, epoch, tree.amount)
        for wait in self._waits(tree):
            self.store(*wait, -tree.amount)

    def _waits(self, tree: Tree) -> Iterator[tuple[int, int, int]]:
        if not self.stored:
            return
        last: dict[int, int] = {}
        for hop in tree.hops:
            last[hop.parent] = max(last.get(hop.parent, 0), hop.epoch)
        for parent, leaves in last.items():
            node = self.model.links[tree.hops[parent].link].head
            if parent >= 0 and self.model.limits(tree.demand, node):
                yield node, self.model.arrival(tree.hops[parent]), leaves


def _around(epoch: int, window: int) -> int:
    """The epochs in which a send would overlap one that starts in `epoch`."""
    return (1 << (epoch + window)) - (1 << max(0, epoch - window + 1))
