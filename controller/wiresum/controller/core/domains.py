"""Groups a job's ranks into domains: ranks on one host that share memory.

The network sees a domain as one sender. A rank that shares with nobody is a domain of one.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from wiresum import InputError
from wiresum.rpc.limits import MAX_DOMAIN_RANKS, MAX_DOMAINS

Domains = tuple[tuple[int, ...], ...]
"""The ranks of each domain, in order. Domains are in order of their first rank."""


def form_domains(machines: Iterable[Hashable | None]) -> Domains:
    """Ranks can share if their `machines` are equal and not None. Too many are split evenly.

    Raises InputError if that makes more domains than a packet can count.
    """
    domains: list[tuple[int, ...]] = []
    sharing: defaultdict[Hashable, list[int]] = defaultdict(list)
    for rank, machine in enumerate(machines):
        if machine is None:
            domains.append((rank,))
        else:
            sharing[machine].append(rank)
    for ranks in sharing.values():
        count, parts = len(ranks), -(-len(ranks) // MAX_DOMAIN_RANKS)
        domains += (
            tuple(ranks[part * count // parts : (part + 1) * count // parts])
            for part in range(parts)
        )
    if len(domains) > MAX_DOMAINS:
        raise InputError(
            f"{sum(map(len, domains))} ranks form {len(domains)} domains, but a job may have only "
            f"{MAX_DOMAINS}: a domain is up to {MAX_DOMAIN_RANKS} ranks on a host that share memory"
        )
    return tuple(sorted(domains))


def by_rank(domains: Domains) -> bytes:
    """The number of each rank's domain."""
    numbers = {rank: number for number, ranks in enumerate(domains) for rank in ranks}
    return bytes(numbers[rank] for rank in range(len(numbers)))


def ranks_of(domains: Domains, numbers: Iterable[int]) -> tuple[int, ...]:
    """All the ranks of some domains, in order."""
    return tuple(sorted(rank for number in numbers for rank in domains[number]))
