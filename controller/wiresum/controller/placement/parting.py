"""Takes jobs off each other's links, where that costs none of them any speed.

Jobs that would each be faster on all the uplinks keep sharing them: each then has the whole of
them while the others compute.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from typing import TypeVar

from wiresum.controller.placement.loads import FabricLoad, Footprint, TrafficDemand
from wiresum.controller.placement.search import Search
from wiresum.controller.placement.trees import Forest

_Job = TypeVar("_Job")


def part(
    fabric: FabricLoad,
    jobs: Mapping[_Job, tuple[TrafficDemand, Forest, Footprint]],
    slots: Callable[[str], int],
) -> dict[_Job, Forest]:
    """Places the jobs afresh, and proposes that if fewer share a link. Leaves the fabric as it was.

    No link may fill beyond its rate by it, so rebalancing has no reason to undo it.
    """
    old = {job: footprint for job, (_, _, footprint) in jobs.items()}
    before = fabric.traffic.copy()
    for footprint in old.values():
        fabric.remove(footprint)
    forests, new = {}, {}
    for job, (demand, _, _) in jobs.items():
        forests[job] = Search(fabric, demand, slots).simplest()
        new[job] = fabric.footprint(demand, forests[job])
        fabric.add(new[job])
    filled = [
        end for own in new.values() for end in own.trunks if fabric.traffic[end] > before[end]
    ]
    overloads = any(fabric.load(end) > 1 for end in filled)
    for job in jobs:
        fabric.remove(new[job])
    meets_others = any(
        fabric.traffic[end] for job in jobs for end in new[job].trunks - old[job].trunks
    )
    for footprint in old.values():
        fabric.add(footprint)
    if (
        overloads
        or meets_others
        or any(_load_alone(fabric, new[job]) > _load_alone(fabric, old[job]) for job in jobs)
        or _sharing_pairs(new.values()) >= _sharing_pairs(old.values())
    ):
        return {}
    return {job: forest for job, forest in forests.items() if forest != jobs[job][1]}


def _load_alone(fabric: FabricLoad, own: Footprint) -> float:
    return max(traffic / fabric.network.rates[end] for end, traffic in own.traffic.items())


def _sharing_pairs(footprints: Iterable[Footprint]) -> int:
    return sum(not a.trunks.isdisjoint(b.trunks) for a, b in combinations(footprints, 2))
