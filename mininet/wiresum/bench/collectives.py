"""The collectives that can be timed: the traffic that each needs, and its right answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from wiresum.bench.layout import Flow, Layout
from wiresum.bench.values import Movement, Reduction, Route, Workload, part

Factor = Callable[[int], float]
"""A multiple of the tensor's size, given the number of ranks."""
Load = Callable[[Layout], float]
"""A multiple of the tensor's size, given where the ranks are."""
Pattern = Callable[[int], list[Flow]]
"""An algorithm's messages, given the number of ranks."""


@dataclass(frozen=True, kw_only=True)
class Collective:
    workload: Callable[..., Workload]
    """Makes a rank's inputs and checks its results, given rank, size, datatype and operator."""
    bus: Factor
    """Turns algorithm bandwidth into bus bandwidth, as nccl-tests does."""
    busiest_link: Mapping[str, Load]
    """What each library's best algorithm moves over the busiest host link, in one direction."""
    least_received: Load
    """What must reach all the hosts together, whatever the algorithm."""
    load_if_hosts_reduce: Load | None = None
    """For a reduction, our busiest link where the switches cannot do the arithmetic."""
    is_cut: bool = False
    """Whether the tensor has an equal part for each rank."""
    in_place: bool = True
    """If not, a call's tensor is twice as long: the input, and then room for the output."""
    same_everywhere: bool = False

    @property
    def reduces(self) -> bool:
        return self.load_if_hosts_reduce is not None

    def fitting(self, count: int, ranks: int) -> int:
        return max(count - count % ranks, ranks) if self.is_cut else count


def _ring(ranks: int) -> float:
    return 2 * (ranks - 1) / ranks


def _whole(ranks: int) -> float:
    return 1


def _others_parts(ranks: int) -> float:
    return (ranks - 1) / ranks


def _round_ring(ranks: int, tensors: float = 1) -> list[Flow]:
    return [(rank, (rank + 1) % ranks, tensors) for rank in range(ranks)]


def _ring_once(ranks: int) -> list[Flow]:
    return _round_ring(ranks, _others_parts(ranks))


def _ring_twice(ranks: int) -> list[Flow]:
    return _round_ring(ranks, _ring(ranks))


def _parts_to_root(ranks: int) -> list[Flow]:
    return [(rank, 0, 1 / ranks) for rank in range(ranks)]


def _ring_then_root(ranks: int) -> list[Flow]:
    return _ring_once(ranks) + _parts_to_root(ranks)


def _wholes_to_root(ranks: int) -> list[Flow]:
    return [(rank, 0, 1) for rank in range(ranks)]


def _binomial_tree(ranks: int) -> list[Flow]:
    return [(rank - (1 << rank.bit_length() - 1), rank, 1) for rank in range(1, ranks)]


def _parts_to_all(ranks: int) -> list[Flow]:
    return [(sender, receiver, 1 / ranks) for sender in range(ranks) for receiver in range(ranks)]


def _among_ranks(pattern: Pattern) -> Load:
    """For an algorithm that pays no heed to hosts."""
    return lambda layout: layout.busiest_link(pattern(layout.ranks))


def _among_hosts(pattern: Pattern) -> Load:
    """For an algorithm in which one rank speaks for each host."""
    return lambda layout: _among_ranks(pattern)(Layout([str(n) for n in range(layout.hosts)]))


def _once(layout: Layout) -> float:
    return min(layout.hosts - 1, 1)


def _other_hosts(layout: Layout) -> float:
    return layout.hosts - 1


def _other_hosts_parts(layout: Layout) -> float:
    return 1 - min(layout.ranks_by_host) / layout.ranks


def _links(ours: Load, gloo: Load, mpi: Load) -> dict[str, Load]:
    return {"wiresum": ours, "gloo": gloo, "mpi": mpi, "mpi-shm": mpi}


def _direct(routes: Callable[[int, int, int], list[Route]], pattern: Pattern) -> Collective:
    """A collective in which every library sends each part straight to the rank that needs it."""
    return Collective(
        workload=partial(Movement, routes=routes),
        bus=_others_parts,
        busiest_link=_links(*[_among_ranks(pattern)] * 3),
        least_received=lambda layout: layout.received(pattern(layout.ranks)),
        is_cut=True,
    )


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
        busiest_link=_links(_once, _among_ranks(_ring_twice), _among_hosts(_ring_twice))
        | {"ps": _among_ranks(_wholes_to_root)},
        least_received=lambda layout: layout.hosts * _once(layout),
        load_if_hosts_reduce=_among_hosts(_ring_twice),
        same_everywhere=True,
    ),
    "reduce": Collective(
        workload=partial(Reduction, kept=lambda rank, _, length: slice(0, 0 if rank else length)),
        bus=_whole,
        busiest_link=_links(_once, _among_ranks(_ring_then_root), _once),
        least_received=_other_hosts,
        load_if_hosts_reduce=_among_hosts(_ring_then_root),
    ),
    "reduce_scatter": Collective(
        workload=partial(Reduction, kept=part),
        bus=_others_parts,
        busiest_link=_links(_other_hosts_parts, _among_ranks(_ring_twice), _other_hosts_parts),
        least_received=_other_hosts,
        load_if_hosts_reduce=_other_hosts_parts,
        is_cut=True,
    ),
    "broadcast": Collective(
        workload=partial(Movement, routes=_broadcast),
        bus=_whole,
        busiest_link=_links(_once, _among_ranks(_binomial_tree), _once),
        least_received=_other_hosts,
        same_everywhere=True,
    ),
    "allgather": Collective(
        workload=partial(Movement, routes=_allgather),
        bus=_others_parts,
        busiest_link=_links(_other_hosts_parts, _among_ranks(_ring_once), _other_hosts_parts),
        least_received=_other_hosts,
        is_cut=True,
        same_everywhere=True,
    ),
    "alltoall": replace(_direct(_alltoall, _parts_to_all), in_place=False),
    "gather": _direct(_gather, _parts_to_root),
    "scatter": _direct(_scatter, _parts_to_root),  # The same loads, in the other direction.
    "sendrecv": replace(_direct(_sendrecv, _round_ring), bus=_whole, is_cut=False, in_place=False),
}
