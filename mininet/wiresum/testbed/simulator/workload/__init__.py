"""Compares scheduling policies and congestion controls on a workload, for `wiresum simulate`.

A workload file names a topology and the training jobs that arrive on it. `load_workload` reads it
into a `Workload`. `run_trial` simulates that once, with one seed and under one `Setting`: a policy,
a memory limit and a congestion control. `compare` runs every setting with the same seeds, so that
all meet the same arrivals and jitter, and gives a `Summary` of each. `load_sweep` makes several
workloads of one file, by giving other values to its keys.

docs/scheduling.md describes the file.
"""

from wiresum.testbed.simulator.workload.comparison import Summary, compare
from wiresum.testbed.simulator.workload.files import Workload, load_workload
from wiresum.testbed.simulator.workload.trial import Setting, Trial, run_trial

__all__ = ["Setting", "Summary", "Trial", "Workload", "compare", "load_workload", "run_trial"]
