"""TE-CCL's LP for traffic that needs no copies: one commodity for each source, in fractions."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from wiresum.planner.solvers.bounds import first_horizon
from wiresum.planner.solvers.highs.program import OutOfTimeError, Program
from wiresum.planner.solvers.model import Demand, Hop, Problem, Tree

_NEGLIGIBLE = 1e-9
_Place = tuple[int, int, int]
"""A source, a node and an epoch."""


def solve_lp(problem: Problem) -> tuple[list[Tree], int]:
    """Bisects the horizon. Within it, heavy jobs' data arrives first."""
    best: list[Tree] = []
    least = problem.bound

    def fits(horizon: int) -> bool:
        nonlocal best, least
        trees = _Flows(problem, horizon).solve()
        best, least = (trees, least) if trees else (best, horizon + 1)
        return bool(trees)

    limits = [problem.model.finish(problem.warm), problem.horizon and problem.horizon + 1]
    with suppress(OutOfTimeError):
        first_horizon(fits, least, min(filter(None, limits), default=None))
    return best, least


class _Flows:
    def __init__(self, problem: Problem, horizon: int) -> None:
        self.problem = problem
        self.model = model = problem.model
        self.groups: dict[tuple[int, int, int], list[Demand]] = defaultdict(list)
        """By source, target and job."""
        targets: dict[int, list[int]] = defaultdict(list)
        for demand in problem.demands:
            self.groups[demand.source, min(demand.targets), demand.job].append(demand)
            targets[demand.source] += demand.targets
        windows = {}
        for source, ends in targets.items():
            onward = model.distance[:, ends].min(axis=1)
            for number, (tail, head, latency, _, _) in enumerate(model.links):
                first, last = model.distance[source, tail], horizon - latency - onward[head]
                if head != source and first <= last:
                    windows[source, number] = range(int(first), int(last) + 1)
        self.program = Program("LP", model, sum(map(len, windows.values())), problem.budget)
        self.incoming: dict[_Place, list[tuple[int, int | None]]] = defaultdict(list)
        """The variables that bring data to a place, each with its link, or None if it waited."""
        self.outgoing: dict[_Place, list[int]] = defaultdict(list)
        self.consumed: dict[tuple[int, int, int], dict[int, int]] = {}
        self._add_sends(windows)
        self._add_deliveries(horizon)
        self._add_stocks()
        for place in self.incoming.keys() | self.outgoing.keys():
            if place[0] != place[1]:
                arriving = (column for column, _ in self.incoming[place])
                self.program.row(self.outgoing[place], arriving, equal=True)

    def _add_sends(self, windows: dict[tuple[int, int], range]) -> None:
        on_link = defaultdict(list)
        for (source, number), window in windows.items():
            tail, head, latency, _, _ = self.model.links[number]
            for epoch in window:
                column = self.program.variable(cost=1.0)
                on_link[number, epoch].append(column)
                self.outgoing[source, tail, epoch].append(column)
                self.incoming[source, head, epoch + latency].append((column, number))
        for (number, _), columns in on_link.items():
            self.program.row(columns, most=self.model.links[number].capacity)

    def _add_deliveries(self, horizon: int) -> None:
        weights = {demand.job: demand.weight for demand in self.problem.demands}
        for group, demands in self.groups.items():
            source, target, job = group
            urgency = weights[job] / min(weights.values()) if len(weights) > 1 else 0.0
            self.consumed[group] = {}
            for epoch in range(horizon + 1):
                if (source, target, epoch) in self.incoming:
                    column = self.program.variable(cost=urgency * epoch)
                    self.consumed[group][epoch] = column
                    self.outgoing[source, target, epoch].append(column)
            self.program.row(self.consumed[group].values(), most=len(demands), equal=True)

    def _add_stocks(self) -> None:
        spans = defaultdict(list)
        for source, node, epoch in self.incoming.keys() | self.outgoing.keys():
            if self.model.is_host[node] and node != source:
                spans[source, node].append(epoch)
        stored = defaultdict(list)
        for (source, node), epochs in spans.items():
            for epoch in range(min(epochs), max(epochs)):
                column = self.program.variable()
                self.outgoing[source, node, epoch].append(column)
                self.incoming[source, node, epoch + 1].append((column, None))
                stored[node, epoch].append(column)
        for (node, _), columns in stored.items():
            if node in self.model.buffers:
                self.program.row(columns, most=self.model.buffers[node])

    def solve(self) -> list[Tree]:
        outcome = self.program.solve(self.problem.budget, primal_feasibility_tolerance=_NEGLIGIBLE)
        if outcome.values is None:
            if not outcome.proven:
                raise OutOfTimeError
            return []
        return [tree for group in self.groups for tree in self._trees(group, outcome.values)]

    def _trees(self, group: tuple[int, int, int], values: NDArray[np.float64]) -> Iterator[Tree]:
        """Shares a group's paths among its chunks."""
        paths = list(self._paths(group, values))
        demands = self.groups[group]
        scale = len(demands) / sum(amount for _, amount in paths)
        filled = 0.0
        for hops, amount in paths:
            start, filled = filled, filled + amount * scale
            for number in range(int(start), min(len(demands), int(filled) + 1)):
                share = min(filled, number + 1) - max(start, number)
                if share > _NEGLIGIBLE / 1000:
                    yield Tree(demands[number], hops, share)

    def _paths(
        self, group: tuple[int, int, int], values: NDArray[np.float64]
    ) -> Iterator[tuple[list[Hop], float]]:
        """Follows each delivery back to the source, and takes the path out of `values`."""
        source, target, _ = group
        for arrival, delivery in self.consumed[group].items():
            while values[delivery] > _NEGLIGIBLE:
                columns, sends, node, epoch = [delivery], [], target, arrival
                while node != source and self.incoming[source, node, epoch]:
                    column, link = max(
                        self.incoming[source, node, epoch], key=lambda c: values[c[0]]
                    )
                    columns.append(column)
                    if link is None:
                        epoch -= 1
                    else:
                        node, _, latency, _, _ = self.model.links[link]
                        epoch -= latency
                        sends.append((link, epoch))
                amount = float(values[columns].min())
                if node != source or amount <= _NEGLIGIBLE / 1000:
                    break
                values[columns] -= amount
                yield [Hop(*send, n - 1) for n, send in enumerate(reversed(sends))], amount
