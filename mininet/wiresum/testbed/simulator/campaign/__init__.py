"""Seeded trials that inject faults and check the protocol's promises."""

from wiresum.testbed.simulator.campaign.trial import ACTIONS, Verdict, run_seed

__all__ = ["ACTIONS", "Verdict", "run_seed"]
