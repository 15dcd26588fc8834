"""Turns the solvers' trees into a schedule's transfers."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from wiresum.common.schedule import Transfer
from wiresum.planner.solvers.model import Model, Tree


def list_transfers(model: Model, trees: Sequence[Tree]) -> tuple[Transfer, ...]:
    names = [node.name for node in model.graph.nodes]
    rows: list[tuple[int, tuple[str, ...], int, list[int], bool, tuple[float, float]]] = []
    sums: dict[int, list[int]] = defaultdict(list)
    sent: dict[int, float] = defaultdict(float)
    for tree in sorted(trees, key=lambda tree: not tree.summing):
        chunk, span = tree.demand.chunk, (0.0, 1.0)
        if model.timing.divisible:
            stop = sent[chunk] + tree.amount
            span, sent[chunk] = (sent[chunk], 1.0 if stop > 1 - 1e-10 else stop), stop
        legs, first = _legs(model, tree), len(rows)
        feeders: dict[int, list[int]] = defaultdict(list, {-1: sums[chunk]})
        for number, (hops, parent) in enumerate(legs, start=first):
            if tree.summing:
                hops.reverse()
                feeders[first + parent if parent >= 0 else -1].append(number)
                after = feeders[number]
            else:
                after = [first + parent] if parent >= 0 else sums[chunk]
            links = [model.links[tree.hops[hop].link] for hop in hops]
            path = (names[links[0].tail], *(names[link.head] for link in links))
            rows.append((chunk, path, tree.hops[hops[0]].epoch, after, tree.summing, span))
    order = sorted(range(len(rows)), key=lambda number: rows[number][2])
    places = {old: new for new, old in enumerate(order)}
    return tuple(
        Transfer(chunk, path, epoch, tuple(sorted(places[old] for old in after)), add, span)
        for chunk, path, epoch, after, add, span in map(rows.__getitem__, order)
    )


def _legs(model: Model, tree: Tree) -> list[tuple[list[int], int]]:
    """Runs of hops through switches that only forward them, each with the leg that it hangs on."""
    children = Counter(hop.parent for hop in tree.hops)
    legs: list[tuple[list[int], int]] = []
    leg_of = {-1: -1}
    for number, hop in enumerate(tree.hops):
        link = model.links[hop.link]
        joint = link.head if tree.summing else link.tail
        if model.is_host[joint] or hop.parent < 0 or children[hop.parent] > 1:
            leg_of[number] = len(legs)
            legs.append(([number], leg_of[hop.parent]))
        else:
            leg_of[number] = leg_of[hop.parent]
            legs[leg_of[number]][0].append(number)
    return legs
