"""Seeded trials that inject faults and check the protocol's promises."""

from wiresum.testbed.simulator.campaign import survival, trial
from wiresum.testbed.simulator.campaign.trial import Verdict

__all__ = ["ACTIONS", "Verdict", "run_seed"]

ACTIONS = (*trial.ACTIONS, *survival.ACTIONS)


def run_seed(seed: int, *, traces: bool = False) -> Verdict:
    """Every tenth seed is a job that outlives its ranks, and the others try the data path."""
    run = survival.run_seed if seed % 10 == 9 else trial.run_seed
    return run(seed, traces=traces)
