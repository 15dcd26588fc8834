"""Proves, as a rank joins, that a packet of full size crosses the fabric."""

import errno
import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from wiresum._engine import Engine
from wiresum._errors import DeadlineError, Error, InputError
from wiresum._job.controller import ControllerMembership
from wiresum.common.failures import describe_errno

_TO_OWN_SWITCH, _TO_NEXT_RANK, _FROM_TREE = range(3)  # The paths of native/echo.h.
_HEADER_BYTES, _BLOCK_BYTES = 20 + 8 + 64, 1408
# Loss strikes both sizes alike, so it does this with a chance of 2 ** -32 at most.
_SMALL_ECHOES_THAT_CONVICT = 32
_PAIR_SECONDS = 0.015
_LONGEST_RETRY_SECONDS = 0.25
_POLL_SECONDS = 0.001
_SWITCH_SILENCE_SECONDS = 10.0  # A switch may be restarting.
_PEER_SILENCE_SECONDS = 3.0  # A peer that is stopped proves nothing, and is no reason to fail.
_PASSING_ERRORS = (0, errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENOBUFS, errno.ENOMEM)


class _Verdict(Enum):
    PASSES = auto()
    TOO_SMALL = auto()
    REFUSED = auto()
    SILENT = auto()


@dataclass
class _Trial:
    path: int
    small: int = 0
    sent_at: float = 0.0
    wait: float = 0.0
    unanswered: float = 0.0  # The sum of the waits, which leaves out any stop of this process.

    def advance(self, engine: Engine, now: float, silence: float) -> _Verdict | None:
        small, full, is_moot, error = engine.echoes(self.path)
        if full or is_moot:
            return _Verdict.PASSES
        if self.path == _TO_OWN_SWITCH and error not in _PASSING_ERRORS:
            return _Verdict.REFUSED
        if small >= _SMALL_ECHOES_THAT_CONVICT:
            return _Verdict.TOO_SMALL
        if small > self.small:
            self.small, self.unanswered, self.wait = small, 0.0, _PAIR_SECONDS
        if now >= self.sent_at + self.wait:
            self.unanswered += self.wait
            if self.unanswered >= silence:
                return _Verdict.SILENT
            engine.send_echoes(self.path)
            self.sent_at = now
            self.wait = min(max(2 * self.wait, _PAIR_SECONDS), _LONGEST_RETRY_SECONDS)
        return None


def check_paths(
    engine: Engine, membership: ControllerMembership, size: int, timeout: float
) -> None:
    """Tries this host's own link, then the route to the next rank and each of the job's trees."""
    rank, host = membership.rank, f"host {membership.host}"
    mtu = _HEADER_BYTES + membership.blocks * _BLOCK_BYTES
    silence = min(timeout, _SWITCH_SILENCE_SECONDS)
    verdict = _try(engine, [_TO_OWN_SWITCH], silence)[_TO_OWN_SWITCH]
    error = engine.echoes(_TO_OWN_SWITCH)[3]
    if verdict is _Verdict.TOO_SMALL:
        raise _too_small(engine, mtu, f"between {host} and its switch")
    if verdict is _Verdict.REFUSED and error == errno.EMSGSIZE:
        raise _too_small(engine, mtu, f"at the interface of {host} ({describe_errno(error)})")
    if verdict is _Verdict.REFUSED:
        raise InputError(f"{host} cannot send to the fabric: {describe_errno(error)}")
    if verdict is _Verdict.SILENT:
        cause = describe_errno(error) if error else "check its port and mac in the topology"
        raise DeadlineError(
            f"no packet of {host} came back from its switch in {silence:g} s: {cause}"
        )

    places = {_TO_NEXT_RANK: f"between {host} and rank {(rank + 1) % size}"}
    for stripe in membership.tree_stripes:
        places[_FROM_TREE + stripe] = f"in the job's tree, between rank 0 and {host}"
    for path, verdict in _try(engine, places, min(timeout, _PEER_SILENCE_SECONDS)).items():
        if verdict is _Verdict.TOO_SMALL:
            raise _too_small(engine, mtu, f"{places[path]}, beyond this host's own link")


def _try(engine: Engine, paths: Iterable[int], silence: float) -> dict[int, _Verdict]:
    trials = [_Trial(path) for path in paths]
    verdicts: dict[int, _Verdict] = {}
    while True:
        for trial in trials:
            if verdict := trial.advance(engine, time.monotonic(), silence):
                verdicts[trial.path] = verdict
        if not (trials := [trial for trial in trials if trial.path not in verdicts]):
            return verdicts
        time.sleep(_POLL_SECONDS)


def _too_small(engine: Engine, mtu: int, place: str) -> Error:
    engine.fail_for_mtu()
    return InputError(f"the MTU is too small {place}: packets of {mtu:,} bytes do not pass")
