"""Runs a workload file in the simulator, under several settings. See docs/scheduling.md."""

from wiresum.testbed.simulator.workload.comparison import Summary, compare
from wiresum.testbed.simulator.workload.files import Workload, load_workload
from wiresum.testbed.simulator.workload.trial import Setting, Trial, run_trial

__all__ = ["Setting", "Summary", "Trial", "Workload", "compare", "load_workload", "run_trial"]
