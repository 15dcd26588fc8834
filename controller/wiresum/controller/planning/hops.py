"""Splits a checked schedule into each rank's hops, which are all that a worker needs of it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from wiresum import InputError
from wiresum.common.schedule import Schedule, Transfer
from wiresum.planner.checker.links import TOLERANCE
from wiresum.rpc import controller_pb2 as pb


def hops_by_rank(schedule: Schedule, job: int) -> list[list[pb.Hop]]:
    ranks = {host: rank for rank, host in enumerate(schedule.jobs[job].hosts)}
    transfers = {
        number: transfer
        for number, transfer in enumerate(schedule.transfers)
        if schedule.chunks[transfer.chunk].job == job
    }
    for transfer in transfers.values():
        _require_runnable(schedule, transfer, ranks)
    kept, edges = _results(schedule, transfers), _common_edges(transfers.values())
    _require_single_copies(transfers.values(), edges)
    hops: list[list[pb.Hop]] = [[] for _ in ranks]
    for number, transfer in transfers.items():
        chunk = schedule.chunks[transfer.chunk]
        start, stop = ((chunk.part + edges[edge]) / chunk.parts for edge in transfer.span)
        both = pb.Hop(number=number, block=chunk.block, start=start, stop=stop, add=transfer.add)
        source, target = ranks[transfer.path[0]], ranks[transfer.path[-1]]
        hops[source].append(pb.Hop(peer=target, sends=True, after=transfer.after))
        hops[target].append(pb.Hop(peer=source, kept=number in kept))
        for rank in (source, target):
            hops[rank][-1].MergeFrom(both)
    return hops


def _require_runnable(schedule: Schedule, transfer: Transfer, ranks: dict[str, int]) -> None:
    for end in (transfer.path[0], transfer.path[-1]):
        if end not in ranks:
            raise InputError(
                f"it has {end} store, copy or sum a chunk, which only the job's own hosts can: "
                "plan with --switches forward, on a topology without other hosts"
            )
    if transfer.path[0] == transfer.path[-1]:
        raise InputError(f"it has {transfer.path[0]} send a chunk to itself")
    if len(schedule.chunks[transfer.chunk].origins) > 1 and tuple(transfer.span) != (0, 1):
        raise InputError(f"it sends only a part of chunk {transfer.chunk}, which is a sum")


def _require_single_copies(transfers: Iterable[Transfer], edges: dict[float, float]) -> None:
    """Refuses a second copy, which would overwrite the first while that is being passed on."""
    copies = sorted(
        ((transfer.chunk, transfer.path[-1]), edges[transfer.span[0]], edges[transfer.span[1]])
        for transfer in transfers
        if not transfer.add
    )
    for (one, _, stop), (other, start, _) in itertools.pairwise(copies):
        if one == other and start < stop:
            raise InputError(f"it copies chunk {one[0]} to {one[1]} twice")


def _results(schedule: Schedule, transfers: dict[int, Transfer]) -> set[int]:
    """For each target of a sum, the terms that complete it there, or else one copy of it."""
    contributions: dict[int, int] = {}
    arriving: dict[tuple[int, str], list[int]] = defaultdict(list)
    for number, transfer in transfers.items():
        chunk = schedule.chunks[transfer.chunk]
        own = all(transfers[earlier].add for earlier in transfer.after)
        contributions[number] = own + sum(contributions[earlier] for earlier in transfer.after)
        if len(chunk.origins) > 1 and transfer.path[-1] in chunk.targets:
            arriving[transfer.chunk, transfer.path[-1]].append(number)
    results: set[int] = set()
    for (index, _), numbers in arriving.items():
        terms = [number for number in numbers if transfers[number].add]
        total = 1 + sum(contributions[number] for number in terms)
        is_complete = total == len(set(schedule.chunks[index].origins))
        results.update(terms if is_complete else [n for n in numbers if n not in terms][:1])
    return results


def _common_edges(transfers: Iterable[Transfer]) -> dict[float, float]:
    """Maps the spans' ends that the checker takes as equal to one value, so no byte is missed."""
    groups: list[list[float]] = []
    for edge in sorted({0.0, 1.0, *(edge for transfer in transfers for edge in transfer.span)}):
        if not groups or edge - groups[-1][-1] > 2 * TOLERANCE:
            groups.append([])
        groups[-1].append(edge)
    return {edge: 1.0 if 1.0 in group else group[0] for group in groups for edge in group}
