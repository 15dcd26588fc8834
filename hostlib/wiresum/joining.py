"""A rank's place in its job, for tools that work below the collectives. Not public.

`join` gives a connected socket and no engine, for a benchmark that writes its own packets.
"""

import os
from collections.abc import Callable

from wiresum._communicator import Communicator, init
from wiresum._job.controller import ControllerMembership, join
from wiresum._job.membership import Membership
from wiresum._job.settings import Settings
from wiresum.probe import survey

__all__ = ["ControllerMembership", "Settings", "join", "join_probe", "membership_of"]

_PROBE_TIMEOUT = 120.0


def membership_of(comm: Communicator) -> Membership:
    """What the controller told the rank as it joined, such as its host and its payload's size."""
    return comm._membership


def join_probe(settings: survey.Settings, announce: Callable[[str], None]) -> survey.Survey | None:
    """Probes with the launcher's other ranks. Rank 0 announces the steps and gets the result."""
    for variable in ("WIRESUM_LINKS", "WIRESUM_PLAN"):  # They are for the jobs that follow a probe.
        os.environ.pop(variable, None)
    with init(timeout=_PROBE_TIMEOUT) as comm:
        return survey.take_part(comm, comm._membership, settings, announce)
