"""A network as far as its workers can tell: a tree, each of whose links cuts them in two."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

Pair = tuple[int, int]
"""A sender's rank and a receiver's."""
Side = frozenset[int]


def crosses(pair: Pair, side: Side) -> bool:
    return pair[0] in side and pair[1] not in side


@dataclass(frozen=True)
class Tree:
    everyone: Side
    rates: Mapping[Side, float]
    """The most that can leave each side. Everyone but one host is the link into that host."""

    def with_rates(self, rates: Mapping[Side, float]) -> "Tree":
        return Tree(self.everyone, {**self.rates, **rates})

    def has_room_for(self, side: Side) -> bool:
        """Whether this is a new link between switches that leaves it a tree."""
        halves = side, self.everyone - side
        return (
            min(map(len, halves)) > 1
            and side not in self.rates
            and all(
                any(half <= known or not half & known for half in halves) for known in self.rates
            )
        )

    def shares(self, pairs: Iterable[Pair]) -> dict[Pair, float]:
        """Each pair's max-min fair rate when all send at once."""
        waiting, spare = set(pairs), dict(self.rates)
        shares: dict[Pair, float] = {}
        while waiting:
            users = {side: {pair for pair in waiting if crosses(pair, side)} for side in spare}
            fair = {side: spare[side] / len(users[side]) for side in spare if users[side]}
            tightest = min(fair, key=fair.__getitem__)
            for side in fair:
                spare[side] -= fair[tightest] * len(users[side] & users[tightest])
            shares |= dict.fromkeys(users[tightest], fair[tightest])
            waiting -= users[tightest]
        return shares

    def total(self, pairs: Iterable[Pair]) -> float:
        return sum(self.shares(pairs).values())

    def links(
        self, hosts: Sequence[str], latencies: Mapping[Pair, float]
    ) -> Iterator[tuple[str, str, float, float]]:
        """Each one-way link's ends, rate and delay. The delays are a least-squares fit."""
        leaves = [frozenset([rank]) for rank in range(len(hosts))]
        inner = [side for side in self.rates if 0 not in side and 1 < len(side) < len(hosts) - 1]
        switches = [self.everyone, *sorted(inner, key=sorted)]
        free_names = (name for n in count(1) if (name := f"s{n}") not in hosts)
        names = dict(zip(leaves, hosts, strict=True)) | dict(
            zip(switches, free_names, strict=False)
        )
        below = [*leaves, *switches[1:]]
        paths = [[(a in side) != (b in side) for side in below] for a, b in latencies]
        delays = np.linalg.lstsq(np.array(paths, float), list(latencies.values()))[0].clip(0)
        for side, delay in zip(below, delays.tolist(), strict=True):
            above = min((switch for switch in switches if side < switch), key=len)
            yield names[side], names[above], self.rates[side], delay
            yield names[above], names[side], self.rates[self.everyone - side], delay
