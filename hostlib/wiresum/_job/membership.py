"""The interface through which a communicator reaches everything outside its process."""

from collections.abc import Callable, Sequence
from typing import Protocol

import grpc

from wiresum._engine import Engine, Operation
from wiresum._job.settings import Settings
from wiresum.rpc import controller_pb2 as pb


class Membership(Protocol):
    """One rank's place in a running job.

    `ControllerMembership` is the real one. The simulator has another, in virtual time.
    """

    rank: int
    host: str
    epoch: int  # No other job on the fabric, past or present, has this number.
    routed: bool  # Whether the network is an ordinary one, and not a cabled fabric.
    unequal_links: bool  # Whether the topology's links differ enough for plans to help.
    raw_halves: bool  # Whether 16-bit floats load the links less as they are than in lanes.
    scatters: bool  # False under an earlier release's controller, whose switches cannot.
    connections: int  # Counts reconnections, after which the controller may have forgotten plans.

    @property
    def blocks(self) -> int:
        """The blocks in a packet's payload."""

    @property
    def slots(self) -> int:
        """What the job may hold in the switches now."""

    def now(self) -> float:
        """Seconds on a monotonic clock."""

    def wait(self, operations: Sequence[Operation], timeout: float) -> bool:
        """Blocks until the operations have ended, or returns False after `timeout` seconds."""

    def start_engine(self, settings: Settings) -> Engine:
        """Makes the rank's engine, or raises OSError."""

    def watch(self, on_lost: Callable[[frozenset[int]], None]) -> None:
        """Calls `on_lost` with all the ranks that are lost, whenever that set changes.

        A rank that renews its lease again leaves the set. Ranks that are already lost are reported
        before this returns, and none is after `leave`.
        """

    def report_with(self, reporter: Callable[[], pb.Report]) -> None:
        """Sends what `reporter` returns with each renewal of the lease, until `leave`."""

    def at_exit(self, close: Callable[[], None]) -> None:
        """Calls `close` if the process ends before `leave`."""

    def ask_for_plans(self, request: pb.PlanRequest, timeout: float) -> "grpc.Future[pb.PlanList]":
        """Sends the request, and does not wait for the answer."""

    def join_subgroup(self, settings: Settings) -> "Membership":
        """Joins another job from the same host, and returns once all its ranks have joined."""

    def join_survivors(
        self, completed: int, failure: tuple[int, int, bytes, bytes], timeout: float
    ) -> "tuple[Membership, pb.Survivors]":
        """Joins the job of the ranks that go on after a failure, or raises PeerError if left out.

        `completed` counts this rank's collectives that ended well, and `failure` is its engine's
        account of who was missing.
        """

    def leave(self) -> None:
        """Gives up the rank. Leaving again does nothing."""
