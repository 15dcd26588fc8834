"""The solvers that run on HiGHS. Each returns its trees, if any, and the bound that it proved."""

from wiresum.planner.solvers.highs.lp import solve_lp
from wiresum.planner.solvers.highs.milp import solve_milp
from wiresum.planner.solvers.highs.program import Problem
from wiresum.planner.solvers.highs.rolling import solve_rolling

SOLVERS = {"milp": solve_milp, "lp": solve_lp, "rolling": solve_rolling}

__all__ = ["SOLVERS", "Problem"]
