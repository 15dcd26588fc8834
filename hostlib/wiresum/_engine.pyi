from typing import Any, final

import numpy.typing as npt

ALL_PEERS: int
INLINE_BYTES: int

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
    """One rank's transport on a connected UDP socket. native/engine.h has the details."""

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
    ) -> Engine: ...
    def reduce(
        self,
        signature: bytes,
        source: npt.NDArray[Any],
        target: npt.NDArray[Any],
        first_kept: int,
        type: int,
        op: int,
        exact: bool,
        ring: bool,
        narrow: bool = False,
        residual: npt.NDArray[Any] | None = None,
        must_cancel: bool = False,
        offer: int = 0,
        /,
    ) -> Operation: ...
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

    def suspect(self, ranks: bytes, /) -> None:
        """Gives all the ranks that have probably died, one in each byte."""

    def set_timeout(self, seconds: float, /) -> None: ...
    def mark_step(self) -> None: ...
    def abort(self) -> None: ...
    def send_echoes(self, path: int, /) -> None: ...
    def echoes(self, path: int, /) -> tuple[int, int, bool, int]:
        """The ws_echoes of native/echo.h."""

    def fail_for_mtu(self) -> None: ...
    def socket_error(self) -> int:
        """The errno that may explain why work is stalled or has failed, or 0."""

    def close(self, after_receives: bool = False, /) -> bool:
        """Ends pending work, serves repair while peers need it, and ends the thread."""

    def failure(self) -> tuple[int, int, bytes, bytes]:
        """The ws_cause, the witness, and the absent and late ranks as big-endian sets."""

    def statistics(self) -> dict[str, int]: ...
