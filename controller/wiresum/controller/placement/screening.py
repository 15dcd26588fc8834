"""Picks the roots whose trees are worth growing, where a large fabric offers dozens.

A root's sketch is the links of one shortest path from each rack, with one stream on each. That is
its tree if all switches sum and each rack has one such path, and is much quicker to find.
"""

from collections.abc import Sequence

from wiresum.controller.placement.loads import FabricLoad
from wiresum.controller.placement.striping import StripeAllocator
from wiresum.controller.topology.network import End


class Screen:
    """Loads up to `floor` do not hold the job back. Answers keep the order of `roots`."""

    def __init__(
        self,
        fabric: FabricLoad,
        racks: Sequence[str],
        roots: Sequence[str],
        stream_rate: int,
        floor: float,
    ) -> None:
        self._fabric = fabric
        self._roots = roots
        self._stream_rate = stream_rate
        self._floor = floor
        sketches = [self._sketch(racks, root) for root in roots]
        self._allocator = StripeAllocator(fabric, sketches, stream_rate, floor)
        self._worst = self._allocator.worst_alone()

    def free_roots(self) -> list[str]:
        """Those that seem able to carry the whole job at its hosts' speed."""
        return [
            r for r, worst in zip(self._roots, self._worst, strict=True) if worst <= self._floor
        ]

    def sharing_roots(self, stripes: int) -> list[str]:
        """Those that seem best to share the stripes, and the one that seems best alone."""
        counts = self._allocator.allocate(stripes).counts
        counts[self._worst.index(min(self._worst))] += 1
        return [root for root, count in zip(self._roots, counts, strict=True) if count]

    def _sketch(self, racks: Sequence[str], root: str) -> dict[End, int]:
        network, reached, streams = self._fabric.network, {root}, {}
        for switch in racks:
            while switch not in reached:
                reached.add(switch)
                ends = [(switch, port) for port, _ in network.steps_toward(switch, root)]
                up = min(ends, key=self._load) if len(ends) > 1 else ends[0]
                down = network.far_end[up]
                streams[up] = streams[down] = 1
                switch, _ = down
        return streams

    def _load(self, end: End) -> float:
        return self._fabric.load(end, self._stream_rate)
