"""The solvers that run on HiGHS: TE-CCL's MILP, its LP and its rolling horizon.

Each takes a `Problem`, and returns its trees, if it found any, and the lower bound that it proved.
`program` builds and solves a linear program, and `sends` has the variables for whole chunks.
"""

from wiresum.planner.solvers.highs.lp import solve_lp
from wiresum.planner.solvers.highs.milp import solve_milp
from wiresum.planner.solvers.highs.rolling import solve_rolling

SOLVERS = {"milp": solve_milp, "lp": solve_lp, "rolling": solve_rolling}
