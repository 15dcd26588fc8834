"""TE-CCL's built-in topologies, node for node, with their quirks. Nodes are named by number."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from wiresum.planner.graph import Edge, Graph, Node, SwitchMode

NAMES = ("DGX1", "DGX2", "NDv2", "AMD", "Mesh")
BITS_PER_GB = 8e9

# Two-way links within a chassis, by GB/s.
_DGX1 = {
    50: ((0, 1), (0, 4), (1, 3), (2, 3), (2, 6), (4, 5), (5, 7), (6, 7)),
    25: ((0, 2), (0, 3), (1, 2), (1, 5), (3, 7), (4, 6), (4, 7), (5, 6)),
}
_AMD = {
    200: tuple((gpu, gpu + 1) for gpu in range(0, 16, 2)),
    100: ((0, 4), (3, 7), (8, 12), (11, 15)),
    50: (
        *((0, 8), (1, 5), (1, 9), (1, 10), (2, 6), (2, 9), (2, 10), (3, 11)),
        *((4, 6), (5, 6), (5, 7), (9, 13), (10, 14), (12, 14), (13, 14), (13, 15)),
    ),
}


@dataclass
class _Wiring:
    switches: set[int] = field(default_factory=set)
    edges: list[Edge] = field(default_factory=list)

    def one_way(self, source: int, target: int, speed: float, delay: float) -> None:
        self.edges.append(Edge(str(source), str(target), speed * BITS_PER_GB, delay))

    def two_way(self, pairs: Iterable[tuple[int, int]], speed: float, delay: float) -> None:
        for a, b in pairs:
            self.one_way(a, b, speed, delay)
            self.one_way(b, a, speed, delay)

    def chassis(
        self, links: Mapping[int, tuple[tuple[int, int], ...]], first: int, delay: float
    ) -> None:
        for speed, pairs in links.items():
            self.two_way(((first + a, first + b) for a, b in pairs), speed, delay)


def gpus_per_chassis(name: str, side_length: int) -> int:
    """The count in TE-CCL's bandwidth formula, which is not always the graph's."""
    return {"DGX1": 8, "NDv2": 8, "DGX2": 16, "AMD": 16, "Mesh": side_length**2}[name]


def build_topology(
    name: str, chassis: int, alpha: tuple[float, float], side_length: int, mode: SwitchMode
) -> Graph:
    wiring = _Wiring()
    if name == "DGX1":
        wiring.chassis(_DGX1, 0, alpha[0])
    elif name == "DGX2":
        _dgx2(wiring)
    elif name == "NDv2":
        _ndv2(wiring, chassis)
    elif name == "AMD":
        _amd(wiring, chassis, *alpha)
    else:
        # The end of each row also joins the start of the next.
        count = side_length**2
        pairs = ((a, b) for a in range(count) for b in (a + 1, a + side_length) if b < count)
        wiring.two_way(pairs, 100, alpha[0])
    count = 1 + max(int(edge.source) for edge in wiring.edges)
    nodes = (Node(str(n), mode if n in wiring.switches else None) for n in range(count))
    return Graph(tuple(nodes), tuple(wiring.edges))


def _dgx2(wiring: _Wiring) -> None:
    wiring.switches = {0, 17}
    for switch in (0, 17):
        wiring.two_way(((switch, switch + gpu) for gpu in range(1, 17)), 125, 0.35e-6)
    for pair in range(0, 16, 2):
        wiring.one_way(2 + pair, 18 + pair, 12.5, 2.6e-6)
        wiring.one_way(19 + pair, 1 + pair, 12.5, 2.6e-6)


def _ndv2(wiring: _Wiring, chassis: int) -> None:
    # With two chassis no switch is added, yet node 0 still counts as one.
    wiring.switches = {0}
    firsts = (0, 8) if chassis == 2 else range(1, 8 * chassis, 8)
    for first in firsts:
        wiring.chassis(_DGX1, first, 0.7e-6)
        external = [(first, 9 - first)] if chassis == 2 else [(first, 0), (0, first + 1)]
        for source, target in external:
            wiring.one_way(source, target, 12.5, 1.3e-6)


def _amd(wiring: _Wiring, chassis: int, gpu_delay: float, switch_delay: float) -> None:
    if chassis == 1:
        wiring.chassis(_AMD, 0, gpu_delay)
        return
    wiring.switches = {0}
    for first in range(1, 24 * chassis, 24):
        wiring.chassis(_AMD, first, gpu_delay)
        for pair in range(8):
            links = [(first + 16 + pair, first + 2 * pair + gpu) for gpu in (0, 1)]
            wiring.two_way(links, *((25, switch_delay) if pair else (50, gpu_delay)))
        # Off by one: the last GPU counts as a switch, and the last switch as a GPU.
        counted = range(first + 15, first + 23)
        wiring.switches.update(counted)
        wiring.two_way(((0, switch) for switch in counted), 25, switch_delay)
