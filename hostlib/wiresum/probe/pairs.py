"""The order in which pairs of hosts are measured, and rates for those that time left out."""

import math
from collections.abc import Iterator, Mapping
from itertools import permutations

import numpy as np

from wiresum.probe.tree import Pair

_NEAR_SECONDS = 0.001  # Latencies below this differ mostly by chance.


def rounds(hosts: int) -> Iterator[list[Pair]]:
    """Each two hosts once, in rounds in which no host appears twice, as in a tournament."""
    circle = hosts - 1 + hosts % 2
    for turn in range(circle):
        pairs = [
            ((turn - step) % circle, (turn + step) % circle) for step in range(1, circle // 2 + 1)
        ]
        yield pairs if hosts % 2 else [*pairs, (turn, circle)]


def by_use(hosts: int, latencies: Mapping[Pair, float]) -> tuple[list[Pair], list[Pair]]:
    """The pairs that join all hosts, and then the others. Near ones come first, and cost least."""

    def order(pair: Pair) -> tuple[int, int, list[int]]:
        distance = math.floor(math.log(max(latencies[pair] / _NEAR_SECONDS, 1), 4))
        return distance, abs(pair[0] - pair[1]), sorted(pair)

    groups, needed, others = list(range(hosts)), [], []
    for a, b in sorted(permutations(range(hosts), 2), key=order):
        if groups[a] != groups[b]:
            needed += [(a, b), (b, a)]
            groups = [groups[a] if group == groups[b] else group for group in groups]
        elif (a, b) not in needed[-1:]:
            others.append((a, b))
    return needed, others


def with_estimates(hosts: int, rates: Mapping[Pair, float]) -> dict[Pair, float]:
    """In a tree, a pair is at least as fast as the slowest step of any detour by other hosts."""
    best = np.zeros((hosts, hosts))
    for pair, rate in rates.items():
        best[pair] = rate
    for via in range(hosts):
        best = np.maximum(best, np.minimum.outer(best[:, via], best[via]))
    return {(a, b): rates.get((a, b), float(best[a, b])) for a, b in permutations(range(hosts), 2)}
