"""From a graph and jobs to a schedule."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from wiresum import DeadlineError, InputError
from wiresum.common.schedule import Chunk, PlannedJob, Schedule, TimeModel
from wiresum.planner.budget import Budget
from wiresum.planner.graph import Graph
from wiresum.planner.jobs import Job, blocks, deliveries, parts, require_room
from wiresum.planner.solvers import bounds
from wiresum.planner.solvers.model import Demand, Model, Problem, Tree, weighted_finish
from wiresum.planner.solvers.reduction import hasten, reverse
from wiresum.planner.solvers.search import search
from wiresum.planner.solvers.transfers import list_transfers

Solver = Literal["search", "milp", "lp", "rolling"]
_MOST_JOBS_TO_PERMUTE = 3


@dataclass(frozen=True)
class Method:
    """How to look for a schedule.

    solver: "search" suits everything. "milp" can prove small cases optimal, "lp" divides chunks
        and cannot copy or sum, and "rolling" is for cases too long for one MILP.
    cold: Whether one of the last three runs without the search's plan to start from.
    horizon: The most epochs that the plan may take.
    """

    solver: Solver = "search"
    cold: bool = False
    horizon: int | None = None

    @property
    def searches(self) -> bool:
        """Whether the search runs, alone or to give another solver its start."""
        return self.solver == "search" or not self.cold


@dataclass
class _JobDemands:
    """A job's demands. Sums are on the backward model; an allreduce has both kinds."""

    job: Job
    sums: list[Demand] = field(default_factory=list)
    spreads: list[Demand] = field(default_factory=list)
    bound: int = 0
    sum_trees: list[Tree] = field(default_factory=list)


def make_schedule(
    graph: Graph, jobs: Sequence[Job], timing: TimeModel, method: Method, budget: Budget
) -> Schedule:
    """The jobs must be complete. Raises DeadlineError if the budget ends before any plan."""
    require_room(graph, deliveries(jobs, timing.chunk_bytes))
    if not (
        any(node.mode == "sum" for node in graph.nodes)
        and any(job.collective == "allreduce" for job in jobs)
    ):
        return _Planner(graph, jobs, timing, method, budget).run()
    # A sum completed in a switch spares the hosts' links, but may crowd that switch's.
    schedules: list[Schedule] = []
    for in_switches, fraction in ((True, 0.5), (False, 1.0)):
        try:
            planner = _Planner(graph, jobs, timing, method, budget.share(fraction), in_switches)
            schedules.append(planner.run())
        except (InputError, DeadlineError):
            if not in_switches and not schedules:
                raise
    return min(schedules, key=lambda plan: sum(job.weight * job.epochs for job in plan.jobs))


class _Planner:
    def __init__(
        self,
        graph: Graph,
        jobs: Sequence[Job],
        timing: TimeModel,
        method: Method,
        budget: Budget,
        in_switches: bool = False,
    ) -> None:
        self.in_switches = in_switches
        self.model = Model(graph, timing, budget)
        self.backward = Model(graph, timing, budget, backward=True)
        self.method = method
        self.budget = budget
        self.found_by: Solver = "search"
        self.chunks: list[Chunk] = []
        self.works = [self._cut(number, job) for number, job in enumerate(jobs)]

    def run(self) -> Schedule:
        model, works = self.model, self.works
        for work in works:
            work.bound = self._bound(work)
        bound = max(work.bound for work in works)
        if len(works) > 1:
            copies = [demand for work in works if not work.sums for demand in work.spreads]
            bound = max(bound, bounds.lower_bound(model, copies))
        self._require_horizon(bound, "no plan can take fewer than")
        trees = self._plan()
        self._require_horizon(model.finish(trees), "the best plan found takes")
        return Schedule(
            topology=model.graph.fingerprint,
            solver=self.found_by,
            model=model.timing,
            epochs=model.finish(trees),
            lower_bound_epochs=max(bound, *(work.bound for work in works)),
            jobs=tuple(self._report(number, trees) for number in range(len(works))),
            chunks=tuple(self.chunks),
            transfers=list_transfers(model, trees),
        )

    def _cut(self, number: int, job: Job) -> _JobDemands:
        model, work, index = self.model, _JobDemands(job), self.model.graph.index
        hubs = self._hubs(job) if self.in_switches and job.collective == "allreduce" else []
        for block in blocks(job):
            owner = hubs[block.number % len(hubs)] if hubs else index[block.owner]
            origins = frozenset(index[name] for name in block.origins) - {owner}
            targets = frozenset(index[name] for name in block.targets) - {owner}
            if model.timing.divisible and (origins or len(targets) > 1):
                raise InputError(
                    f"job {job.name} needs copies or sums, which the LP cannot make: "
                    "use the solver search, milp or rolling"
                )
            self._require_paths(job, [(o, owner) for o in origins] + [(owner, t) for t in targets])
            count = parts(block, model.timing.chunk_bytes)
            for part in range(count):
                for demands, ends in ((work.sums, origins), (work.spreads, targets)):
                    if ends:
                        demands.append(Demand(len(self.chunks), owner, ends, 0, number, job.weight))
                self.chunks.append(
                    Chunk(number, block.number, part, count, block.origins, block.targets)
                )
        if not work.sums and not work.spreads:
            raise InputError(f"job {job.name}: there is nothing to send")
        return work

    def _hubs(self, job: Job) -> list[int]:
        """The summing switches with the shortest round trip to the job's farthest hosts."""
        graph, distance = self.model.graph, self.model.distance
        hosts = [graph.index[name] for name in job.hosts]
        rtts = {
            number: distance[hosts, number].max() + distance[number, hosts].max()
            for number, node in enumerate(graph.nodes)
            if node.mode == "sum"
        }
        return [number for number, rtt in rtts.items() if rtt == min(rtts.values())]

    def _require_paths(self, job: Job, pairs: list[tuple[int, int]]) -> None:
        for pair in pairs:
            if math.isinf(self.model.distance[pair]):
                source, target = (self.model.graph.nodes[node].name for node in pair)
                raise InputError(
                    f"job {job.name}: {target} is unreachable from {source}: no links lead that way"
                )

    def _require_horizon(self, epochs: int, claim: str) -> None:
        horizon = self.method.horizon
        if horizon is not None and epochs > horizon:
            raise InputError(
                f"a horizon of {horizon:,} epochs is too short: {claim} {epochs:,} "
                f"of {self.model.timing.epoch:g} s"
            )

    def _bound(self, work: _JobDemands) -> int:
        model = self.model
        if not work.spreads:
            return bounds.lower_bound(self.backward, work.sums)
        if not work.sums:
            return bounds.lower_bound(model, work.spreads)
        # An allreduce contains a broadcast of every chunk from any one host.
        hosts = [model.graph.index[name] for name in work.job.hosts]
        remote = max(hosts, key=lambda host: model.distance[host, hosts].max())
        opposite = max(hosts, key=lambda host: model.distance[remote, host])
        bound = max(
            bounds.lower_bound(model, [Demand(0, root, frozenset(hosts) - {root})] * len(work.sums))
            for root in (remote, opposite)
        )
        return bounds.sending_bound(model, 2 * (len(hosts) - 1) * len(work.sums), bound)

    def _plan(self) -> list[Tree]:
        """Jobs take the links in turn, heavy and short ones first."""
        works = sorted(self.works, key=lambda work: work.bound / work.job.weight)
        stages = sum(bool(work.sums) + bool(work.spreads) for work in works)
        for done, work in enumerate(work for work in works if work.sums):
            bound = bounds.lower_bound(self.backward, work.sums)
            budget = self.budget.share(1 / (stages - done))
            problem = Problem(self.backward, work.sums, [], bound, budget)
            work.sum_trees = self._refine(problem, search(problem) if self.method.searches else [])
        best, spreads = self._in_turn(works)
        least = sum(work.bound * work.job.weight for work in self.works)
        if len(works) <= _MOST_JOBS_TO_PERMUTE and self.method.searches:
            for order in itertools.islice(itertools.permutations(works), 1, None):
                if not self.budget.left or weighted_finish(self.model, best) <= least:
                    break
                try:
                    trees, demands = self._in_turn(order)
                except DeadlineError:
                    break
                if weighted_finish(self.model, trees) < weighted_finish(self.model, best):
                    best, spreads = trees, demands
        sums = [tree for tree in best if tree.summing]
        warm = [tree for tree in best if not tree.summing]
        bound = max((work.bound for work in works if work.spreads), default=0)
        return sums + self._refine(Problem(self.model, spreads, sums, bound, self.budget), warm)

    def _in_turn(self, works: Sequence[_JobDemands]) -> tuple[list[Tree], list[Demand]]:
        model = self.model
        trees: list[Tree] = []
        spreads: list[Demand] = []
        for done, work in enumerate(works):
            sums = reverse(model, work.sum_trees, trees)
            if sums and work.spreads:
                hasten(model, sums, trees)
            ready = {tree.demand.chunk: model.finish([tree]) for tree in sums}
            demands = [d._replace(release=ready.get(d.chunk, 0)) for d in work.spreads]
            bound = max(work.bound, bounds.lower_bound(model, demands)) if sums else work.bound
            trees += sums
            if self.method.searches:
                budget = self.budget.share(1 / (len(works) - done))
                trees += search(Problem(model, demands, trees, bound, budget))
            spreads += demands
        return trees, spreads

    def _refine(self, problem: Problem, warm: list[Tree]) -> list[Tree]:
        """What the chosen solver makes of the search's trees, if that is no worse."""
        model, alone = problem.model, len(self.works) == 1
        settled = not problem.budget.left or (alone and model.finish(warm) <= problem.bound)
        if self.method.solver == "search" or not problem.demands or (warm and settled):
            return warm
        from wiresum.planner.solvers import highs

        problem = replace(problem, horizon=self.method.horizon, warm=warm)
        trees, proven = highs.SOLVERS[self.method.solver](problem)
        work = self.works[0]
        if alone and not (work.sums and work.spreads):
            work.bound = max(work.bound, proven)
        if trees and (not warm or weighted_finish(model, trees) < weighted_finish(model, warm)):
            self.found_by = self.method.solver
            return trees
        if not warm:
            if alone:
                self._require_horizon(proven, "no plan can take fewer than")
            raise DeadlineError(
                f"the solver {self.method.solver} found no plan within the time limit and the "
                "horizon: raise them, or let the search start it"
            )
        return warm

    def _report(self, number: int, trees: list[Tree]) -> PlannedJob:
        work = self.works[number]
        job = work.job
        epochs = self.model.finish([tree for tree in trees if tree.demand.job == number])
        return PlannedJob(
            job.name, job.collective, job.hosts, job.size, job.root, job.weight, epochs, work.bound
        )
