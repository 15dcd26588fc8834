"""The pieces from which findings are made."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from wiresum.common.failures import name_ranks
from wiresum.common.wording import some_of
from wiresum.controller.core.explaining.evidence import Evidence, LinkEvidence, RankEvidence
from wiresum.controller.reports import Finding

MOST_NAMED = 4

listed = partial(some_of, most=MOST_NAMED, last="and")


def largest(amounts: Mapping[str, float], at_least: float = 0) -> list[str]:
    return sorted(
        (name for name in amounts if amounts[name] >= at_least), key=lambda n: -amounts[n]
    )


def ranks_on_hosts(ranks: Sequence[RankEvidence]) -> str:
    hosts = dict.fromkeys(rank.host for rank in ranks)
    return f"{name_ranks([rank.rank for rank in ranks])} on {listed(hosts)}"


def bit_rate(rate: float) -> str:
    unit, size = ("Gbit/s", 1e9) if rate >= 999.5e6 else ("Mbit/s", 1e6)
    return f"{rate / size:.3g} {unit}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def speed_facts(seen: Evidence) -> list[str]:
    link = seen.fullest or max(seen.links, key=lambda link: link.own, default=None)
    if not link or not link.own or not seen.moving:
        return []
    speed = (
        f"Its data moves for {seen.moving:.0%} of the time, at {bit_rate(link.own / seen.moving)}"
    )
    limit = f", which is {seen.fill(link):.0%} of that link's rate" if link.rate else ""
    return [f"{speed} on {link.name}{limit}."]


def blame_ranks(
    cause: str,
    summary: str,
    facts: Iterable[str],
    speedup: float | None,
    advice: str,
    ranks: Sequence[RankEvidence],
) -> Finding:
    numbers, hosts = (rank.rank for rank in ranks), dict.fromkeys(rank.host for rank in ranks)
    return Finding(cause, summary, tuple(facts), speedup, advice, tuple(numbers), tuple(hosts))


def blame_links(
    seen: Evidence,
    cause: str,
    summary: str,
    facts: Iterable[str],
    speedup: float | None,
    advice: str,
    links: Mapping[str, LinkEvidence],
    jobs: Sequence[str] = (),
) -> Finding:
    """`links` are by the names to give. A host's link also names the host and its ranks."""
    hosts = tuple(dict.fromkeys(link.host for link in links.values() if link.host))
    ranks = tuple(rank.rank for rank in seen.ranks if rank.host in hosts)
    culprits = ranks, hosts, tuple(links), tuple(jobs)
    return Finding(cause, summary, tuple(facts), speedup, advice, *culprits)
