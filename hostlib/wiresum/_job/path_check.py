"""Checks, as a rank joins, that a packet of full size crosses the fabric.

The engine sends echoes in pairs: one of full size, and one of a header alone. If the full one comes
through, the path is good. If only the small ones do, some MTU on the path is too small.
"""

import errno
import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from wiresum._engine import Engine
from wiresum._errors import DeadlineError, Error, InputError
from wiresum._job.controller import ControllerMembership
from wiresum.common.failures import Cause, describe_errno
from wiresum.p4 import BLOCK_BYTES, ETHERNET_BYTES, FRAME_OVERHEAD_BYTES

_TO_OWN_SWITCH, _TO_NEXT_RANK, _FROM_TREE = range(3)  # The paths of native/engine/echo.h.
# Random loss hits both sizes alike, so the chance that it lets this many small echoes through and
# no full one is at most 2 ** -32.
_SMALL_ECHOES_AS_PROOF = 32
_SHORTEST_RETRY_SECONDS = 0.015
_LONGEST_RETRY_SECONDS = 0.25
_POLL_SECONDS = 0.001
_SWITCH_TIMEOUT = 10.0  # A switch may be restarting.
_PEER_TIMEOUT = 3.0  # A peer may only be stopped, so the check passes without its reply.
_TRANSIENT_ERRORS = (0, errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENOBUFS, errno.ENOMEM)


class _Result(Enum):
    PASSES = auto()
    TOO_SMALL = auto()
    REFUSED = auto()
    NO_REPLY = auto()


@dataclass
class _Probe:
    path: int
    small: int = 0
    sent_at: float = 0.0
    wait: float = 0.0
    unanswered: float = 0.0  # Adds up the waits, so time that this process was stopped is left out.

    def advance(self, engine: Engine, now: float, limit: float) -> _Result | None:
        """Sends another pair of echoes if one is due. Returns the result, once there is one."""
        small, full, has_no_peer, error = engine.echoes(self.path)
        if full or has_no_peer:
            return _Result.PASSES
        if self.path == _TO_OWN_SWITCH and error not in _TRANSIENT_ERRORS:
            return _Result.REFUSED
        if small >= _SMALL_ECHOES_AS_PROOF:
            return _Result.TOO_SMALL
        if small > self.small:
            self.small, self.unanswered, self.wait = small, 0.0, _SHORTEST_RETRY_SECONDS
        if now >= self.sent_at + self.wait:
            self.unanswered += self.wait
            if self.unanswered >= limit:
                return _Result.NO_REPLY
            engine.send_echoes(self.path)
            self.sent_at = now
            self.wait = min(max(2 * self.wait, _SHORTEST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        return None


def check_paths(
    engine: Engine, membership: ControllerMembership, size: int, timeout: float
) -> None:
    """Tries this host's own link, then the route to the next rank and each of the job's trees."""
    if not any(membership.domains):
        return  # All the ranks share memory, so nothing crosses the fabric.
    if membership.routing:
        membership.routing.find_sites(engine, timeout, lambda rank: rank in membership.lost)
        return
    rank, host = membership.rank, f"host {membership.host}"
    mtu = membership.blocks * BLOCK_BYTES + FRAME_OVERHEAD_BYTES - ETHERNET_BYTES
    limit = min(timeout, _SWITCH_TIMEOUT)
    result = _probe_paths(engine, [_TO_OWN_SWITCH], limit)[_TO_OWN_SWITCH]
    error = engine.echoes(_TO_OWN_SWITCH)[3]
    if result is _Result.TOO_SMALL:
        raise _too_small(engine, mtu, f"between {host} and its switch")
    if result is _Result.REFUSED and error == errno.EMSGSIZE:
        raise _too_small(engine, mtu, f"at the interface of {host} ({describe_errno(error)})")
    if result is _Result.REFUSED:
        raise InputError(f"{host} cannot send to the fabric: {describe_errno(error)}")
    if result is _Result.NO_REPLY:
        cause = describe_errno(error) if error else "check its port and mac in the topology"
        raise DeadlineError(
            f"no packet of {host} came back from its switch in {limit:g} s: {cause}"
        )

    places = {_TO_NEXT_RANK: f"between {host} and rank {(rank + 1) % size}"}
    for stripe in membership.tree_stripes:
        places[_FROM_TREE + stripe] = f"in the job's tree, between rank 0 and {host}"
    for path, result in _probe_paths(engine, places, min(timeout, _PEER_TIMEOUT)).items():
        if result is _Result.TOO_SMALL:
            raise _too_small(engine, mtu, f"{places[path]}, beyond this host's own link")


def _probe_paths(engine: Engine, paths: Iterable[int], limit: float) -> dict[int, _Result]:
    probes = [_Probe(path) for path in paths]
    results: dict[int, _Result] = {}
    while True:
        for probe in probes:
            if result := probe.advance(engine, time.monotonic(), limit):
                results[probe.path] = result
        if not (probes := [probe for probe in probes if probe.path not in results]):
            return results
        time.sleep(_POLL_SECONDS)


def _too_small(engine: Engine, mtu: int, place: str) -> Error:
    engine.abort(Cause.MTU_TOO_SMALL)
    return InputError(f"the MTU is too small {place}: packets of {mtu:,} bytes do not pass")
