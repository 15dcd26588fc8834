"""A rank's place in its job, for tools that work below the collectives. Not public.

`join` gives a connected socket and no engine, for a benchmark that writes its own packets.
`meet` lets the ranks of a launch talk before they have a job, as the doctor's do.
"""

import os
from collections.abc import Callable

from wiresum._communicator import Communicator, init
from wiresum._engine import FIRST_SERVER
from wiresum._job.arithmetic import of_job as arithmetic_of_job
from wiresum._job.controller import ControllerMembership, join
from wiresum._job.environment import rank_and_size
from wiresum._job.meeting.choice import through_launcher
from wiresum._job.meeting.party import Party, meet
from wiresum._job.private_controller import named_or_private, network_identity
from wiresum._job.settings import Settings
from wiresum.probe import survey

__all__ = [
    "FIRST_SERVER",
    "ControllerMembership",
    "Party",
    "Settings",
    "arithmetic_of_job",
    "join",
    "join_probe",
    "labelled_subgroup",
    "meet",
    "named_or_private",
    "network_identity",
    "rank_and_size",
    "through_launcher",
]

_PROBE_TIMEOUT = 120.0


def labelled_subgroup(comm: Communicator, ranks: list[int], label: int) -> Communicator:
    """As `comm.subgroup`. With a new nonzero label for each, ranks may make them in any order."""
    return comm._subgroup(ranks, label=label)


def join_probe(settings: survey.Settings, announce: Callable[[str], None]) -> survey.Survey | None:
    """Probes with the launcher's other ranks. Rank 0 announces the steps and gets the result."""
    for variable in ("WIRESUM_LINKS", "WIRESUM_PLAN"):  # They are for the jobs that follow a probe.
        os.environ.pop(variable, None)
    with init(timeout=_PROBE_TIMEOUT) as comm:
        return survey.take_part(comm, comm._membership, settings, announce)
