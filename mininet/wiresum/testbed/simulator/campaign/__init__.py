"""The fault campaign: seeded trials that make the library's calls while the fabric misbehaves.

A seed decides everything, so a failure replays exactly. Most seeds go through these modules:

- `scenario` draws the fabric, its faults and its jobs, and `drawing` each job's calls.
- `calls` gives each call its data and its right answer, with `reference` for the arithmetic.
- `trial` runs the jobs on real communicators while `mishaps` breaks things, and holds every
  result, error and switch to the promises of docs/protocol.md.

Every tenth seed runs `survival` instead: a job that shrinks whenever it loses a rank. A third of
the seeds of both kinds are on a routed network, and `routed` adds what is particular to that.

`run_seed` returns a `Verdict`. Its counts show what the seed exercised, and a campaign fails unless
each of `ACTIONS` happened at least once. Those include every public call of `Communicator`.
"""

from wiresum.testbed.simulator.campaign import survival, trial
from wiresum.testbed.simulator.campaign.routed import trials as routed
from wiresum.testbed.simulator.campaign.verdict import CALLS, Verdict

__all__ = ["ACTIONS", "Verdict", "run_seed"]

ACTIONS = (*trial.ACTIONS, *survival.ACTIONS, *routed.ACTIONS, *CALLS)


def run_seed(seed: int, *, traces: bool = False) -> Verdict:
    """Runs one seed. With `traces`, the verdict lists its scenario and every frame."""
    if seed % 3 == 1:
        run = routed.run_survival if seed % 10 == 9 else routed.run_jobs
    else:
        run = survival.run_seed if seed % 10 == 9 else trial.run_seed
    return run(seed, traces=traces)
