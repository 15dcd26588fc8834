"""The default solver: routes the chunks one by one, then rips up and reroutes a few at a time.

No order of chunks or cost weight suits every network, so it builds several plans and improves the
best.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wiresum.planner.solvers.model import Demand, Model, Problem, Tree
from wiresum.planner.solvers.reservations import Reservations
from wiresum.planner.solvers.router import Router

_COST_WEIGHTS = (4.0, 0.01, 1e6, 64.0, 0.5)
_WORK = 1_000_000
_WORK_PER_DELIVERY = 2_000
_MOST_REROUTED = 6


@dataclass
class _Draft:
    router: Router
    cost_weight: float
    trees: list[list[Tree]]
    """For each demand."""
    arrivals: list[list[int]]

    @property
    def finish(self) -> int:
        return max(map(max, self.arrivals))

    def rank(self) -> tuple[int, int]:
        finish = self.finish
        return finish, sum(arrivals.count(finish) for arrivals in self.arrivals)


def search(problem: Problem) -> list[Tree]:
    """Stops early if the demands finish by the problem's bound."""
    model, demands, bound = problem.model, problem.demands, problem.bound
    if not demands:
        return []
    rng = random.Random(0)
    work = min(_WORK, _WORK_PER_DELIVERY * sum(len(demand.targets) for demand in demands))
    best: _Draft | None = None
    spent = built = 0
    for cost_weight in _COST_WEIGHTS:
        for order in _orders(model, demands):
            if best and (best.finish <= bound or (spent > work and built >= len(_COST_WEIGHTS))):
                break
            draft = _Draft(Router(Reservations(model, problem.booked), rng), cost_weight, [], [])
            if not _build(problem, draft, order, needed=best is None):
                break
            spent, built = spent + draft.router.work, built + 1
            if best is None or draft.rank() < best.rank():
                best = draft
    assert best is not None
    return _repair(problem, best, work, rng)


def _orders(model: Model, demands: Sequence[Demand]) -> Iterator[list[int]]:
    """Chunks with far to go first, those with little first, and those for remote hosts first."""
    hosts = sorted({demand.source for demand in demands})
    reachable = np.where(np.isfinite(model.distance), model.distance, 0)
    remoteness = reachable[hosts].mean(axis=0)
    turns: dict[tuple[int, frozenset[int]], int] = {}
    keys = []
    for demand in demands:
        targets = list(demand.targets)
        turn = turns[demand.source, demand.targets] = (
            turns.get((demand.source, demand.targets), 0) + 1
        )
        far = round(reachable[demand.source, targets].mean(), 6)
        remote = round(remoteness[targets].max(), 6)
        # Shifts pair each source with a different target, as the rounds of an all-to-all do.
        shift = (min(targets) - demand.source) % model.size if len(targets) == 1 else 0
        keys.append((demand.release, turn, far, remote, shift))
    seen = []
    for by_turn, by_far, by_remote in ((1, -1, 0), (1, 1, 0), (0, -1, -4), (1, 0, 0)):
        ranks = [
            (release, by_turn * turn, by_far * far + by_remote * remote, turn, shift)
            for release, turn, far, remote, shift in keys
        ]
        order = sorted(range(len(demands)), key=ranks.__getitem__)
        if order not in seen:
            seen.append(order)
            yield order


def _build(problem: Problem, draft: _Draft, order: list[int], *, needed: bool) -> bool:
    demands, bound, budget = problem.demands, problem.bound, problem.budget
    draft.trees = [[] for _ in demands]
    for number in order:
        if needed:
            budget.check_deadline()
        elif not budget.left:
            return False
        draft.trees[number] = draft.router.place(demands[number], draft.cost_weight, bound)
    draft.arrivals = [_arrivals(draft.router.model, trees) for trees in draft.trees]
    return True


def _arrivals(model: Model, trees: list[Tree]) -> list[int]:
    links = model.links
    return [
        epoch + links[link].latency
        for tree in trees
        for link, epoch, _ in tree.hops
        if links[link].head in tree.demand.targets
    ]


def _repair(problem: Problem, draft: _Draft, work: int, rng: random.Random) -> list[Tree]:
    """Aims at one epoch less than the best plan, and keeps each change that adds no lateness."""
    router, reserved = draft.router, draft.router.reserved
    best, due = list(draft.trees), draft.finish - 1
    late = {n for n, arrivals in enumerate(draft.arrivals) if max(arrivals) > due}
    work += router.work
    while due >= problem.bound and router.work < work and problem.budget.left:
        overdue = rng.choice(sorted(late))
        ripped = _in_the_way(draft, overdue, rng)
        ripped.insert(0 if rng.random() < 0.7 else rng.randint(0, len(ripped)), overdue)
        for number in ripped:
            for tree in draft.trees[number]:
                reserved.remove(tree)
        allowed = sum(_lateness(draft.arrivals[number], due) for number in ripped)
        cost_weight = draft.cost_weight if rng.random() < 0.5 else rng.choice(_COST_WEIGHTS)
        placed = {}
        for number in ripped:
            trees = router.place(problem.demands[number], cost_weight, due)
            arrivals = _arrivals(router.model, trees)
            placed[number] = trees, arrivals
            allowed -= _lateness(arrivals, due)
            if allowed < 0:
                break
        if allowed < 0:
            for trees, _ in placed.values():
                for tree in trees:
                    reserved.remove(tree)
            for number in ripped:
                for tree in draft.trees[number]:
                    reserved.add(tree)
            continue
        for number, (trees, arrivals) in placed.items():
            draft.trees[number], draft.arrivals[number] = trees, arrivals
            (late.add if max(arrivals) > due else late.discard)(number)
        if not late:
            best, due = list(draft.trees), draft.finish - 1
            late = {n for n, arrivals in enumerate(draft.arrivals) if max(arrivals) > due}
    return [tree for trees in best for tree in trees]


def _lateness(arrivals: list[int], due: int) -> int:
    return sum((epoch - due) ** 2 for epoch in arrivals if epoch > due)


def _in_the_way(draft: _Draft, overdue: int, rng: random.Random) -> list[int]:
    """A few other demands, in random order, that use a link of the overdue one's."""
    links = {hop.link for tree in draft.trees[overdue] for hop in tree.hops}
    wanted = rng.randint(1, _MOST_REROUTED)
    count = len(draft.trees)
    found = []
    for number in rng.sample(range(count), min(count, 8 * wanted)):
        draft.router.work += 2
        if number != overdue and any(hop.link in links for hop in draft.trees[number][-1].hops):
            found.append(number)
            if len(found) == wanted:
                break
    return found
