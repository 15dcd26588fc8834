"""TE-CCL's MILP over whole chunks, here minimising each job's finishing epoch by its weight."""

from collections import Counter
from contextlib import suppress

from wiresum.planner.solvers.highs.program import OutOfTimeError
from wiresum.planner.solvers.highs.sends import Sends, build
from wiresum.planner.solvers.model import Problem, Tree, prune
from wiresum.planner.solvers.reservations import Reservations


def solve_milp(problem: Problem) -> tuple[list[Tree], int]:
    """Without a plan to start from, it lengthens the horizon until one fits."""
    model, least, slack = problem.model, problem.bound, 0
    trees: list[Tree] = []
    with suppress(OutOfTimeError):
        while not trees and (problem.horizon is None or least <= problem.horizon):
            horizon = model.finish(problem.warm) or least + slack
            trees, proven = _solve(problem, min(horizon, problem.horizon or horizon), least)
            if proven:
                least = model.finish(trees) or min(horizon, problem.horizon or horizon) + 1
            if problem.warm or not proven:
                break
            slack = 2 * slack + 1
    # A relay that is short of room might gain from getting a chunk twice, which the MILP forbids.
    return trees, problem.bound if model.buffers else least


def _solve(problem: Problem, horizon: int, least: int) -> tuple[list[Tree], bool]:
    model = problem.model
    hosts = {node for node in range(model.size) if model.is_host[node]}
    chunks = [Sends(model, Tree(demand, []), hosts | {demand.source}) for demand in problem.demands]
    for chunk in chunks:
        for link, first, rest in chunk.useful_links(0):
            chunk.windows[link] = range(first, horizon - rest + 1)
    program = build("MILP", chunks, Reservations(model, problem.booked), problem.budget)
    weights = {demand.job: demand.weight for demand in problem.demands}
    epochs = range(least if len(weights) == 1 else 1, horizon)
    done = {
        (job, epoch): program.variable(1, -weight, whole=True)
        for job, weight in weights.items()
        for epoch in epochs
    }
    for chunk in chunks:
        for target in chunk.waiting:
            program.row(chunk.held_by(target, horizon), most=1, equal=True)
            for epoch in epochs:
                program.row([done[chunk.tree.demand.job, epoch]], chunk.held_by(target, epoch))
    start: dict[int, float] = {}
    if problem.warm:
        used = Counter((t.demand.chunk, *hop[:2]) for t in problem.warm for hop in t.hops)
        for chunk in chunks:
            number = chunk.tree.demand.chunk
            start |= {column: used[number, *send] for send, column in chunk.variables.items()}
        for job in weights:
            finish = model.finish([tree for tree in problem.warm if tree.demand.job == job])
            start |= {done[job, epoch]: epoch >= finish for epoch in epochs}
    outcome = program.solve(problem.budget, start, mip_rel_gap=0.0)
    if outcome.values is None:
        return [], outcome.proven
    trees = [chunk.extend(outcome.values) for chunk in chunks]
    return [prune(model, tree, tree.demand.targets) for tree in trees], outcome.proven
