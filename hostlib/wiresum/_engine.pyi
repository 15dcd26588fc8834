"""The C engine. native/engine/engine.h describes it and its layers."""

from typing import Any, final

import numpy.typing as npt

ALL_PEERS: int
FIRST_SERVER: int  # A node is a rank, or this plus a server's number.
INLINE_BYTES: int
LANE_TYPES: int  # Has the bit of each type code whose sums can travel as integers.

def thread_times() -> list[tuple[int, float, float]]:
    """Each thread's id, and the seconds for which it has run and has waited for a processor."""

@final
class Operation:
    """Posted work. Dropping it while it is pending aborts the engine."""

    def wait(self, timeout: float, /) -> bool: ...
    def result(self) -> tuple[int, bytes, int]:
        """The ws_outcome; after a mismatch, the ranks' signatures or the sender's length."""

    def peer(self) -> int:
        """The sender, once a receive has ended."""

    def set_timeout(self, seconds: float, /) -> None:
        """Replaces the engine's timeout for this message, or this reduction and what follows it."""

    def set_awaited(self, begins: bool, /) -> None:
        """A message without `after` can time out only between a True and its False."""

@final
class Engine:
    """One rank's transport on a UDP socket, which is connected unless the network is routed."""

    def __new__(
        cls,
        socket: int,
        rank: int,
        size: int,
        job: int,
        epoch: int,
        window: int,
        blocks: int,
        timeout: float,
        congestion: tuple[int, float, float],
        domains: bytes = ...,
        shared_memory: tuple[int, tuple[int, ...], int] | None = None,
        seats: bytes = ...,
        directory: tuple[bytes, bytes] | None = None,
    ) -> Engine:
        """`domains` has a byte for each rank, and `seats` one for each rank of this one's domain.

        `shared_memory` is the memory, doorbells and own seat of native/io/rings.h. On a routed
        network, `directory` is the job's key and each rank's ws_udp_address, end to end. Both
        are empty for a job of one domain, which then takes no datagram.
        """

    def reduce(
        self,
        signature: bytes,
        source: npt.NDArray[Any],
        target: npt.NDArray[Any],
        /,
        type: int,
        op: int,
        *,
        lane_bits: int = 0,
        first_kept: int = 0,
        residual: npt.NDArray[Any] | None = None,
        must_cancel: bool = False,
        ring: bool = False,
        offer: int = 0,
        plan_sums: bool = False,
        raw: bool = False,
        part_ends: npt.NDArray[Any] | None = None,
    ) -> Operation:
        """Posts a ws_collective of native/reduce/collective.h, which explains the arguments.

        `plan_sums` says that the plan named by `offer` would sum the tensor. `ring` and `raw` are
        votes for how it travels.
        """

    def send(
        self, peer: int, key: tuple[int, int], data: npt.NDArray[Any], after: Operation = ..., /
    ) -> Operation: ...
    def expect(
        self, peer: int, key: tuple[int, int], data: npt.NDArray[Any], after: Operation = ..., /
    ) -> Operation: ...
    def match(
        self, peer: int, tag: int, ordinals: npt.NDArray[Any], data: npt.NDArray[Any], /
    ) -> Operation:
        """Expects the next message with `tag` from `peer`, which may be ALL_PEERS."""

    def follow(
        self,
        table: npt.NDArray[Any],
        steps: int,
        buffers: list[npt.NDArray[Any]],
        after: Operation,
        /,
    ) -> Operation:
        """Runs a plan's steps, if every rank made the same `offer` in the reduction `after`."""

    def suspect(self, ranks: list[int], /) -> None:
        """Gives all the ranks that have probably died."""

    def set_timeout(self, seconds: float, /) -> None: ...
    def mark_step(self) -> None: ...
    def abort(self, cause: int = ..., /) -> None:
        """Fails all pending work, and gives the peers a ws_cause: by default WS_ABORTED."""

    def send_echoes(self, path: int, /) -> None: ...
    def echoes(self, path: int, /) -> tuple[int, int, bool, int]:
        """The ws_echo_report of native/engine/echo.h."""

    def set_routes(self, sites: bytes, servers: list[tuple[int, bytes, bytes, int]], /) -> None:
        """Gives each domain's site, if known, and each server's number, address, key and site.

        A server whose site is -1 may only be pinged.
        """

    def ping(self, node: int, mtu: int = 0, /) -> None:
        """Sends a ping that fills an IP packet of `mtu` bytes, or else the smallest."""

    def path(self, node: int, /) -> tuple[int, float, int, int]:
        """The pings answered, their shortest round trip, their largest MTU and the MTU in use."""

    def socket_error(self) -> int:
        """The errno that may explain why work is stalled or has failed, or 0."""

    def close(self, after_receives: bool = False, /) -> bool:
        """Ends pending work, serves repair while peers need it, and ends the thread."""

    def failure(self) -> tuple[int, int, bytes, bytes]:
        """The ws_cause, the witness, and the absent and late ranks as big-endian sets."""

    def statistics(self) -> dict[str, int]: ...
    def take_vitals(self) -> dict[str, Any]:
        """The engine's fields of the message `Vitals`, with the spans since the last call."""
