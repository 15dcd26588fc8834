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
    for tree, group in _in_order(model, trees):
        _place(reserved, tree, group, 0)
    return trees


def hasten(model: Model, sums: Sequence[Tree], booked: Sequence[Tree]) -> None:
    """Moves each send as early as it can go, and none later.

    Mirrored, the fast links work last, so that every sum ends late and none can spread meanwhile.
    """
    reserved = Reservations(model, [*booked, *sums])
    for tree, group in _in_order(model, sums):
        hops = [tree.hops[number] for number in group]
        for hop in hops:
            reserved.give_back(hop.link, hop.epoch, 1.0)
        _place(reserved, tree, group, -min(hop.epoch for hop in hops))


def _in_order(model: Model, trees: Sequence[Tree]) -> list[tuple[Tree, list[int]]]:
    groups = [(tree, group) for tree in trees for group in _rigid_groups(model, tree)]
    return sorted(groups, key=lambda pair: model.arrival(pair[0].hops[pair[1][0]]))


def _place(reserved: Reservations, tree: Tree, group: list[int], least: int) -> None:
    """Delays a group by `least` epochs or more, until it has its terms and its links."""
    model, hops, members = reserved.model, tree.hops, set(group)
    feeders = (h for n, h in enumerate(hops) if h.parent in members and n not in members)
    least = max([least, *(model.arrival(hop) - hops[hop.parent].epoch for hop in feeders)])
    delay = reserved.earliest([hops[number][:2] for number in group], least)
    for number in group:
        hops[number] = hops[number]._replace(epoch=hops[number].epoch + delay)
        reserved.take(hops[number].link, hops[number].epoch, 1.0)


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
