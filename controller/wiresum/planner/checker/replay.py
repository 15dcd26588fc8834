"""Follows each chunk's data through its transfers."""

from collections import defaultdict
from collections.abc import Iterable

from wiresum.common.schedule import Schedule, Transfer
from wiresum.planner.checker.demand import check_demand
from wiresum.planner.checker.links import TOLERANCE, InvalidPlanError, LinkTimes
from wiresum.planner.graph import Graph

_WHOLE = (0.0, 1.0)


def check_schedule(graph: Graph, schedule: Schedule) -> None:
    """Replays a schedule on a graph, and returns if it is valid.

    It checks the links' capacity, causality, each switch's mode, buffers, delivery, and that each
    value is summed once. Raises InvalidPlanError at the first broken rule, or InputError if the
    schedule was made for another graph.
    """
    schedule.require_topology(graph.fingerprint)
    check_demand(schedule, set(graph.hosts))
    replay = _Replay(graph, schedule)
    for number, transfer in enumerate(schedule.transfers):
        try:
            replay.send(transfer)
        except InvalidPlanError as error:
            raise InvalidPlanError(
                f"transfer {number} ({replay.name(transfer.chunk)}, {' -> '.join(transfer.path)}, "
                f"epoch {transfer.epoch}): {error}"
            ) from None
    replay.times.check_capacity(schedule.transfers)
    replay.check_buffers()
    replay.check_delivery()


class _Replay:
    def __init__(self, graph: Graph, schedule: Schedule) -> None:
        self.schedule = schedule
        self.times = LinkTimes(graph, schedule.model)
        self.nodes = {node.name: node for node in graph.nodes}
        self.origins = [frozenset(chunk.origins) for chunk in schedule.chunks]
        self.arrivals: list[int] = []
        self.values: list[frozenset[str]] = []
        """The contributions that each transfer carries."""
        self.users: dict[int, list[Transfer]] = defaultdict(list)
        self.summed: set[tuple[int, str]] = set()
        self.incoming: dict[tuple[int, str], list[int]] = defaultdict(list)
        for number, transfer in enumerate(schedule.transfers):
            for end in transfer.path[-1:]:
                self.incoming[transfer.chunk, end].append(number)

    def name(self, number: int) -> str:
        if not 0 <= number < len(self.origins):
            return f"chunk {number}"
        chunk = self.schedule.chunks[number]
        source = f" from {chunk.origins[0]}" if len(chunk.origins) == 1 else ""
        return f"chunk {number}{source}"

    def send(self, transfer: Transfer) -> None:
        self._check_form(transfer)
        arrival = self.times.epochs(transfer.path, transfer.epoch)[-1]
        for name in transfer.path[1:-1]:
            if self.nodes[name].mode is None:
                raise InvalidPlanError(f"it passes through the host {name}")
        self._check_order(transfer)
        value = self._value(transfer)
        if not value or not (transfer.add or value == self.origins[transfer.chunk]):
            whole = "the chunk" if len(self.origins[transfer.chunk]) == 1 else "the whole sum"
            raise InvalidPlanError(f"{transfer.path[0]} does not have {whole} yet")
        self.arrivals.append(arrival)
        self.values.append(value)

    def _check_form(self, transfer: Transfer) -> None:
        if not 0 <= transfer.chunk < len(self.origins):
            raise InvalidPlanError("there is no such chunk")
        if len(transfer.path) < 2 or transfer.epoch < 0:
            raise InvalidPlanError("it needs two ends and an epoch from 0 on")
        if not 0 <= transfer.span[0] <= transfer.span[1] <= 1 + TOLERANCE:
            raise InvalidPlanError("its span is not within the chunk")
        if transfer.span != _WHOLE and (transfer.add or not self.schedule.model.divisible):
            raise InvalidPlanError("it carries a fraction of a chunk that cannot be divided")

    def _check_order(self, transfer: Transfer) -> None:
        start = transfer.path[0]
        mode = self.nodes[start].mode
        for number in transfer.after:
            if not 0 <= number < len(self.arrivals):
                raise InvalidPlanError(f"it waits for transfer {number}, which is not before it")
            earlier, arrival = self.schedule.transfers[number], self.arrivals[number]
            (low, high), (start_at, stop_at) = earlier.span, transfer.span
            covers = low - TOLERANCE <= start_at and stop_at <= high + TOLERANCE
            if (earlier.chunk, earlier.path[-1]) != (transfer.chunk, start) or not covers:
                raise InvalidPlanError(f"transfer {number} does not bring its data to {start}")
            if arrival > transfer.epoch:
                raise InvalidPlanError(f"it leaves before its data arrives, in epoch {arrival}")
            in_a_slot = mode == "sum" and len(self.origins[transfer.chunk]) > 1
            if mode is not None and arrival < transfer.epoch and not in_a_slot:
                raise InvalidPlanError(f"the switch {start} cannot store it from epoch {arrival}")
            if mode == "forward" and self.users[number]:
                raise InvalidPlanError(f"the switch {start} cannot copy")
            self.users[number].append(transfer)
        if mode in ("forward", "copy") and len(transfer.after) > 1:
            raise InvalidPlanError(f"the switch {start} cannot sum")

    def _value(self, transfer: Transfer) -> frozenset[str]:
        chunk, start, transfers = transfer.chunk, transfer.path[0], self.schedule.transfers
        if any(not transfers[number].add for number in transfer.after):
            if len(transfer.after) > 1:
                raise InvalidPlanError("it waits for a copy and for something else")
            return self.values[transfer.after[0]]
        if start in self.origins[chunk]:
            # A host adds each part as it comes, so a part that no send waits for is a race.
            if set(self._adds(chunk, start)) - set(transfer.after):
                raise InvalidPlanError(f"it does not wait for every part that {start} adds")
            if transfer.add and (chunk, start) in self.summed:
                raise InvalidPlanError(f"the contribution of {start} is summed twice")
            self.summed.add((chunk, start))
        return self._sum(chunk, start, transfer.after)

    def _adds(self, chunk: int, node: str) -> list[int]:
        return [n for n in self.incoming[chunk, node] if self.schedule.transfers[n].add]

    def _sum(self, chunk: int, node: str, parts: Iterable[int]) -> frozenset[str]:
        total = self.origins[chunk] & {node}
        for number in parts:
            if twice := total & self.values[number]:
                raise InvalidPlanError(
                    f"the contribution of {min(twice)} to chunk {chunk} is summed twice at {node}"
                )
            total |= self.values[number]
        return total

    def check_buffers(self) -> None:
        changes: dict[tuple[str, int], list[tuple[int, float]]] = defaultdict(list)
        for number, users in self.users.items():
            transfer = self.schedule.transfers[number]
            chunk, node = self.schedule.chunks[transfer.chunk], self.nodes[transfer.path[-1]]
            if node.buffer is not None and node.name not in chunk.origins + chunk.targets and users:
                size = transfer.span[1] - transfer.span[0]
                leaves = max(user.epoch for user in users)
                changes[node.name, node.buffer] += [(self.arrivals[number], size), (leaves, -size)]
        for (name, limit), events in changes.items():
            held = 0.0
            for epoch, change in sorted(events):
                held += change
                if held > limit / self.schedule.model.chunk_bytes + TOLERANCE:
                    raise InvalidPlanError(
                        f"the buffer of {name} overflows in epoch {epoch}: it holds "
                        f"{held * self.schedule.model.chunk_bytes:,.0f} bytes of {limit:,}"
                    )

    def check_delivery(self) -> None:
        schedule = self.schedule
        finishes = [0] * len(schedule.jobs)
        for number, chunk in enumerate(schedule.chunks):
            for target in chunk.targets:
                finishes[chunk.job] = max(finishes[chunk.job], self._delivered(number, target))
        claims = [(f"job {job.name}", job.epochs, job.lower_bound_epochs) for job in schedule.jobs]
        claims.append(("the plan", schedule.epochs, schedule.lower_bound_epochs))
        finishes.append(max(finishes, default=0))
        for (what, epochs, bound), finish in zip(claims, finishes, strict=True):
            if epochs != finish:
                raise InvalidPlanError(f"{what} claims {epochs} epochs, but takes {finish}")
            if bound > finish:
                raise InvalidPlanError(f"{what} claims a lower bound above its {finish} epochs")

    def _delivered(self, chunk: int, target: str) -> int:
        """The epoch from which the target has all of the chunk."""
        transfers = self.schedule.transfers
        adds = self._adds(chunk, target)
        total = self._sum(chunk, target, adds)
        if total == self.origins[chunk]:
            return max((self.arrivals[number] for number in adds), default=0)
        copies = [n for n in self.incoming[chunk, target] if not transfers[n].add]
        copies.sort(key=lambda number: (transfers[number].span, self.arrivals[number]))
        covered, epoch = 0.0, 0
        for number in copies:
            low, high = transfers[number].span
            if low <= covered + TOLERANCE and high > covered:
                covered, epoch = high, max(epoch, self.arrivals[number])
        if covered >= 1 - TOLERANCE:
            return epoch
        lacks = f"the contribution of {min(self.origins[chunk] - total)} to" if adds else "all of"
        raise InvalidPlanError(f"{target} never gets {lacks} {self.name(chunk)}")
