"""Finds the links that pairs share, by having them send at the same time.

A flow is held back if it is slow although no known link on its path is full. The fewest flows among
which one is still held back all cross one unknown link, in one direction. Each other host then
joins them, to show which side of that link it is on.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice

from wiresum.probe.pairs import with_estimates
from wiresum.probe.tree import Pair, Side, Tree, crosses

FULL = 0.8
"""The share of its rate from which a link counts as full."""

_FAN = 3
_ROUNDS = 8
_CLEARLY_MORE = 1.15
_MOST_FAILURES = 3


class Inference:
    """`tree` is complete at any time, so the search may be cut short."""

    def __init__(
        self,
        alone: Mapping[Pair, float],
        latencies: Mapping[Pair, float],
        together: Callable[[Mapping[Pair, float]], Mapping[int, float]],
        announce: Callable[[str], None],
    ) -> None:
        """`together` runs flows, given their expected rates, and returns each receiver's rate.

        `alone` may leave pairs out, if the others join all the hosts in both directions.
        """
        self._everyone = everyone = frozenset(source for source, _ in alone)
        self._measured = list(alone)
        self._alone = with_estimates(len(everyone), alone)
        self._latencies = latencies
        self._together = together
        self._announce = announce
        self._host_links = [
            side for rank in sorted(everyone) for side in (frozenset([rank]), everyone - {rank})
        ]
        self.tree = Tree(everyone, {side: self._best_pair(side) for side in self._host_links})
        self.trials: dict[Side, list[Pair]] = {}
        """The flows that measured each link between switches."""

    def search(self) -> None:
        self._measure_host_links()
        self._explain_slow_pairs()
        self._explain_rounds()
        self._try_groups_left_over()

    def _measure_host_links(self) -> None:
        """Measures each host's link against several peers, since any one of them may be slower."""
        for number, side in enumerate(self._host_links if len(self._everyone) > 2 else [], 1):
            self._announce(f"Host links: {number} of {len(self._host_links)}")
            pairs = sorted(self._crossing(side), key=self._alone.__getitem__)[-_FAN:]
            self.tree = self.tree.with_rates({side: max(self.tree.rates[side], self._total(pairs))})

    def _explain_slow_pairs(self) -> None:
        failures = 0
        for pair in sorted(self._measured, key=self._alone.__getitem__):
            if failures < _MOST_FAILURES and self._alone[pair] < FULL * self.tree.total([pair]):
                self._announce("Sharing: placing a slow link")
                failures += not self._add_link([pair])

    def _explain_rounds(self) -> None:
        """Finds links that are fast enough for any one pair. Each host sends to one other."""
        order, rng, failures = sorted(self._everyone), random.Random(0), 0
        for number in range(1, _ROUNDS + 1 if len(order) > 3 else 0):
            self._announce(f"Sharing: round {number} of {_ROUNDS}")
            rng.shuffle(order)
            flows = list(zip(order, order[1:] + order[:1], strict=True))
            while self._holds_back(flows):
                if not self._add_link(self._fewest(flows)):
                    failures += 1
                    break
            if failures == _MOST_FAILURES:
                return

    def _try_groups_left_over(self) -> None:
        """The last of several uplinks is hidden behind the others in most rounds."""
        groups: dict[tuple[bool, ...], set[int]] = {}
        for host in sorted(self._everyone):
            groups.setdefault(tuple(host in side for side in self.trials), set()).add(host)
        for side in map(frozenset, groups.values()):
            if not self.tree.has_room_for(side):
                continue
            self._announce("Sharing: the remaining hosts")
            flows = self._across(side)
            rate = self._best_total(flows)
            if rate < FULL * self.tree.total(flows) and (
                self._total(_half_reversed(flows)) > _CLEARLY_MORE * rate
            ):
                self._measure_link(side, rate)

    def _holds_back(self, flows: Sequence[Pair]) -> bool:
        """Whether a flow is held back in two runs. In one, it may be a passing disturbance."""
        return len(flows) > 1 and all(self._any_held_back(flows) for _ in range(2))

    def _any_held_back(self, flows: Sequence[Pair]) -> bool:
        received = self._run(flows)
        full = [
            side
            for side, rate in self.tree.rates.items()
            if sum(received[pair[1]] for pair in flows if crosses(pair, side)) >= FULL * rate
        ]
        return any(
            received[pair[1]] < FULL * self._alone[pair]
            and not any(crosses(pair, side) for side in full)
            for pair in flows
        )

    def _fewest(self, flows: list[Pair]) -> list[Pair]:
        for pair in list(flows):
            if self._holds_back(others := [other for other in flows if other != pair]):
                flows = others
        return flows

    def _add_link(self, flows: list[Pair]) -> bool:
        """Adds the link that holds back `flows`, unless the evidence fits none."""
        senders, receivers = map(frozenset, zip(*flows, strict=True))
        if senders & receivers:
            return False
        rate = self._total(flows)
        if self._holds_back(_half_reversed(flows)):
            return False
        others = self._everyone - senders - receivers
        side = senders | {host for host in sorted(others) if self._is_behind(host, flows, rate)}
        if not self.tree.has_room_for(side):
            return False
        self._measure_link(side, rate)
        return True

    def _measure_link(self, side: Side, least: float) -> None:
        trials = {half: self._across(half) for half in (side, self._everyone - side)}
        rates = {
            half: max(self._best_total(pairs), self._best_pair(half))
            for half, pairs in trials.items()
        }
        rates[side] = max(rates[side], least)
        self.tree = self.tree.with_rates(rates)
        self.trials |= trials

    def _is_behind(self, host: int, flows: list[Pair], rate: float) -> bool:
        """Whether `host` is on the senders' side of a link of that rate."""
        senders, (sender, receiver) = frozenset(source for source, _ in flows), flows[0]
        behind, beyond = (
            self.tree.with_rates({side: rate}) for side in (senders | {host}, senders)
        )
        own, tested = (host, receiver), False
        for trial in dict.fromkeys([(own,), (own, *flows[1:]), (own, *flows)]):
            less, more = behind.total(trial), beyond.total(trial)
            if more > _CLEARLY_MORE * less:
                tested = True
                if self._total(trial, behind) > min(math.sqrt(less * more), less / FULL):
                    return False
        # A host too slow to make a difference goes with the nearer end.
        return tested or self._latencies[host, sender] < self._latencies[host, receiver]

    def _across(self, side: Side) -> list[Pair]:
        """As few flows out of `side` as use every host."""
        ends = sorted(side), sorted(self._everyone - side)
        return list(islice(zip(cycle(ends[0]), cycle(ends[1])), max(map(len, ends))))

    def _crossing(self, side: Side) -> list[Pair]:
        return [pair for pair in self._alone if crosses(pair, side)]

    def _best_pair(self, side: Side) -> float:
        return max(self._alone[pair] for pair in self._crossing(side))

    def _best_total(self, flows: Sequence[Pair]) -> float:
        return max(self._total(flows) for _ in range(2))

    def _total(self, flows: Sequence[Pair], tree: Tree | None = None) -> float:
        return self._alone[flows[0]] if len(flows) == 1 else sum(self._run(flows, tree).values())

    def _run(self, flows: Sequence[Pair], tree: Tree | None = None) -> Mapping[int, float]:
        shares = (tree or self.tree).shares(flows)
        return self._together({pair: min(shares[pair], self._alone[pair]) for pair in flows})


def _half_reversed(flows: Sequence[Pair]) -> list[Pair]:
    """Reverses every second flow, which relieves a link but not a processor that all share."""
    return [(b, a) if number % 2 else (a, b) for number, (a, b) in enumerate(flows)]
