"""Remembers where the jobs are, and says where one should go."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from wiresum.controller.core.jobs import JobState, ManagedJob, watched
from wiresum.controller.core.memory import SwitchMemory
from wiresum.controller.placement.loads import FabricLoad, Footprint, TrafficDemand
from wiresum.controller.placement.parting import part
from wiresum.controller.placement.rebalancing import Rebalancer
from wiresum.controller.placement.search import REAL_GAIN, Search
from wiresum.controller.placement.trees import Forest
from wiresum.controller.topology import Host, Link
from wiresum.controller.topology.network import Network

# A job that was moved for the sake of load stays put this long, whatever comes and goes.
REST_SECONDS = 30.0
_JOBS_MOVED_TOGETHER = 4


class Placer:
    """Keeps the fabric's load up with the jobs' layouts, and proposes trees and moves."""

    def __init__(self, network: Network, memory: Mapping[str, SwitchMemory]) -> None:
        self.fabric = FabricLoad(network)
        self._network = network
        self._memory = memory
        self._footprints: dict[ManagedJob, Footprint] = {}
        self._moved_at: dict[ManagedJob, float] = {}
        self._settled: set[ManagedJob] = set()  # no move would help these, as things stand
        self._as_far_apart: set[ManagedJob] = set()  # as these can be from the others

    def demand(self, hosts: Sequence[Host], window: int, *, sums: bool = True) -> TrafficDemand:
        """A new job's demand. Its window may still shrink. `sums` is as in `ManagedJob`."""
        return TrafficDemand(hosts, window, lambda s: sums and self._memory[s].offer(window) > 0)

    def place(self, hosts: Sequence[Host], window: int, *, sums: bool = True) -> Forest:
        """The trees for a new job whose domain d is on `hosts[d]`. Changes nothing."""
        demand = self.demand(hosts, window, sums=sums)
        forest = Search(self.fabric, demand, self._slots).simplest()
        # A full switch shrinks the window, which must keep a position for each stripe.
        full = [self._memory[switch] for switch in forest.switches if not demand.merges(switch)]
        smallest = min((memory.window_to_await(window) for memory in full), default=window)
        if smallest < len(forest.stripes):
            return Search(self.fabric, replace(demand, window=1), self._slots).simplest()
        return forest

    def place_again(self, job: ManagedJob) -> Forest:
        """The trees that a job would get if it came now. Changes nothing."""
        self.fabric.remove(self._footprints[job])
        forest = Search(self.fabric, self._demand_of(job), self._slots).simplest()
        self.fabric.add(self._footprints[job])
        return forest

    def record(self, job: ManagedJob) -> None:
        """Takes note of a job's layout, new or changed."""
        layout = job.placed
        demand = TrafficDemand(
            layout.domain_hosts, layout.window, layout.first_tickets.__contains__
        )
        old, new = self._footprints.get(job), self.fabric.footprint(demand, layout.forest)
        if old is not None:
            self.fabric.remove(old)
        self.fabric.add(new)
        self._footprints[job] = new
        if new != old:
            self.reconsider()

    def forget(self, job: ManagedJob) -> None:
        self.fabric.remove(self._footprints.pop(job))
        self._moved_at.pop(job, None)
        self.reconsider()

    def reconsider(self) -> None:
        """Says that the fabric has changed, so that moves are worth another look."""
        self._settled.clear()
        self._as_far_apart.clear()

    def faults_in(self, forest: Forest) -> list[Link]:
        faulty = self._network.faulty_ends
        return list(dict.fromkeys(faulty[end] for end in forest.uplinks if end in faulty))

    def rebalance(self, now: float) -> dict[ManagedJob, Forest]:
        """The moves, to be made together, that help the job which is worst off. Often none.

        Once no job can be helped, they part jobs that share a link without need.
        """
        for job in [job for job, at in self._moved_at.items() if now - at >= REST_SECONDS]:
            del self._moved_at[job]
            self.reconsider()
        movable = [
            job
            for job in watched(self._footprints)
            if job.state is JobState.RUNNING and job.sums and job not in self._moved_at
        ]
        waiting = [job for job in movable if job not in self._settled]
        moves = self._into_switches(waiting) or self._off_busy_links(waiting, movable)
        if not moves and self._settled.issuperset(movable):
            moves = self._apart(movable)
        self._moved_at.update(dict.fromkeys(moves, now))
        return moves

    def _into_switches(self, jobs: list[ManagedJob]) -> dict[ManagedJob, Forest]:
        """A job whose root has no room for it moves to a root that has."""
        for job in jobs:
            merges = self._demand_of(job).merges
            if not all(map(merges, job.placed.forest.roots)):
                if all(map(merges, (forest := self.place_again(job)).roots)):
                    return {job: forest}
                self._settled.add(job)
        return {}

    def _off_busy_links(
        self, waiting: list[ManagedJob], movable: list[ManagedJob]
    ) -> dict[ManagedJob, Forest]:
        held_back = {job: load for job in waiting if (load := self._bottleneck(job))}
        self._settled.update(job for job in waiting if job not in held_back)
        if not held_back:
            return {}
        worst = max(held_back, key=held_back.__getitem__)
        self._settled.add(worst)
        ends = self._footprints[worst].traffic.keys()
        switches = {switch for switch, _ in ends}

        def closeness(job: ManagedJob) -> tuple[bool, float, int]:
            own = self._footprints[job].traffic.keys()
            shared = max(map(self.fabric.load, ends & own), default=0)
            return job is worst, shared, sum(switch in switches for switch, _ in own)

        group = self._group(sorted(movable, key=closeness, reverse=True))
        return Rebalancer(self.fabric, group, self._slots).moves()

    def _apart(self, movable: list[ManagedJob]) -> dict[ManagedJob, Forest]:
        """Tries to part one job from those that it shares a link with."""
        for job in movable:
            if job in self._as_far_apart:
                continue
            self._as_far_apart.add(job)
            own = self._footprints[job]
            if all(self.fabric.traffic[end] == own.traffic[end] for end in own.trunks):
                continue
            met = (j for j in movable if j is not job and own.trunks & self._footprints[j].trunks)
            group = self._group([job, *met])
            self._as_far_apart.update(group)
            return part(self.fabric, group, self._slots)
        return {}

    def _group(
        self, jobs: list[ManagedJob]
    ) -> dict[ManagedJob, tuple[TrafficDemand, Forest, Footprint]]:
        """As many of the first jobs as may move together."""
        return {
            job: (self._demand_of(job), job.placed.forest, self._footprints[job])
            for job in jobs[:_JOBS_MOVED_TOGETHER]
        }

    def _bottleneck(self, job: ManagedJob) -> float:
        """The job's worst load, if that is clearly above its hosts'; otherwise 0."""
        worst = max(map(self.fabric.load, self._footprints[job].traffic))
        floor = self.fabric.host_load(job.placed.domain_hosts, joining=False)
        return worst if worst >= floor * REAL_GAIN else 0

    def _demand_of(self, job: ManagedJob) -> TrafficDemand:
        """A job that moves keeps its window, and its tickets where it stays."""
        tickets, window = job.placed.first_tickets, job.placed.window

        def merges(switch: str) -> bool:
            return switch in tickets or (job.sums and self._memory[switch].has_room(window))

        return TrafficDemand(job.placed.domain_hosts, window, merges)

    def _slots(self, switch: str) -> int:
        return self._memory[switch].slots
