"""Allocates several jobs' stripes in one MILP, to find swaps that no job would make alone."""

from collections.abc import Sequence

import highspy

from wiresum.controller.placement.loads import FabricLoad, TrafficDemand, streams
from wiresum.controller.placement.trees import Forest, Tree
from wiresum.controller.topology.network import End

# The controller waits for the solver. The limit on nodes nearly always comes first.
_LIMITS = {"mip_rel_gap": 0.02, "mip_max_nodes": 50, "time_limit": 0.5}


def exchange(
    fabric: FabricLoad, jobs: Sequence[tuple[TrafficDemand, Sequence[Tree]]]
) -> list[Forest] | None:
    """Minimises the worst load, over each job's given trees. `fabric` holds only other jobs."""
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    for option, value in _LIMITS.items():
        solver.setOptionValue(option, value)
    floor = min(fabric.host_load(demand.hosts, joining=True) for demand, _ in jobs)
    worst = solver.addVariable(lb=floor, obj=1)
    loads: dict[End, list[highspy.highs_linear_expression]] = {}
    allocations = []
    for demand, trees in jobs:
        stripe = fabric.stream_rate(demand.hosts) / demand.stripes
        allocations.append([solver.addIntegral(ub=demand.stripes) for _ in trees])
        solver.addConstr(solver.qsum(allocations[-1]) == demand.stripes)
        for tree, allocated in zip(trees, allocations[-1], strict=True):
            for end, count in streams(fabric.network, tree, demand.merges).items():
                load = count * stripe / fabric.network.rates[end]
                # The solver refuses a coefficient that it would round to nothing.
                loads.setdefault(end, []).append(allocated * max(load, 1e-6))
    for end, parts in loads.items():
        solver.addConstr(solver.qsum(parts) + fabric.load(end) <= worst)
    solver.run()
    if not (solution := solver.getSolution()).value_valid:
        return None
    values = solution.col_value
    return [
        Forest.weighted(trees, [round(values[allocated.index]) for allocated in allocation])
        for (_, trees), allocation in zip(jobs, allocations, strict=True)
    ]
