"""A rank's place in its job, for tools that work below the collectives. Not public.

`join` gives a connected socket and no engine, for a benchmark that writes its own packets.
"""

from wiresum._communicator import Communicator
from wiresum._job.controller import ControllerMembership, join
from wiresum._job.membership import Membership
from wiresum._job.settings import Settings

__all__ = ["ControllerMembership", "Settings", "join", "membership_of"]


def membership_of(comm: Communicator) -> Membership:
    """What the controller told the rank as it joined, such as its host and its payload's size."""
    return comm._membership
