"""Chooses how a collective travels. The choice never changes the result's bits."""

import math
from collections.abc import Mapping

# With fewer slots than this, most chunks find no slot, and queue up on their owners' links.
# `benchmarks/speed.py slots` measures it.
USEFUL_SLOTS = 4
# Below this the ring's extra hops cost more than its even load saves.
_RING_BYTES_PER_RANK = 4096
# Predictions are good to about a tenth, so a smaller gain is no reason to change.
_TIME_RATIO_TO_CHANGE = 0.9


def lacks_slots(slots: int, is_routed: bool) -> bool:
    """On a routed network a chunk without a slot costs no more than the ring would."""
    return slots < USEFUL_SLOTS and not is_routed


def prefers_ring(algorithm: str, is_short_of_slots: bool, size: int, tensor_bytes: int) -> bool:
    """This rank's vote. A call takes the ring if any rank votes for it, so votes may differ."""
    if algorithm in ("switch", "ring"):
        return algorithm == "ring"
    return is_short_of_slots and tensor_bytes >= size * _RING_BYTES_PER_RANK


def choose(seconds: Mapping[str, float], is_short_of_slots: bool, forces_plan: bool) -> str:
    """Picks "switch", "ring" or "plan" by the `seconds` predicted for each.

    Only sums have a prediction for the ring, and only sums need slots.
    """
    if forces_plan and "plan" in seconds:
        return "plan"
    best = "ring" if "ring" in seconds and is_short_of_slots else "switch"
    for other in ("ring", "plan"):
        if seconds.get(other, math.inf) < _TIME_RATIO_TO_CHANGE * seconds.get(best, math.inf):
            best = other
    return best
