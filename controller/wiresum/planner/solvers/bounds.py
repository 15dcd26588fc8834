"""Epochs that no plan can beat, at the model's epoch length and chunk size.

Every chunk that must enter a set of nodes needs a slot on one of the links into it, late enough
for the chunk to have got there and early enough for it to reach its targets. The sets tried are
each host, each island that removing the slower links leaves, and their complements.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import networkx
import numpy as np
from numpy.typing import NDArray

from wiresum.planner.solvers.model import Demand, Model

_MAX_THRESHOLDS = 24
_Floats = NDArray[np.float64]


def lower_bound(model: Model, demands: Sequence[Demand]) -> int:
    if not demands:
        return 0
    counts = [len(demand.targets) for demand in demands]
    sources = np.array([demand.source for demand in demands])
    releases = np.array([demand.release for demand in demands])
    targets = np.fromiter(itertools.chain.from_iterable(d.targets for d in demands), np.intp)
    firsts = np.cumsum([0, *counts[:-1]])
    distance = model.distance
    bound = int((distance[sources.repeat(counts), targets] + releases.repeat(counts)).max())
    tails, heads, latencies = np.array([link[:3] for link in model.links]).T
    for inside in _cuts(model):
        model.budget.check_deadline()
        links = np.flatnonzero(inside[heads] & ~inside[tails])
        if not links.size:
            continue
        onward = (latencies[links, None] + distance[heads[links]]).min(axis=0)
        remaining = np.maximum.reduceat(np.where(inside, onward, -1)[targets], firsts)
        crossing = (remaining >= 0) & ~inside[sources]
        if crossing.any():
            approach = distance[:, tails[links]]
            ready = approach.min(axis=1)[sources[crossing]] + releases[crossing]
            opens = approach[np.unique(sources[crossing])].min(axis=0)
            bound = _cut_bound(model, links, opens, ready, remaining[crossing], bound)
    return sending_bound(model, sum(counts), bound)


def sending_bound(model: Model, deliveries: int, bound: int) -> int:
    """Raises `bound` until hosts can send that often. It holds only if no switch copies."""
    if any(model.copies):
        return bound
    links = np.array([n for n, link in enumerate(model.links) if model.is_host[link.tail]])
    none = np.zeros(deliveries)
    return _cut_bound(model, links, np.zeros(len(links)), none, none, bound)


def _cut_bound(
    model: Model,
    links: NDArray[np.intp],
    opens: _Floats,
    ready: _Floats,
    remaining: _Floats,
    bound: int,
) -> int:
    """The first horizon from `bound` on with slots for the chunks beyond each two thresholds."""
    latency, window, capacity = np.array([model.links[link][2:] for link in links]).T
    earliest, longest = _thresholds(ready), _thresholds(remaining)
    volume = np.zeros((len(earliest), len(longest)))
    cells = (
        np.searchsorted(earliest, ready, "right") - 1,
        np.searchsorted(longest, remaining, "right") - 1,
    )
    np.add.at(volume, cells, 1)
    volume = volume[::-1, ::-1].cumsum(axis=0).cumsum(axis=1)[::-1, ::-1]
    lost = np.maximum(earliest[:, None, None], opens) + np.maximum(longest[:, None], latency)

    def fits(horizon: int) -> bool:
        slots = np.maximum(0, np.floor((horizon - lost) / window) + 1) @ capacity
        return bool((slots >= volume * (1 - 1e-7)).all())

    return first_horizon(fits, bound)


def first_horizon(fits: Callable[[int], bool], least: int, known: int | None = None) -> int:
    """The first horizon from `least` on that fits, given that `known` does."""
    step = 1
    while known is None or least < known:
        trial = least + step - 1 if known is None else min(least + step - 1, (least + known) // 2)
        if fits(trial):
            known = trial
        else:
            least, step = trial + 1, step * 2
    return known


def _thresholds(values: _Floats) -> _Floats:
    distinct = np.unique(values)
    return distinct[:: -(-len(distinct) // _MAX_THRESHOLDS)]


def _cuts(model: Model) -> Iterator[NDArray[np.bool_]]:
    sets = {frozenset([node]) for node in range(model.size) if model.is_host[node]}
    islands = networkx.utils.UnionFind(range(model.size))
    by_speed = sorted(zip(model.graph.edges, model.links, strict=True), key=lambda p: -p[0].rate)
    for _, group in itertools.groupby(by_speed, key=lambda pair: pair[0].rate):
        for _, link in group:
            islands.union(link.tail, link.head)
        sets.update(map(frozenset, islands.to_sets()))
    # A switch with its own hosts finds the thin uplinks of a fabric whose links are all alike.
    for switch in range(model.size):
        if not model.is_host[switch]:
            near = (model.links[link].head for link in model.leaving[switch])
            sets.add(frozenset([switch, *(node for node in near if model.is_host[node])]))
    for members in sets:
        inside = np.zeros(model.size, dtype=bool)
        inside[list(members)] = True
        yield inside
        yield ~inside
