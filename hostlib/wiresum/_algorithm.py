"""Chooses how a sum travels. The choice never changes the result's bits."""

# With fewer slots than this, most pieces miss the pool and pile up on the way to their owners.
# `benchmarks/speed.py slots` measures it.
USEFUL_SLOTS = 16
# Below this the ring's extra hops cost more than its even load saves.
_RING_BYTES_PER_RANK = 4096


def prefers_ring(algorithm: str, slots: int, size: int, tensor_bytes: int) -> bool:
    """This rank's vote. One vote for the ring carries, so the ranks need not vote alike."""
    if algorithm != "auto":
        return algorithm == "ring"
    return slots < USEFUL_SLOTS and tensor_bytes >= size * _RING_BYTES_PER_RANK
