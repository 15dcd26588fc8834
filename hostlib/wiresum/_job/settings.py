"""The settings under which a rank joins its job."""

from typing import NamedTuple

from wiresum.common.congestion import DEFAULT_CONTROL
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.access import shown
from wiresum.rpc.limits import Priority

ALGORITHMS = ("auto", "switch", "ring", "plan")


class Settings(NamedTuple):
    """The arguments of `wiresum.init`, which explains them, once they have been checked.

    A subgroup and a shrunken job each start from a copy of their parent's.
    """

    job: str
    rank: int
    size: int
    controller: str
    timeout: float
    host: str | None = None
    priority: Priority = 0
    guarantee: int = 0
    remaining: float | None = None
    quota: int | None = None
    window: int | None = None
    algorithm: str = ALGORITHMS[0]
    congestion: str = DEFAULT_CONTROL
    exact: bool = False
    lanes: int = 32
    links: pb.GivenFile | None = None
    plan: pb.GivenFile | None = None
    may_share_memory: bool = False

    def __repr__(self) -> str:
        fields = self._asdict() | {"controller": shown(self.controller)}
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in fields.items())})"
