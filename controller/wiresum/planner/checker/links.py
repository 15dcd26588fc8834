"""When a transfer is on each link, and whether the links can carry them all."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wiresum import Error
from wiresum.common.schedule import TimeModel, Transfer
from wiresum.planner.graph import Graph

TOLERANCE = 1e-6
_ROUNDING = 1e-9


class InvalidPlanError(Error):
    """A schedule breaks a rule of its model. The message names the rule and the place."""


class LinkTimes:
    """How many epochs a chunk occupies each link, and how many it takes to cross it."""

    def __init__(self, graph: Graph, model: TimeModel) -> None:
        if not (1e-30 < model.epoch < 1e30 and 1e-30 < model.chunk_bytes < 1e30):
            raise InvalidPlanError("the epoch and the chunk size must be positive and finite")
        self._divisible = model.divisible
        self.sending: dict[tuple[str, str], float] = {}
        """The epochs that a whole chunk occupies each link."""
        self._crossing: dict[tuple[str, str], int] = {}
        hosts = set(graph.hosts)
        for edge in graph.edges:
            ends = edge.source, edge.target
            self.sending[ends] = 8 * model.chunk_bytes / edge.rate / model.epoch
            busy = 1.0 if model.divisible else max(1.0, self.sending[ends])
            delay = edge.delay / model.epoch
            if model.alpha_threshold is None:
                self._crossing[ends] = _round_up(busy + delay)
                continue
            free = model.free_switch_exit and edge.source not in hosts and edge.target in hosts
            self._crossing[ends] = (0 if free else _round_up(busy)) + (
                math.ceil(delay) if delay > model.alpha_threshold else 0
            )

    def epochs(self, path: Sequence[str], start: int) -> list[int]:
        """When the data is at each node of the path."""
        times = [start]
        for source, target in itertools.pairwise(path):
            if (source, target) not in self._crossing:
                raise InvalidPlanError(f"no link leads from {source} to {target}")
            times.append(times[-1] + self._crossing[source, target])
        return times

    def check_capacity(self, transfers: Iterable[Transfer]) -> None:
        loads: dict[tuple[str, str], dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for transfer in transfers:
            times = self.epochs(transfer.path, transfer.epoch)
            for ends, epoch in zip(itertools.pairwise(transfer.path), times, strict=False):
                loads[ends][epoch] += transfer.span[1] - transfer.span[0]
        for ends, load in loads.items():
            window = 1 if self._divisible else max(1, _round_up(self.sending[ends]))
            room = window / self.sending[ends]
            epochs, oldest, total = sorted(load), 0, 0.0
            for epoch in epochs:
                total += load[epoch]
                while epochs[oldest] <= epoch - window:
                    total -= load[epochs[oldest]]
                    oldest += 1
                if total > room + TOLERANCE:
                    raise InvalidPlanError(
                        f"the link from {ends[0]} to {ends[1]} is over capacity in epoch {epoch}: "
                        f"{total:g} chunks where {room:g} fit"
                    )


def _round_up(epochs: float) -> int:
    return math.ceil(epochs - _ROUNDING)
