"""Turns trees that spread a chunk on the backward model into trees that sum it."""

from collections import defaultdict
from collections.abc import Sequence

from wiresum.planner.solvers.model import Model, Tree
from wiresum.planner.solvers.reservations import Reservations


def reverse(model: Model, spreading: Sequence[Tree], booked: Sequence[Tree]) -> list[Tree]:
    """Mirrors the trees in time, then delays whatever collides with `booked`."""
    horizon = model.finish(spreading)
    trees = [
        Tree(
            tree.demand,
            [hop._replace(epoch=horizon - model.arrival(hop)) for hop in tree.hops],
            summing=True,
        )
        for tree in spreading
    ]
    if not booked:
        return trees
    reserved = Reservations(model, booked)
    groups = [(tree, group) for tree in trees for group in _rigid_groups(model, tree)]
    groups.sort(key=lambda pair: model.arrival(pair[0].hops[pair[1][0]]))
    for tree, group in groups:
        hops, members = tree.hops, set(group)
        feeders = (h for n, h in enumerate(hops) if h.parent in members and n not in members)
        least = max([0, *(model.arrival(hop) - hops[hop.parent].epoch for hop in feeders)])
        delay = reserved.earliest([hops[number][:2] for number in group], least)
        for number in group:
            hops[number] = hops[number]._replace(epoch=hops[number].epoch + delay)
            reserved.take(hops[number].link, hops[number].epoch, 1.0)
    return trees


def _rigid_groups(model: Model, tree: Tree) -> list[list[int]]:
    """Hops joined at nodes where nothing may wait. Each group starts with the hop that ends it."""
    leaders: list[int] = []
    groups = defaultdict(list)
    for number, hop in enumerate(tree.hops):
        node = model.links[hop.link].head
        waits = hop.parent < 0 or (model.is_host[node] and not model.limits(tree.demand, node))
        leaders.append(number if waits else leaders[hop.parent])
        groups[leaders[-1]].append(number)
    return list(groups.values())
