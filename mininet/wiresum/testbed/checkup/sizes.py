"""Finds the largest packet that each of several paths carries, by probes that are answered."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from wiresum.rpc import interfaces

SMALLEST = 80
LARGEST = 9000  # No job sends more.
SILENCE_SECONDS = 3.0

_ROUND_SECONDS = 0.1
_SETTLED_SECONDS = 1.5
_GAP_SECONDS = 0.0002  # Spares a stock receive buffer.

_Target = TypeVar("_Target", bound=Hashable)


def interface_mtu(ip: str) -> int:
    """That of the interface that leads to `ip`, up to LARGEST."""
    import psutil

    try:
        source = interfaces.source_towards(ip)
    except OSError:
        return LARGEST  # Sending will fail too, and say why.
    states = psutil.net_if_stats()
    names = [name for name, ips in interfaces.own_addresses().items() if source in ips]
    return min([LARGEST, *(states[name.partition(":")[0]].mtu for name in names)])


def search(
    limits: Mapping[_Target, int],
    probe: Callable[[_Target, int], object],
    answered: Callable[[_Target], int],
) -> None:
    """Probes each target until its limit passes, or nothing larger has for a while.

    `answered` gives the largest size so far, or 0. Each round tries steps above it that double, so
    it at least halves the distance to the path's MTU, and a lost probe only costs a round.
    """
    best = dict.fromkeys(limits, 0)
    quiet_rounds = dict.fromkeys(limits, 0)
    while quiet_rounds:
        for target in quiet_rounds:
            steps = [best[target] + (1 << bit) for bit in range(14)] if best[target] else [SMALLEST]
            for size in [*(each for each in steps if each < limits[target]), limits[target]]:
                probe(target, size)
                time.sleep(_GAP_SECONDS)
        time.sleep(_ROUND_SECONDS)
        for target in list(quiet_rounds):
            earlier, best[target] = best[target], answered(target)
            quiet_rounds[target] = 0 if best[target] > earlier else quiet_rounds[target] + 1
            patience = _SETTLED_SECONDS if best[target] else SILENCE_SECONDS
            if best[target] >= limits[target] or quiet_rounds[target] * _ROUND_SECONDS >= patience:
                del quiet_rounds[target]
