"""The collectives that can be timed: the traffic that each needs, and its right answer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from numpy.typing import DTypeLike

from wiresum.bench.values import Movement, Reduction, Route, Workload, part

Factor = Callable[[int], float]
"""A multiple of the tensor's size, given the number of ranks."""


@dataclass(frozen=True, kw_only=True)
class Collective:
    workload: Callable[[int, int, DTypeLike, str], Workload]
    """Makes a rank's inputs and checks its results, given rank, size, datatype and operator."""
    bus: Factor
    """Turns algorithm bandwidth into bus bandwidth, as nccl-tests does."""
    busiest_link: Mapping[str, Factor]
    """What each library's best algorithm moves over the busiest host link, in one direction."""
    least_received: Factor
    """What must reach all the hosts together, whatever the algorithm."""
    reduces: bool = False
    is_cut: bool = False
    """Whether the tensor has an equal part for each rank."""
    in_place: bool = True
    """If not, a call's tensor is twice as long: the input, and then room for the output."""
    same_everywhere: bool = False

    def fitting(self, count: int, ranks: int) -> int:
        return max(count - count % ranks, ranks) if self.is_cut else count


def _ring(ranks: int) -> float:
    return 2 * (ranks - 1) / ranks


def _whole(ranks: int) -> float:
    return 1


def _others_parts(ranks: int) -> float:
    return (ranks - 1) / ranks


def _links(ours: Factor, gloo: Factor | None = None) -> dict[str, Factor]:
    return {"wiresum": ours, "gloo": gloo or ours, "mpi": gloo or ours}


def _broadcast(rank: int, size: int, length: int) -> list[Route]:
    return [Route(slice(0, length), 0, 0)]


def _allgather(rank: int, size: int, length: int) -> list[Route]:
    return [Route(own := part(peer, size, length), peer, own.start) for peer in range(size)]


def _gather(rank: int, size: int, length: int) -> list[Route]:
    return _allgather(rank, size, length) if rank == 0 else []


def _scatter(rank: int, size: int, length: int) -> list[Route]:
    return [Route(own := part(rank, size, length), 0, own.start)]


def _alltoall(rank: int, size: int, length: int) -> list[Route]:
    start = part(rank, 2 * size, length).start
    return [Route(part(size + peer, 2 * size, length), peer, start) for peer in range(size)]


def _sendrecv(rank: int, size: int, length: int) -> list[Route]:
    return [Route(part(1, 2, length), (rank - 1) % size, 0)]


# Rank 0 is the root. In sendrecv each rank sends to the next.
COLLECTIVES = {
    "allreduce": Collective(
        workload=Reduction,
        bus=_ring,
        busiest_link=_links(_whole, _ring) | {"ps": lambda n: n - 1},
        least_received=lambda n: n,
        reduces=True,
        same_everywhere=True,
    ),
    "reduce": Collective(
        workload=partial(Reduction, kept=lambda rank, _, length: slice(0, 0 if rank else length)),
        bus=_whole,
        busiest_link=_links(_whole, _ring),
        least_received=lambda n: n - 1,
        reduces=True,
    ),
    "reduce_scatter": Collective(
        workload=partial(Reduction, kept=part),
        bus=_others_parts,
        busiest_link=_links(_whole, _ring) | {"mpi": _others_parts},
        least_received=lambda n: n - 1,
        reduces=True,
        is_cut=True,
    ),
    "broadcast": Collective(
        workload=partial(Movement, routes=_broadcast),
        bus=_whole,
        busiest_link=_links(_whole, lambda n: math.ceil(math.log2(n))),
        least_received=lambda n: n - 1,
        same_everywhere=True,
    ),
    "allgather": Collective(
        workload=partial(Movement, routes=_allgather),
        bus=_others_parts,
        busiest_link=_links(_others_parts),
        least_received=lambda n: n - 1,
        is_cut=True,
        same_everywhere=True,
    ),
    "alltoall": Collective(
        workload=partial(Movement, routes=_alltoall),
        bus=_others_parts,
        busiest_link=_links(_others_parts),
        least_received=lambda n: n - 1,
        is_cut=True,
        in_place=False,
    ),
    "gather": Collective(
        workload=partial(Movement, routes=_gather),
        bus=_others_parts,
        busiest_link=_links(_others_parts),
        least_received=_others_parts,
        is_cut=True,
    ),
    "scatter": Collective(
        workload=partial(Movement, routes=_scatter),
        bus=_others_parts,
        busiest_link=_links(_others_parts),
        least_received=_others_parts,
        is_cut=True,
    ),
    "sendrecv": Collective(
        workload=partial(Movement, routes=_sendrecv),
        bus=_whole,
        busiest_link=_links(_whole),
        least_received=lambda n: n,
        in_place=False,
    ),
}
