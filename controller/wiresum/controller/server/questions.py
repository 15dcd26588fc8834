"""What the controller and its planner process pickle for each other."""

from dataclasses import dataclass
from typing import NamedTuple

from wiresum.controller.topology import Topology
from wiresum.rpc import controller_pb2 as pb


class File(NamedTuple):
    name: str
    deflated: bytes


@dataclass(frozen=True)
class Question:
    """All that a plan depends on, so jobs that are placed alike share their answers."""

    topology: Topology
    payload_bytes: int
    hosts: tuple[str, ...]
    tree: tuple[tuple[tuple[str, str], float], ...] | None
    """The tensors that a sum in the switches puts on each link between them."""
    collective: str
    root: int
    size: int
    links: File | None = None
    schedule: File | None = None


class Advice(NamedTuple):
    common: pb.Plan
    hops: list[bytes]
    """For each rank, a serialised Plan with only its hops."""
