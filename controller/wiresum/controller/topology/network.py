"""The topology as a graph of switches: ports, rates, distances and IPv4 next hops."""

from collections.abc import Collection, Iterable
from itertools import permutations

from wiresum.controller.topology.model import Host, Link, Topology

# A faulty link counts as this many hops, so it is used only where there is no other way.
FAULT_HOPS = 1 << 20
# A link without a rate counts as this many times the fastest that has one.
_UNRATED_FACTOR = 16
_NOMINAL_RATE = 10**9

End = tuple[str, int]
"""A switch and one of its ports."""


def ends_of(link: Link) -> tuple[End, End]:
    return (link.a, link.a_port), (link.b, link.b_port)


def name_link(link: Link) -> str:
    return f"{link.a}:{link.a_port}-{link.b}:{link.b_port}"


def name_host(host: Host) -> str:
    return f"{host.name} ({host.ip}, {host.mac}, port {host.port} of {host.switch})"


def _stated_rates(topology: Topology) -> dict[End, int | None]:
    given = {end: link.rate for link in topology.links for end in ends_of(link)}
    return given | {(host.switch, host.port): host.rate for host in topology.hosts}


def _rates(given: dict[End, int | None]) -> dict[End, int]:
    """The bits per second of every port."""
    unrated = _UNRATED_FACTOR * max(filter(None, given.values()), default=_NOMINAL_RATE)
    return {end: rate or unrated for end, rate in given.items()}


class Network:
    def __init__(self, topology: Topology) -> None:
        import networkx  # It is slow to load, and a routed controller has no use for it.

        self.topology = topology
        self._graph: networkx.Graph[str] = networkx.Graph()
        self._graph.add_nodes_from(topology.switch_by_name)
        self._graph.add_edges_from((link.a, link.b) for link in topology.links)
        self._distances: dict[str, dict[str, int]] = {}
        self._steps: dict[tuple[str, str], list[tuple[int, str]]] = {}
        self.faulty_ends: dict[End, Link] = {}
        # For each switch, its port and the neighbour's name, once for each cable.
        self.cables: dict[str, list[tuple[int, str]]] = {name: [] for name in self._graph}
        self.far_end = {a: b for k in topology.links for a, b in permutations(ends_of(k))}
        self.stated_rates = _stated_rates(topology)
        self.rates = _rates(self.stated_rates)
        for (switch, port), (neighbour, _) in self.far_end.items():
            self.cables[switch].append((port, neighbour))
        self.hosts_on: dict[str, list[Host]] = {name: [] for name in self._graph}
        for host in topology.hosts:
            self.hosts_on[host.switch].append(host)
        self._host_numbers = {host.name: number for number, host in enumerate(topology.hosts)}

    def avoid(self, links: Iterable[Link]) -> None:
        """From now on these links, and no others, are faulty."""
        self.faulty_ends = {end: link for link in links for end in ends_of(link)}
        self._distances.clear()
        self._steps.clear()
        # Of several cables between two switches the best is written last.
        for link in sorted(self.topology.links, key=lambda link: -self._hops(link.a, link.a_port)):
            self._graph.add_edge(link.a, link.b, weight=self._hops(link.a, link.a_port))

    def distances(self, origin: str) -> dict[str, int]:
        """Hops from `origin` to every switch."""
        if origin not in self._distances:
            import networkx

            hops = (
                networkx.single_source_dijkstra_path_length(self._graph, origin)
                if self.faulty_ends
                else networkx.single_source_shortest_path_length(self._graph, origin)
            )
            self._distances[origin] = {switch: int(count) for switch, count in hops.items()}
        return self._distances[origin]

    def steps_toward(self, switch: str, goal: str) -> list[tuple[int, str]]:
        """The ports and neighbours of `switch` that lie on shortest paths to `goal`."""
        if (switch, goal) not in self._steps:
            hops = self.distances(goal)
            self._steps[switch, goal] = [
                (port, neighbour)
                for port, neighbour in self.cables[switch]
                if hops[neighbour] + self._hops(switch, port) == hops[switch]
            ]
        return self._steps[switch, goal]

    def next_hop(self, switch: str, host: Host) -> tuple[int, str]:
        """The port and neighbour on the route to a host elsewhere. Equal paths share the hosts."""
        choices = self.steps_toward(switch, host.switch)
        number = self._host_numbers[host.name]
        # The hosts whose traffic arrives here all made the same choice one hop earlier, so the
        # choice must depend on the distance or they would stay together.
        shift = number // len(choices) * self.distances(host.switch)[switch]
        return choices[(number + shift) % len(choices)]

    def switches_on_routes(self, origins: Collection[str], hosts: Iterable[Host]) -> set[str]:
        """Every switch that IPv4 crosses from any of `origins` to any of `hosts`."""
        crossed = set()
        for host in hosts:
            reached = {host.switch}
            for switch in origins:
                while switch not in reached:
                    reached.add(switch)
                    _, switch = self.next_hop(switch, host)
            crossed |= reached
        return crossed

    def _hops(self, switch: str, port: int) -> int:
        return FAULT_HOPS if (switch, port) in self.faulty_ends else 1
