"""Looks for new trees for a few jobs at once, since one may have to make room for another."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from wiresum.controller.placement.exchange import exchange
from wiresum.controller.placement.loads import FabricLoad, Footprint, TrafficDemand
from wiresum.controller.placement.search import REAL_GAIN, Search
from wiresum.controller.placement.striping import STEEPNESS
from wiresum.controller.placement.trees import Forest, Tree

_ROUNDS = 3

_Job = TypeVar("_Job")


class Rebalancer(Generic[_Job]):
    """Tries moves on the fabric, and leaves it as it was.

    Moves are proposed only if they lighten the worst of the links that they change. The fabric's
    loads, sorted, then always fall, so no sequence of moves can lead back to where it began.
    """

    def __init__(
        self,
        fabric: FabricLoad,
        jobs: Mapping[_Job, tuple[TrafficDemand, Forest, Footprint]],
        slots: Callable[[str], int],
    ) -> None:
        self._fabric = fabric
        self._slots = slots
        self._demands = {job: demand for job, (demand, _, _) in jobs.items()}
        self._before = {job: (forest, footprint) for job, (_, forest, footprint) in jobs.items()}
        self._now = dict(self._before)
        self._shortlists: dict[_Job, list[Tree]] = {job: [] for job in jobs}
        self._traffic_before = fabric.traffic.copy()

    def moves(self) -> dict[_Job, Forest]:
        for _ in range(_ROUNDS):
            if not sum(map(self._improve, self._demands)):
                break
        self._exchange()
        for job in reversed(self._moved()):
            self._spare(job)
        before, after = self._worst_changed()
        moves = {job: self._now[job][0] for job in self._moved()}
        for job in moves:
            self._put(job, *self._before[job])
        return moves if after * REAL_GAIN <= before else {}

    def _moved(self) -> list[_Job]:
        return [job for job, (forest, _) in self._now.items() if forest != self._before[job][0]]

    def _improve(self, job: _Job) -> bool:
        fabric, demand, (forest, old) = self._fabric, self._demands[job], self._now[job]
        fabric.remove(old)
        forest, trees = Search(fabric, demand, self._slots).lightest(forest)
        self._shortlists[job] += [tree for tree in trees if tree not in self._shortlists[job]]
        new = fabric.footprint(demand, forest)
        ends = [end for end in old.traffic | new.traffic if old.traffic[end] != new.traffic[end]]
        was, would_be = (
            sum(fabric.load(end, footprint.traffic[end]) ** STEEPNESS for end in ends)
            for footprint in (old, new)
        )
        fabric.add(old)
        if better := would_be < 0.99 * was:
            self._put(job, forest, new)
        return better

    def _exchange(self) -> None:
        fabric, tried, worst = self._fabric, dict(self._now), self._worst()
        for _, footprint in tried.values():
            fabric.remove(footprint)
        forests = exchange(fabric, [(self._demands[j], self._shortlists[j]) for j in tried])
        for _, footprint in tried.values():
            fabric.add(footprint)
        for job, forest in zip(tried, forests or (), strict=False):
            self._put(job, forest, fabric.footprint(self._demands[job], forest))
        if self._worst() >= worst:
            for job, placed in tried.items():
                self._put(job, *placed)

    def _worst(self) -> float:
        return max(self._fabric.load(end) for _, own in self._now.values() for end in own.traffic)

    def _spare(self, job: _Job) -> None:
        """Leaves a job where it was, if the others' moves do as well without its own."""
        tried, (before, after) = self._now[job], self._worst_changed()
        self._put(job, *self._before[job])
        still_before, still_after = self._worst_changed()
        if still_before < before or still_after > after:
            self._put(job, *tried)

    def _put(self, job: _Job, forest: Forest, footprint: Footprint) -> None:
        self._fabric.remove(self._now[job][1])
        self._fabric.add(footprint)
        self._now[job] = forest, footprint

    def _worst_changed(self) -> tuple[float, float]:
        """The worst load among the links that the moves change: before them, and after."""
        old, new, rates = self._traffic_before, self._fabric.traffic, self._fabric.network.rates
        ends = [end for end in new if new[end] != old[end]]
        return (
            max((old[end] / rates[end] for end in ends), default=0),
            max((new[end] / rates[end] for end in ends), default=0),
        )
