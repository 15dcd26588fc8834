"""The library without sockets or a clock, for the simulator. It is not public.

`wiresum.Communicator(settings, membership)` reaches the outside world only through its
`Membership`. So with one that works in virtual time, every call of the library runs unchanged.
"""

from collections.abc import Sequence
from typing import Any, cast

from wiresum._calls.posting import Posting
from wiresum._calls.signature import describe_call
from wiresum._calls.work import Work
from wiresum._communicator import Communicator
from wiresum._engine import FIRST_SERVER, INLINE_BYTES, Engine, Operation
from wiresum._job.membership import Membership
from wiresum._job.routed import NO_PEERS, Pinger
from wiresum._job.settings import ALGORITHMS, Settings

__all__ = [
    "ALGORITHMS",
    "FIRST_SERVER",
    "INLINE_BYTES",
    "NO_PEERS",
    "Engine",
    "Membership",
    "Operation",
    "Pinger",
    "Settings",
    "describe_call",
]


def operations(work: Work[Any]) -> Sequence[Operation]:
    """The engine's operations for a call. Once all have ended, `work.wait` returns at once."""
    return cast(Posting, work._posting).operations


def set_algorithm(comm: Communicator, algorithm: str) -> None:
    """Changes how this rank votes, between the switch and the ring, in later calls."""
    comm._settings = comm._settings._replace(algorithm=algorithm)
