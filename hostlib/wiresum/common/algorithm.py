"""Chooses how a collective travels. The choice never changes the result's bits."""

import math
from collections.abc import Mapping

# With fewer slots than this, most pieces miss the pool and pile up on the way to their owners.
# `benchmarks/speed.py slots` measures it.
USEFUL_SLOTS = 4
# Below this the ring's extra hops cost more than its even load saves.
_RING_BYTES_PER_RANK = 4096
# Predictions are good to about a tenth, so a smaller gain is no reason to change.
_WORTHWHILE = 0.9


def prefers_ring(algorithm: str, slots: int, size: int, tensor_bytes: int) -> bool:
    """This rank's vote. One vote for the ring carries, so the ranks need not vote alike."""
    if algorithm in ("switch", "ring"):
        return algorithm == "ring"
    return slots < USEFUL_SLOTS and tensor_bytes >= size * _RING_BYTES_PER_RANK


def choose(seconds: Mapping[str, float], slots: int, forces_plan: bool) -> str:
    """Picks by predicted time. Only sums have a time for the ring, and only they need slots."""
    if forces_plan and "plan" in seconds:
        return "plan"
    usual = "ring" if "ring" in seconds and slots < USEFUL_SLOTS else "switch"
    for rival in ("ring", "plan"):
        if seconds.get(rival, math.inf) < _WORTHWHILE * seconds.get(usual, math.inf):
            usual = rival
    return usual
