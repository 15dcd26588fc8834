"""Predicts how long a collective takes without a plan: by the switches, or round the ring."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import networkx

from wiresum.common.schedule import SUMS
from wiresum.planner.graph import Edge, Graph

_Load = dict[Edge, float]
"""The part of the collective's size that each link carries."""


class Forecaster:
    """A time is that of the busiest link, plus the delays that the first bytes meet."""

    def __init__(self, graph: Graph, hosts: Sequence[str]) -> None:
        """`hosts` is by rank. Ranks that are given the same host share memory."""
        self._host_of_rank = hosts
        self._ranks_on = Counter(hosts)
        self._hosts = list(self._ranks_on)
        self._routes = _routes(graph, self._hosts)
        self.round_trip = 2 * max(map(_delay, self._routes.values()), default=0.0)

    def seconds(
        self, collective: str, size: int, root: int, tree: Mapping[tuple[str, str], float] | None
    ) -> dict[str, float]:
        """`tree` has the tensors that an aggregation tree puts on links, where that is not one.

        Without it the owners sum. A graph in which only relays join some hosts gives no times.
        """
        hosts = self._hosts
        pairs = list(itertools.permutations(hosts, 2))
        if not pairs:
            return {"switch": 0.0}
        if len(self._routes) < len(pairs):
            return {}
        if collective in SUMS:
            share = 1 / len(hosts)
            spread = self._multicasts(dict.fromkeys(hosts, share))
            ring = list(itertools.pairwise([*hosts, hosts[0]]))
            lap = sum(_delay(self._routes[pair]) for pair in ring)
            passing = self._unicasts(dict.fromkeys(ring, 1 - share))
            if collective == "reduce_scatter":
                summing, round_ring = [self._scattering(spread, tree)], [passing]
            else:
                summing, round_ring = self._summing(spread, tree), [passing, spread]
            return {
                "switch": _busiest(summing, size) + self.round_trip,
                "ring": _busiest(round_ring, size) + lap,
            }
        ranks, at_root = self._ranks_on, self._host_of_rank[root]
        part = {host: count / len(self._host_of_rank) for host, count in ranks.items()}
        load = {
            "allgather": self._multicasts(part),
            "alltoall": self._unicasts({(a, b): ranks[a] * part[b] for a, b in pairs}),
            "broadcast": self._multicasts({at_root: 1.0}),
            "gather": self._unicasts({(a, b): part[a] for a, b in pairs if b == at_root}),
            "scatter": self._unicasts({(a, b): part[b] for a, b in pairs if a == at_root}),
        }[collective]
        return {"switch": _busiest([load], size) + self.round_trip / 2}

    def _summing(self, spread: _Load, tree: Mapping[tuple[str, str], float] | None) -> list[_Load]:
        """`spread` is the load of each owner's sending its results to all."""
        if tree is not None:
            return [{edge: tree.get((edge.source, edge.target), 1.0) for edge in spread}]
        pairs = itertools.permutations(self._hosts, 2)
        return [self._unicasts(dict.fromkeys(pairs, 1 / len(self._hosts))), spread]

    def _scattering(self, spread: _Load, tree: Mapping[tuple[str, str], float] | None) -> _Load:
        """No result comes back, and a host does not send the part that it keeps."""
        load = self._summing(spread, tree)[0]
        if tree is not None:
            share = 1 / len(self._hosts)
            load |= {edge: 1 - share for edge in load if edge.source in self._ranks_on}
            load |= {edge: share for edge in load if edge.target in self._ranks_on}
        return load

    def _unicasts(self, shares: Mapping[tuple[str, str], float]) -> _Load:
        load: _Load = defaultdict(float)
        for pair, share in shares.items():
            for edge in self._routes[pair]:
                load[edge] += share
        return load

    def _multicasts(self, shares: Mapping[str, float]) -> _Load:
        load: _Load = defaultdict(float)
        for source, share in shares.items():
            routes = (self._routes[source, host] for host in self._hosts if host != source)
            for edge in set(itertools.chain(*routes)):
                load[edge] += share
        return load


class RoutedForecaster(Forecaster):
    """Routers neither sum nor multicast. Hosts do both for their sites, and take turns at it."""

    def __init__(self, graph: Graph, hosts: Sequence[str], sites: Mapping[str, int]) -> None:
        super().__init__(graph, hosts)
        self._site_of = sites
        self._site_sizes = Counter(sites.values())

    def _summing(self, spread: _Load, tree: Mapping[tuple[str, str], float] | None) -> list[_Load]:
        if tree is not None:
            return super()._summing(spread, tree)
        # Contributions take the results' way backwards.
        copies = self._copies(dict.fromkeys(self._hosts, 1 / len(self._hosts)))
        return [self._unicasts({(b, a): share for (a, b), share in copies.items()}), spread]

    def _scattering(self, spread: _Load, tree: Mapping[tuple[str, str], float] | None) -> _Load:
        """Servers take no part."""
        return super()._scattering(spread, None)

    def _multicasts(self, shares: Mapping[str, float]) -> _Load:
        return self._unicasts(self._copies(shares))

    def _copies(self, shares: Mapping[str, float]) -> dict[tuple[str, str], float]:
        """What each host sends to each other, when these shares go from their hosts to all."""
        total, made_at = sum(shares.values()), defaultdict[int, float](float)
        for host, share in shares.items():
            made_at[self._site_of[host]] += share
        copies = {}
        for a, b in itertools.permutations(self._hosts, 2):
            own, site = shares.get(a, 0.0), self._site_of[b]
            if self._site_of[a] == site:
                copies[a, b] = own + (total - made_at[site]) / self._site_sizes[site]
            else:
                copies[a, b] = own / self._site_sizes[site]
        return copies


def _busiest(loads: Sequence[_Load], size: int) -> float:
    edges = {edge for load in loads for edge in load}
    return max(8 * size * sum(load.get(edge, 0.0) for load in loads) / edge.rate for edge in edges)


def _delay(route: Iterable[Edge]) -> float:
    return sum(edge.delay for edge in route)


def _routes(graph: Graph, hosts: Sequence[str]) -> dict[tuple[str, str], list[Edge]]:
    """Through switches alone: the fabric's own routes, or else the shortest."""
    edges = {(edge.source, edge.target): edge for edge in graph.edges}
    routes = {}
    for source in hosts:
        usable = networkx.DiGraph([e for e in edges if e[0] == source or e[0] not in graph.hosts])
        paths = networkx.shortest_path(usable, source) if source in usable else {}
        for target in hosts:
            if target != source and (path := paths.get(target)):
                if graph.next_hop:
                    path = path[:2]
                    while path[-1] != target:
                        path.append(graph.next_hop(path[-1], target))
                routes[source, target] = [edges[ends] for ends in itertools.pairwise(path)]
    return routes
