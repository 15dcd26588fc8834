"""TE-CCL's rolling horizon ("A*"): a small MILP for each round of epochs, one after another.

A round need not finish. It is rewarded for deliveries, for making them early, and for leaving
each chunk nearer to the hosts that still wait for it.
"""

import math

from wiresum.planner.solvers.highs.program import OutOfTimeError, Program
from wiresum.planner.solvers.highs.sends import Sends, build
from wiresum.planner.solvers.model import Model, Problem, Tree, prune
from wiresum.planner.solvers.reservations import Reservations

_ROUND_EPOCHS = 15
_EARLY_REWARD = 0.5
_SEND_COST = 1e-3
_ROUND_GAP = 0.02


def solve_rolling(problem: Problem) -> tuple[list[Tree], int]:
    model = problem.model
    length = max(_ROUND_EPOCHS, *(link.window for link in model.links))
    trees = [Tree(demand, []) for demand in problem.demands]
    start = 0
    while True:
        chunks = [Sends(model, tree, _storing_nodes(model, tree)) for tree in trees]
        if not any(chunk.waiting for chunk in chunks):
            return [prune(model, tree, tree.demand.targets) for tree in trees], problem.bound
        if problem.horizon is not None and start > problem.horizon:
            return [], problem.bound
        try:
            trees = _round(problem, chunks, range(start, start + length))
        except OutOfTimeError:
            return [], problem.bound
        start += length


def _storing_nodes(model: Model, tree: Tree) -> frozenset[int]:
    """A round cannot know how long a chunk will wait, so none waits where room is limited."""
    hosts = (node for node in range(model.size) if model.is_host[node])
    roomy = (node for node in hosts if not model.limits(tree.demand, node))
    return frozenset([tree.demand.source, *roomy])


def _round(problem: Problem, chunks: list[Sends], epochs: range) -> list[Tree]:
    model = problem.model
    active = [chunk for chunk in chunks if chunk.waiting]
    for chunk in active:
        for link, first, _ in chunk.useful_links(epochs.start):
            tail = model.links[link].tail
            # What a host has sent is followed through the switches, even beyond the round.
            stop = epochs.stop if tail in chunk.storing_nodes else first + len(epochs)
            chunk.windows[link] = range(first, stop)
    reserved = Reservations(model, [*problem.booked, *(chunk.tree for chunk in chunks)])
    program = build("rolling horizon", active, reserved, problem.budget)
    for chunk in active:
        _reward(program, chunk, epochs)
    rounds_left = 1 + max(1, math.ceil((problem.bound - epochs.start) / len(epochs)))
    idle = {column: 0.0 for chunk in active for column in chunk.variables.values()}
    values = program.solve(
        problem.budget.share(1 / rounds_left), idle, mip_rel_gap=_ROUND_GAP
    ).values
    if values is None or not problem.budget.left:
        raise OutOfTimeError
    return [prune(model, chunk.extend(values), frozenset(chunk.storing_nodes)) for chunk in chunks]


def _reward(program: Program, chunk: Sends, epochs: range) -> None:
    model, weight, waiting = chunk.model, chunk.tree.demand.weight, chunk.waiting
    nearest = model.distance[list(chunk.holders)].min(axis=0)
    for (link, epoch), column in chunk.variables.items():
        head, window = model.links[link].head, chunk.windows[link]
        late = (epoch - window.start + 1) / len(epochs)
        program.costs[column] = weight * _SEND_COST * late
        if head in waiting:
            arrival = epoch + model.links[link].latency - epochs.start
            # Arriving long after the quickest way would is worse than waiting for the next round.
            detour = max(0.0, arrival - nearest[head]) / len(epochs)
            program.costs[column] = weight * _EARLY_REWARD * (detour - 1)
    for target in waiting:
        credits = []
        for node in chunk.storing_nodes:
            progress = 1 - model.distance[node, target] / nearest[target]
            if progress > 0 and (held := chunk.held_by(node, 2**62)):
                credits.append(program.variable(1, -weight * (1 + progress) / 2))
                program.row(credits[-1:], held)
        program.row(credits, most=1)
