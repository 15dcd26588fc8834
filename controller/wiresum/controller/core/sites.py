"""Groups a job's domains into sites, by the round-trip times between them."""

import statistics
from collections import defaultdict
from collections.abc import Mapping

# A way between sites is longer than any within one by this much, and this many times.
_GAP_SECONDS = 0.005
_GAP_RATIO = 3.0


def form_sites(domains: int, round_trips: Mapping[tuple[int, int], float]) -> bytes:
    """The site of each domain. Sites are numbered in order of their first domains.

    The nearest groups are joined, one after another, until the next join is clearly longer than the
    last. A domain for which nothing was measured goes with the first that has a measurement.
    """
    group = list(range(domains))
    longest: float | None = None
    for (a, b), seconds in sorted(round_trips.items(), key=lambda item: item[1]):
        if group[a] == group[b]:
            continue
        if longest is not None and seconds >= max(longest + _GAP_SECONDS, longest * _GAP_RATIO):
            break
        longest, kept, merged = seconds, group[a], group[b]
        group = [kept if each == merged else each for each in group]
    else:
        return bytes(domains)
    measured = {domain for pair in round_trips for domain in pair}
    default = group[min(measured)]
    return renumbered([group[d] if d in measured else default for d in range(domains)])


def renumbered(sites: list[int]) -> bytes:
    """The same grouping, numbered from 0 in order of appearance."""
    numbers: dict[int, int] = {}
    return bytes(numbers.setdefault(site, len(numbers)) for site in sites)


def nearest_site(sites: bytes, round_trips: Mapping[int, float]) -> int:
    """`round_trips` has each domain's time to one server."""
    by_site: defaultdict[int, list[float]] = defaultdict(list)
    for domain, site in enumerate(sites):
        by_site[site].append(round_trips[domain])
    return min(by_site, key=lambda site: statistics.median(by_site[site]))
