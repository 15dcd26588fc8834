"""The inference, on networks whose flows get their max-min fair rates, give or take noise."""

import random
from collections import Counter
from itertools import combinations, permutations

import pytest

from wiresum.probe.inference import Inference
from wiresum.probe.pairs import by_use, rounds
from wiresum.probe.tree import Tree


def network(hosts, groups):
    """Each host's rate, and for each group of hosts its uplink's rate, or rates out and in."""
    everyone, rates = frozenset(range(len(hosts))), {}
    for group, rate in [*(([rank], rate) for rank, rate in enumerate(hosts)), *groups.items()]:
        side = frozenset(group)
        rates[side], rates[everyone - side] = rate if isinstance(rate, tuple) else (rate, rate)
    return Tree(everyone, rates)


def infer(truth, processor=float("inf"), seed=0, extra_pairs=None):
    chance = random.Random(seed)

    def together(flows):
        shares, received = truth.shares(flows), Counter()
        slowed = min(1, processor / sum(shares.values()))
        for (_, target), share in shares.items():
            received[target] += share * slowed * chance.uniform(0.97, 1.01)
        return received

    pairs = list(permutations(sorted(truth.everyone), 2))
    alone = {pair: together([pair])[pair[1]] for pair in pairs}
    hops = {(a, b): sum((a in side) != (b in side) for side in truth.rates) for a, b in pairs}
    needed, others = by_use(len(truth.everyone), hops)
    alone = {pair: alone[pair] for pair in sorted(needed + others[:extra_pairs])}
    inference = Inference(alone, hops, together, lambda step: None)
    inference.search()
    return inference.tree


NETWORKS = {
    "two hosts": ([10, 10], {}),
    "a star": ([100, 80, 60, 50, 90, 20], {}),
    "a slow uplink": ([100, 80, 60, 50, 90, 50, 100, 70], {(0, 1, 2, 3): 10}),
    "ranks in mixed order": ([100] * 8, {(0, 3, 5, 6): 10}),
    "an uplink as fast as a host": ([100] * 8, {(0, 1, 2, 3): 100}),
    "an uplink twice as fast as a host": ([100] * 8, {(0, 1, 2, 3): 200}),
    "an uplink that is slow one way": ([100] * 6, {(0, 1, 2): (10, 50)}),
    "a host slower than the uplink": ([100, 100, 5, 100, 100, 2], {(0, 1, 2): 20}),
    "three equal sites": ([100] * 9, {(0, 1, 2): 10, (3, 4, 5): 10, (6, 7, 8): 10}),
    "three unequal sites": ([100] * 9, {(0, 1, 2): 10, (3, 4, 5): 20, (6, 7, 8): 20}),
    "racks in sites": ([100] * 10, {(0, 1): 40, (0, 1, 2, 3, 4): 10, (7, 8, 9): 30}),
    "four oversubscribed leaves": ([100] * 16, {tuple(range(n, 16, 4)): 100 for n in range(4)}),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_link_is_found_with_its_rate(name):
    truth = network(*NETWORKS[name])
    assert infer(truth).rates == pytest.approx(truth.rates, rel=0.05)


def test_a_processor_that_all_share_is_not_taken_for_a_link():
    truth = network([100] * 8, {})
    assert infer(truth, processor=250).rates == pytest.approx(truth.rates, rel=0.05)


def test_links_form_the_tree_and_delays_add_up():
    tree = network([100, 80, 60, 50], {(2, 3): (10, 20)})
    own = [1, 2, 3, 4]
    latencies = {
        (a, b): own[a] + own[b] + 5 * (a // 2 != b // 2) for a, b in permutations(range(4), 2)
    }
    links = {link[:2]: link[2:] for link in tree.links(["a", "s1", "c", "d"], latencies)}
    assert len(links) == 10
    assert links["s1", "s2"] == pytest.approx((80, 2))
    assert links["s3", "d"] == pytest.approx((50, 4))
    assert (links["s3", "s2"], links["s2", "s3"]) == (
        pytest.approx((10, 5)),
        pytest.approx((20, 5)),
    )


@pytest.mark.parametrize("name", ["a star", "a slow uplink", "three unequal sites"])
def test_few_pairs_find_the_same_links(name):
    truth = network(*NETWORKS[name])
    found = infer(truth, extra_pairs=len(truth.everyone))
    assert found.rates == pytest.approx(truth.rates, rel=0.05)


@pytest.mark.parametrize("hosts", range(2, 10))
def test_rounds_hold_each_pair_once_and_no_host_twice(hosts):
    played = list(rounds(hosts))
    assert sorted(tuple(sorted(p)) for each in played for p in each) == list(
        combinations(range(hosts), 2)
    )
    assert all(len({host for pair in each for host in pair}) == 2 * len(each) for each in played)
