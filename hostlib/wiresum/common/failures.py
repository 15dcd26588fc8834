"""Turns the engine's account of a failure into an error that says whom to look at."""

import errno
import functools
import logging
import os
from collections.abc import Sequence
from enum import IntEnum

from wiresum._errors import DeadlineError, Error, PeerError
from wiresum.common.wording import some_of

_MOST_RANKS_NAMED = 16
_USUAL_CAUSES = {
    errno.EPERM: "a firewall rule drops the packets",
    errno.EACCES: "a routing rule or a security policy forbids the packets",
    errno.ENETUNREACH: "the interface is down, or has lost its address or route",
    errno.ECONNREFUSED: "nothing listens at the fabric's address",
}
_SILENT = "silent: perhaps stopped or cut off, but not known to have ended"


class Cause(IntEnum):
    """The ws_cause of native/engine/work.h."""

    HEALTHY = 0
    TIMED_OUT = 1
    PEER_CLOSED = 2
    PEER_DIED = 3
    ABORTED = 4
    OUT_OF_MEMORY = 5
    MTU_TOO_SMALL = 6


class Outcome(IntEnum):
    """The ws_outcome of native/base/outcome.h."""

    PENDING = 0
    DONE = 1
    MISMATCH = 2
    FAILED = 3
    NO_SENDER = 4
    WITHDRAWN = 5


def name_ranks(ranks: Sequence[int]) -> str:
    return some_of((f"rank {rank}" for rank in ranks), _MOST_RANKS_NAMED)


def describe_errno(number: int) -> str:
    text = f"{errno.errorcode.get(number, number)}, {os.strerror(number)}"
    return f"{text}: usually {_USUAL_CAUSES[number]}" if number in _USUAL_CAUSES else text


@functools.cache
def warn_once_of(number: int) -> None:
    """An error that may pass ends nothing, but must not leave a stall unexplained for minutes."""
    logging.getLogger("wiresum").warning(
        "wiresum is retrying: the kernel reports %s", describe_errno(number)
    )


@functools.cache
def warn_once_of_no_switch(*, is_one_machine: bool) -> None:
    outlook = (
        "they share memory, and need none"
        if is_one_machine
        else "`wiresum serve` on a spare machine would speed them up"
    )
    logging.getLogger("wiresum").warning(
        "wiresum: no switch is summing, so the ranks sum among themselves; %s", outlook
    )


def failure_error(
    failure: tuple[int, int, bytes, bytes], rank: int, call: str, socket_error: int = 0
) -> Error:
    """The error for `call` on `rank`. The failure may have been witnessed by another rank."""
    cause, witness, absent, late = failure[0], failure[1], *map(members, failure[2:])
    if cause == Cause.TIMED_OUT:
        reasons = [f"{name_ranks(absent)} did not answer ({_SILENT})"] if absent else []
        reasons += [f"{name_ranks(late)} had not made the call"] if late else []
        if socket_error:
            reasons.insert(0, f"the kernel reports {describe_errno(socket_error)}")
        reason = "; ".join(reasons) or "every rank is in the call, so the fabric is losing its data"
        if witness != rank and rank in (*absent, *late):
            reason += f", so rank {witness} gave up"
        return DeadlineError(f"{call} timed out: {reason}")
    if cause == Cause.PEER_CLOSED:
        return PeerError(f"{call} failed: {name_ranks(absent)} closed its communicator first")
    if cause == Cause.PEER_DIED:
        return PeerError(f"{call} failed: {name_ranks(absent)} died")
    what = "ran out of memory" if cause == Cause.OUT_OF_MEMORY else "was interrupted or closed"
    if cause == Cause.MTU_TOO_SMALL:
        what = "found an MTU too small for full-size packets"
        if socket_error == errno.EMSGSIZE:
            what += f" ({describe_errno(socket_error)})"
    return (Error if witness == rank else PeerError)(f"{call} failed: rank {witness} {what}")


def members(ranks: bytes) -> list[int]:
    bits = int.from_bytes(ranks, "big")
    return [rank for rank in range(bits.bit_length()) if bits >> rank & 1]
