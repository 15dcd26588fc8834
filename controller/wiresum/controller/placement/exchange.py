"""Deals several jobs' stripes at once, which finds swaps that no job would make by itself."""

from collections.abc import Sequence

import highspy

from wiresum.controller.core.network import End
from wiresum.controller.placement.loads import Demand, Ledger, streams
from wiresum.controller.placement.trees import Forest, Tree

# The controller waits for the solver. The limit on nodes nearly always comes first.
_LIMITS = {"mip_rel_gap": 0.02, "mip_max_nodes": 50, "time_limit": 0.5}


def exchange(ledger: Ledger, jobs: Sequence[tuple[Demand, Sequence[Tree]]]) -> list[Forest] | None:
    """Minimises the worst load, over each job's given trees. `ledger` holds only other jobs."""
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    for option, value in _LIMITS.items():
        solver.setOptionValue(option, value)
    floor = min(ledger.host_load(demand.hosts, joining=True) for demand, _ in jobs)
    worst = solver.addVariable(lb=floor, obj=1)
    loads: dict[End, list[highspy.highs_linear_expression]] = {}
    deals = []
    for demand, trees in jobs:
        stripe = ledger.pace(demand.hosts) / demand.stripes
        deals.append([solver.addIntegral(ub=demand.stripes) for _ in trees])
        solver.addConstr(solver.qsum(deals[-1]) == demand.stripes)
        for tree, dealt in zip(trees, deals[-1], strict=True):
            for end, count in streams(ledger.network, tree, demand.merges).items():
                load = count * stripe / ledger.network.rates[end]
                # The solver refuses a coefficient that it would round to nothing.
                loads.setdefault(end, []).append(dealt * max(load, 1e-6))
    for end, parts in loads.items():
        solver.addConstr(solver.qsum(parts) + ledger.load(end) <= worst)
    solver.run()
    if not (solution := solver.getSolution()).value_valid:
        return None
    values = solution.col_value
    return [
        Forest.weighted(trees, [round(values[dealt.index]) for dealt in deal])
        for (_, trees), deal in zip(jobs, deals, strict=True)
    ]
