"""The collectives that can be timed: the traffic that each needs, and its right answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from wiresum.bench.values import Reduction, Workload

Factor = Callable[[int], float]
"""A multiple of the tensor's size, given the number of ranks."""


@dataclass(frozen=True, kw_only=True)
class Collective:
    workload: Callable[[int, int, str, str], Workload]
    """Makes a rank's inputs and checks its results, given rank, size, datatype and operator."""
    bus: Factor
    """Turns algorithm bandwidth into bus bandwidth, as nccl-tests does."""
    busiest_link: Mapping[str, Factor]
    """What each library's best algorithm moves over the busiest host link, in one direction."""
    least_received: Factor
    """What must reach all the hosts together, whatever the algorithm."""


def _ring(ranks: int) -> float:
    return 2 * (ranks - 1) / ranks


COLLECTIVES = {
    "allreduce": Collective(
        workload=Reduction,
        bus=_ring,
        busiest_link={"wiresum": lambda n: 1, "gloo": _ring, "mpi": _ring, "ps": lambda n: n - 1},
        least_received=lambda n: n,
    ),
}
