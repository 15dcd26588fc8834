"""Finds trees for one job, given what all the others load."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import groupby, starmap
from typing import NamedTuple

from wiresum.controller.placement.growth import Growth, Price
from wiresum.controller.placement.loads import FabricLoad, TrafficDemand, junctions, streams
from wiresum.controller.placement.screening import Screen
from wiresum.controller.placement.striping import STEEPNESS, Allocation, StripeAllocator
from wiresum.controller.placement.trees import MAX_STRIPES, Forest, Tree
from wiresum.controller.topology.network import FAULT_HOPS, End

# More trees, or a move, must lighten the worst link by this factor.
REAL_GAIN = 1.05

# These bound the work for one job, however large the fabric is.
_ROOTS = 64
_UNSCREENED_ROOTS = 16
_DETOUR_STEPS = 2_000
_ROUNDS = 24
_IDLE_CANDIDATES = 16


class _Cost(NamedTuple):
    """How good a tree is for the whole job. Less is better, and earlier fields count first."""

    faults: int
    sums_on_hosts: bool
    worst_load: float
    streams: int
    depth: int
    shared: int  # the links that other jobs use too
    crowding: float  # stripes for each slot, on the switches that sum
    strain: float  # the sum of its links' loads to the power of STEEPNESS


@dataclass(frozen=True)
class _Candidate:
    tree: Tree
    streams: dict[End, int]
    cost: _Cost


class Search:
    """Grows candidate trees from many roots, and picks one or spreads the stripes over several.

    `fabric` must not hold the job itself. `slots` gives the size of a switch's pool.
    """

    def __init__(
        self, fabric: FabricLoad, demand: TrafficDemand, slots: Callable[[str], int]
    ) -> None:
        self._fabric = fabric
        self._network = fabric.network
        self._demand = TrafficDemand(demand.hosts, demand.window, cache(demand.merges))
        self._slots = cache(slots)
        self._racks = list(dict.fromkeys(host.switch for host in demand.hosts))
        self._stream_rate = fabric.stream_rate(demand.hosts)
        self._floor = fabric.host_load(demand.hosts, joining=True)
        self._stripes = demand.stripes
        self._pool: dict[frozenset[tuple[End, int]], _Candidate] = {}
        self._central, nearest = self._roots()
        self._detour_roots = nearest[: _DETOUR_STEPS // self._detour_cost()]

    def simplest(self) -> Forest:
        """One tree, unless a link between switches would hold the job back and more trees help."""
        best = self._best_tree()
        if best.cost.worst_load <= self._floor or best.cost.sums_on_hosts:
            return Forest((best.tree,))
        candidates, finest = self._spread([], [])
        if finest.worst * REAL_GAIN > best.cost.worst_load:
            return Forest((best.tree,))
        allocator = self._allocator(candidates)
        coarser = (
            allocator.allocate(1 << bits) for bits in range(1, self._stripes.bit_length() - 1)
        )
        return _forest(candidates, next((d for d in coarser if d.worst <= finest.worst), finest))

    def lightest(self, present: Forest) -> tuple[Forest, list[Tree]]:
        """The trees that strain the links least, and a shortlist with the runners-up."""
        best = self._best_tree()
        if best.cost.sums_on_hosts:
            return present, list(present.trees)
        kept, allocated = [], []
        for number, tree in enumerate(present.trees):
            if (candidate := self._consider(tree)).cost[:2] == best.cost[:2]:
                kept.append(candidate)
                allocated.append(int(present.share(number) * self._stripes))
        candidates, allocation = self._spread(kept, allocated)
        return _forest(candidates, allocation), [candidate.tree for candidate in candidates]

    def _roots(self) -> tuple[list[str], list[str]]:
        """The most central switches that can sum the job, and all that can, the nearest first."""
        distances = [self._network.distances(rack) for rack in self._racks]
        reach = {}
        for switch, hosts in self._network.hosts_on.items():
            hops = [distance[switch] for distance in distances]
            total = sum(hops)
            reach[switch] = total // FAULT_HOPS, max(hops), bool(hosts), total
        fewest_faults = min(reach.values())[0]
        usable = [s for s in sorted(reach, key=reach.__getitem__) if reach[s][0] == fewest_faults]
        able = [switch for switch in usable if self._demand.merges(switch)] or usable[:1]
        _, central = next(groupby(able, key=lambda switch: reach[switch][1]))
        return sorted(central, key=lambda s: (reach[s], self._fabric.sums[s]))[:_ROOTS], able

    def _detour_cost(self) -> int:
        return max(1, len(self._network.topology.links)) * len(self._racks)

    def _best_tree(self) -> _Candidate:
        price = self._price({}, self._stream_rate)
        if len(self._central) <= _UNSCREENED_ROOTS:
            self._grow(self._central, price, detours=False)
        else:
            screen = Screen(
                self._fabric, self._racks, self._central, self._stream_rate, self._floor
            )
            self._grow(screen.free_roots(), price, detours=False)
            if self._is_held_back():
                self._grow(screen.sharing_roots(self._stripes), price, detours=False)
        if self._is_held_back():
            self._grow(self._detour_roots, price, detours=True)
        return self._ranked()[0]

    def _is_held_back(self) -> bool:
        """Whether a link between switches would limit the job on its best tree so far."""
        return not self._pool or self._ranked()[0].cost.worst_load > self._floor

    def _spread(
        self, used: list[_Candidate], allocated: list[int]
    ) -> tuple[list[_Candidate], Allocation]:
        """Allocates the stripes to trees, and improves that in rounds.

        In each round one tree gives up a stripe, new trees are grown around the load that remains,
        and the stripes are allocated again.
        """
        stripe = self._stream_rate / self._stripes
        candidates = used + self._idle(used)[:_IDLE_CANDIDATES]
        allocation, fruitless = self._allocator(candidates).allocate(self._stripes, allocated), 0
        for turn in range(_ROUNDS if self._detour_roots else 1):
            used = [c for c, count in zip(candidates, allocation.counts, strict=True) if count]
            if allocation.worst <= self._floor or fruitless > len(used):
                break
            lifted = used[turn % len(used)].streams
            rest = {
                end: rate - lifted.get(end, 0) * stripe for end, rate in allocation.traffic.items()
            }
            price = self._price(rest, stripe)
            roots = self._detour_roots or dict.fromkeys(
                next(iter(c.tree)) for c in used if self._has_other_paths(c.tree)
            )
            if not roots and len(candidates) == len(self._pool):
                break
            self._grow(roots, price, detours=bool(self._detour_roots), turn=turn)
            idle = sorted(self._idle(used), key=lambda c: sum(starmap(price, c.streams.items())))
            wider = used + idle[:_IDLE_CANDIDATES]
            again = self._allocator(wider).allocate(
                self._stripes, [n for n in allocation.counts if n]
            )
            fruitless = 0 if again.strain < 0.99 * allocation.strain else fruitless + 1
            candidates, allocation = wider, again
        return candidates, allocation

    def _has_other_paths(self, tree: Tree) -> bool:
        """If not, growing from its root without detours can only give the same tree."""
        root = next(iter(tree))
        return any(len(self._network.steps_toward(switch, root)) > 1 for switch in tree)

    def _idle(self, used: list[_Candidate]) -> list[_Candidate]:
        return [c for c in self._ranked() if not any(c.streams == u.streams for u in used)]

    def _allocator(self, candidates: list[_Candidate]) -> StripeAllocator:
        return StripeAllocator(
            self._fabric, [c.streams for c in candidates], self._stream_rate, self._floor
        )

    def _ranked(self) -> list[_Candidate]:
        """The best first, without those that cross more faults than they must."""
        ranked = sorted(self._pool.values(), key=lambda candidate: candidate.cost)
        return [candidate for candidate in ranked if candidate.cost[:2] == ranked[0].cost[:2]]

    def _price(self, own: Mapping[End, float], stream: float) -> Price:
        """The strain of more streams of `stream` bits per second, on top of the job's `own`."""

        @cache
        def price(end: End, count: int) -> float:
            present = own.get(end, 0)
            before = self._fabric.load(end, present)
            return self._fabric.load(end, present + count * stream) ** STEEPNESS - before**STEEPNESS

        return price

    def _grow(self, roots: Iterable[str], price: Price, *, detours: bool, turn: int = 0) -> None:
        # The first rack shapes the tree most, so each has its turn.
        first = turn % len(self._racks)
        racks = self._racks[first:] + self._racks[:first]
        for root in roots:
            growth = Growth(self._network, self._demand, root, price, detours=detours)
            self._consider(growth.tree(racks))

    def _consider(self, tree: Tree) -> _Candidate:
        counts = streams(self._network, tree, self._demand.merges)
        candidate = _Candidate(tree, counts, self._cost(tree, counts))
        # Trees that differ only in their root load the same links, so the best one will do.
        key = frozenset(counts.items())
        if key not in self._pool or candidate.cost < self._pool[key].cost:
            self._pool[key] = candidate
        return candidate

    def _cost(self, tree: Tree, counts: Mapping[End, int]) -> _Cost:
        fabric, merges = self._fabric, self._demand.merges
        loads = [fabric.load(end, count * self._stream_rate) for end, count in counts.items()]
        depths: dict[str | None, int] = {None: 0}
        for switch, node in tree.items():
            depths[switch] = depths[node.parent] + 1
        return _Cost(
            faults=sum(end in self._network.faulty_ends for end in counts),
            sums_on_hosts=not merges(next(iter(tree))),
            worst_load=max([self._floor, *loads]),
            streams=sum(counts.values()),
            depth=max(depths.values()),
            shared=sum(bool(fabric.traffic.get(end)) for end in counts),
            crowding=sum(
                sorted(
                    (fabric.sums[switch] + MAX_STRIPES) / max(1, self._slots(switch))
                    for switch in junctions(tree, merges)
                )
            ),
            strain=sum(sorted(load**STEEPNESS for load in loads)),
        )


def _forest(candidates: list[_Candidate], allocation: Allocation) -> Forest:
    return Forest.weighted([candidate.tree for candidate in candidates], allocation.counts)
