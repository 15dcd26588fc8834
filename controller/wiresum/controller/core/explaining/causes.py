"""Each function looks for one cause in the evidence, and words what it finds."""

import functools
import math
from collections.abc import Iterable, Sequence
from statistics import median, median_high

from wiresum.common.failures import name_ranks
from wiresum.controller.core.diagnosis import STRAGGLING_SHARE
from wiresum.controller.core.explaining.evidence import Evidence, LinkEvidence, RankEvidence
from wiresum.controller.core.explaining.wording import (
    MOST_NAMED,
    bit_rate,
    blame_links,
    blame_ranks,
    duration,
    largest,
    listed,
    ranks_on_hosts,
    speed_facts,
)
from wiresum.controller.reports import Finding

FULL = 0.75  # Of a link's rate.
NOTABLE = 0.1  # Of a job's time.
_LOSSY = 0.005
_MANY_REPAIRS = 0.02
_RIVALS_SHARE = 0.2  # Of what a link carries.
_STANDING_QUEUE, _RARE_QUEUE = 0.7, 0.3  # Of the looks at a host's interface.
_LONG_LAG = 0.6  # Of a round trip.
_SHORT_DELAY = 0.001
# Among equal links, all full, one may have four times the queue of the others.
_DELAY_RATIO = 6
_MANY_MISSES = 0.1
_STALLED, _SATURATED = 0.2, 0.9  # Of a rank's time.
_SMALL_BYTES = 32_000

_Suspects = tuple[dict[str, LinkEvidence], list[str]]
"""Links by the names to give them, and the facts against them."""


def absent_rank(seen: Evidence) -> Finding | None:
    """A rank that has stopped altogether, beside which no other cause can be seen."""
    ranks = [rank for rank in seen.ranks if rank.absence]
    if ranks:
        absence = ranks[0].absence
        ranks = [rank for rank in ranks if rank.absence == absence]
        return blame_ranks(
            "late_rank",
            f"It waits for {ranks_on_hosts(ranks)}, which {absence}.",
            [f"The controller had no report of its progress in {seen.seconds:.1f} s."],
            None,
            "See whether its process has ended, is stopped or is stuck, and its machine is up.",
            ranks,
        )
    ranks = [rank for rank in seen.ranks if not rank.calling]
    if not ranks or max(rank.calling for rank in seen.ranks) < _SATURATED:
        return None
    return blame_ranks(
        "late_rank",
        f"The others wait in a call that {ranks_on_hosts(ranks)} has not made.",
        [f"That rank was in no call for all of {seen.seconds:.1f} s."],
        None,
        "See what it does instead, as with py-spy. It may be saving a checkpoint, or be stuck.",
        ranks,
    )


def late_rank(seen: Evidence) -> Finding | None:
    late, waited = _lateness(seen)
    if not late or waited < _waiting_in_turn(seen) or _is_late_for_processor(seen):
        return None
    return blame_ranks(
        "late_rank",
        f"The others wait for {ranks_on_hosts(late)}, which comes late to the calls.",
        [
            f"That rank spends {seen.calling:.0%} of its time in calls, and the others "
            f"{seen.calling + waited:.0%}."
        ],
        _without(waited),
        "Look at what it does between calls: a slower device, slower input or more work.",
        late,
    )


def ranks_late_in_turn(seen: Evidence) -> Finding | None:
    waiting = _waiting_in_turn(seen)
    if waiting < max(2 * NOTABLE, _lateness(seen)[1]):
        return None
    return Finding(
        "late_rank",
        "The ranks wait for each other, and no one of them is always the last.",
        (f"Each spends at least {waiting:.0%} of its time waiting for all to make a call.",),
        _without(waiting),
        "Even out the work of each step, as with batches of equal length.",
    )


def lossy_link(seen: Evidence, *, explains_speed: bool) -> Finding | None:
    links = sorted(_lossy(seen), key=lambda link: -(link.loss or 0))
    if not links and (seen.repaired < _MANY_REPAIRS or not explains_speed):
        return None
    facts = [f"{link.name} loses {link.loss:.1%} of its packets." for link in links[:MOST_NAMED]]
    if seen.repaired:
        facts.append(f"{seen.repaired:.1%} of the chunks needed repair.")
    return blame_links(
        seen,
        "lossy_link",
        f"Packets are lost on {listed(link.name for link in links)}."
        if links
        else "Packets are lost, but no one link shows it.",
        [*facts, *speed_facts(seen)],
        at_full_speed(seen) if explains_speed else None,
        "Check the cable, the drops at both ends (ip -s link), and any firewall or policer.",
        {link.name: link for link in links},
    )


def shared_link(seen: Evidence) -> Finding | None:
    crowded = [link for link in seen.links if _is_crowded(seen, link)]
    if not crowded or not _is_slow(seen):
        return None
    link = max(crowded, key=lambda link: (seen.fill(link, link.total), link.total))
    jobs = largest(link.rivals, at_least=_RIVALS_SHARE / 2 * (link.total - link.own))
    parts = {seen.job: link.own, **{job: link.rivals[job] for job in jobs[:MOST_NAMED]}}
    if link.foreign > _RIVALS_SHARE * link.total:
        parts["other traffic"] = link.foreign
    limit = f" of its {bit_rate(link.rate)}" if link.rate else ", and has a standing queue"
    advice = "Find the other program that uses the link, and move it or limit its rate."
    if jobs and link.host:
        advice = "Run the jobs on different hosts. Priorities do not order a host's own link."
    elif jobs:
        advice = _outrank(seen, jobs, "or run the jobs on hosts that share no link")
    shares = [f"{name} has {bit_rate(rate)}" for name, rate in parts.items()]
    return blame_links(
        seen,
        "shared_link",
        f"It shares {link.name} with {listed(jobs) or 'traffic that belongs to no job'}.",
        [
            f"The link carries {bit_rate(link.total)}{limit}.",
            f"Of that, {listed(shares, most=len(shares))}.",
            *speed_facts(seen),
        ],
        at_full_speed(seen),
        advice,
        {link.name: link},
        jobs,
    )


def throttled_link(seen: Evidence) -> Finding | None:
    """A link on which the job's data queues, though it carries less than it should."""
    if not _is_slow(seen):
        return None
    suspects = (
        _by_pings(seen)
        if seen.is_routed
        else _by_queue(seen) or _by_trailing(seen) or _by_lag(seen)
    )
    if not suspects:
        return None
    links, facts = suspects
    link = next(iter(links.values()))
    speed = bit_rate(link.own / seen.moving + link.total - link.own)
    advice = "Look at both ends for a shaper (tc qdisc show) or a low negotiated speed (ethtool)."
    if link.rate:
        stated = f"though the topology states {bit_rate(link.rate)}"
    else:
        stated = "and the job's other links have room"
        advice = f"If the link should be faster, {advice[0].lower()}{advice[1:]}"
    # Links that follow each other, with no other branch between them, cannot be told apart.
    names = listed(links, last="or" if len({k.host for k in links.values()} - {""}) < 2 else "and")
    summary = f"It is held back by {names}, which carries only {speed}, {stated}."
    return blame_links(
        seen, "slow_link", summary, facts[:MOST_NAMED], at_full_speed(seen), advice, links
    )


def narrow_link(seen: Evidence) -> Finding | None:
    """A link that is full at a stated rate far below that of the job's other hosts."""
    link = seen.fullest
    if not link or not link.rate or _is_slow(seen) or seen.moving < NOTABLE:
        return None
    faster = [k for k in seen.links if k.own and (k.rate or 2 * link.rate) >= 2 * link.rate]
    if not any(k.host for k in faster):
        return None
    narrow = {k.cable for k in seen.links if seen.fill(k) >= FULL and k not in faster}
    # A cable is named by its first direction, whichever of them is full.
    firsts = {k.cable: k for k in seen.links[::-1] if k.cable in narrow}
    links = {k.cable_name: k for k in firsts.values()}
    next_fill = max(map(seen.fill, faster))
    return blame_links(
        seen,
        "slow_link",
        f"The link {listed(links)} is full at its stated rate of {bit_rate(link.rate)}.",
        speed_facts(seen)
        + [f"Its faster links are at most {next_fill:.0%} full."] * (next_fill > 0),
        _faster(seen, seen.fill(link) / next_fill) if next_fill else None,
        "Give that link more capacity, or run the job on hosts that do not need it.",
        links,
    )


def scarce_slots(seen: Evidence) -> Finding | None:
    slots = seen.slots
    if not slots or slots.missed < _MANY_MISSES or seen.moving < NOTABLE:
        return None
    jobs = largest(slots.holders, at_least=NOTABLE * slots.pool) or largest(slots.holders)[:1]
    if jobs:
        summary = f"The slots that it needs on {slots.switch} are held by {listed(jobs)}."
        advice = _outrank(seen, jobs, "give it a guarantee, or give the switch more memory")
    elif slots.own_quota:
        summary = f"It asked for a quota of {slots.quota:,} slots, which is too few."
        advice = "Raise its quota, or leave that out."
    else:
        summary = f"{slots.switch} has too few slots for it."
        advice = "Give the switch more memory, with --memory or --slots."
    facts = [
        f"{slots.missed:.0%} of its requests for a slot there fail, and hosts add those chunks.",
        f"It may use {slots.quota:,} of the {slots.pool:,} slots.",
        *(f"{job} holds or reserves {slots.holders[job]:,.0f}." for job in jobs[:MOST_NAMED]),
    ]
    # A chunk that the hosts add crosses their links up to twice.
    speedup = _faster(seen, (1 + slots.missed) / seen.efficiency) if seen.efficiency else None
    return Finding("slots", summary, tuple(facts), speedup, advice, jobs=tuple(jobs))


def busy_processor(seen: Evidence, *, has_small_calls: bool) -> Finding | None:
    # Where no rate is stated, a queue in a host's interface shows that its link is often full.
    fill = seen.efficiency or float(any((k.queued or 0) > _RARE_QUEUE for k in seen.links))
    spare = 1 - seen.moving * (seen.efficiency or 0)  # The time for which no link is known full.
    ranks, stalled = _stalled(seen), max(rank.stalled or 0 for rank in seen.ranks)
    # Some waiting for a core costs nothing while the links are full, or as a small call polls.
    is_harmless = (fill >= FULL or has_small_calls) and not _is_late_for_processor(seen)
    if ranks and spare >= _STALLED and stalled >= _STALLED * (2 if is_harmless else 1):
        fact = (
            f"A rank there spends {stalled:.0%} of its time ready to run, but waiting for a core."
        )
        lost = max(stalled, _lateness(seen)[1] if _is_late_for_processor(seen) else 0)
        speedup = _without(min(lost, spare))
        advice = "See what else runs there, start fewer ranks or threads, or set engine_cores."
    else:
        ranks = [r for r in seen.ranks if min(r.running or 0, r.moving or 0) >= _SATURATED]
        if not ranks or not _is_slow(seen):
            return None
        fact, speedup = "Moving data takes a whole core there.", at_full_speed(seen)
        advice = "Use jumbo frames or 16-bit lanes, which take less work for each value."
    hosts = listed(dict.fromkeys(rank.host for rank in ranks))
    summary = f"The processor is too busy on {hosts}, for {name_ranks([r.rank for r in ranks])}."
    return blame_ranks(
        "busy_processor", summary, [fact, *speed_facts(seen)], speedup, advice, ranks
    )


def small_calls(seen: Evidence) -> Finding | None:
    if not seen.calls or seen.call_bytes is None or seen.call_bytes >= _SMALL_BYTES:
        return None
    on_wire = max((link.total / link.rate for link in seen.links if link.rate), default=None)
    if seen.moving >= NOTABLE and (on_wire or 0) >= FULL * seen.calling:
        return None
    fact = (
        f"It makes {seen.calls:,.1f} calls a second. Each moves {seen.call_bytes:,.0f} bytes, "
        f"headers included, and takes {duration(seen.calling / seen.calls)}."
    )
    matters = seen.calling >= NOTABLE
    return Finding(
        "small_calls",
        "Its calls are too small for the links' speed to matter.",
        (fact, f"Calls take {seen.calling:.0%} of its time."),
        None if on_wire is None and matters else _without(seen.calling - (on_wire or 0)),
        "Join small tensors into fewer calls, as DDP's buckets do." if matters else "",
    )


def _lateness(seen: Evidence) -> tuple[list[RankEvidence], float]:
    """Ranks leave a call together, so those that spend least time in calls come last."""
    waited = median_high(rank.calling for rank in seen.ranks) - seen.calling
    if waited < STRAGGLING_SHARE:
        return [], 0
    return [rank for rank in seen.ranks if rank.calling - seen.calling <= waited / 3], waited


def _waiting_in_turn(seen: Evidence) -> float:
    """What even the latest rank waits, beyond the round trip with which each call begins."""
    if not seen.calls or not seen.round_trip or not seen.moving:
        return 0
    return seen.calling - seen.moving - seen.calls * seen.round_trip


def _is_late_for_processor(seen: Evidence) -> bool:
    late, waited = _lateness(seen)
    usual = median(rank.stalled or 0 for rank in set(seen.ranks) - set(late))
    busy = set(_stalled(seen))
    return bool(late) and all(r in busy and (r.stalled or 0) - usual >= waited / 2 for r in late)


def _stalled(seen: Evidence) -> list[RankEvidence]:
    worst = max(rank.stalled or 0 for rank in seen.ranks)
    return [rank for rank in seen.ranks if (rank.stalled or 0) >= max(_STALLED, worst / 2)]


def _is_slow(seen: Evidence) -> bool:
    """Whether moving data takes a notable time, and may be slower than the links allow."""
    return seen.moving >= NOTABLE and (seen.efficiency or 0) < FULL


def _lossy(seen: Evidence) -> list[LinkEvidence]:
    """What a link seems to lose beside a far worse one may be an error of measurement."""
    least = max([_LOSSY, *((link.loss or 0) / 4 for link in seen.links)])
    return [link for link in seen.links if (link.loss or 0) >= least]


def _is_crowded(seen: Evidence, link: LinkEvidence) -> bool:
    is_full = seen.fill(link, link.total) >= FULL
    if not link.rate:
        is_full = (link.queued or 0) >= _STANDING_QUEUE or _delay(seen, link.host) >= _SHORT_DELAY
    return is_full and link.own > 0 and link.total - link.own >= _RIVALS_SHARE * link.total


def _delay(seen: Evidence, host: str) -> float:
    """A queue on a host's own link delays its pings to all others."""
    return min((delay for ends, delay in seen.delays.items() if host in ends), default=0)


def _by_pings(seen: Evidence) -> _Suspects | None:
    host = max(dict.fromkeys(rank.host for rank in seen.ranks), key=functools.partial(_delay, seen))
    delay, others = _delay(seen, host), [d for ends, d in seen.delays.items() if host not in ends]
    links = [link for link in seen.links if link.host == host]
    if not others or delay < max(_SHORT_DELAY, _DELAY_RATIO * median(others)):
        return None
    if any(_is_crowded(seen, link) or _is_busy(seen, link) for link in links):
        return None
    sent, received = sorted(links, key=lambda link: link.source != host)
    fact = f"Pings queue for {duration(delay)} to {host}, and {duration(median(others))} elsewhere."
    if (sent.queued or 0) >= _STANDING_QUEUE:
        return {sent.name: sent}, [fact, _queue_fact(sent)]
    return {sent.cable_name: received}, [fact]


def _queue_fact(link: LinkEvidence) -> str:
    return f"As data moved, packets waited to leave {link.host} {link.queued:.0%} of the time."


def _by_queue(seen: Evidence) -> _Suspects | None:
    """Where no rate is stated, a queue shows a slow link only if the other hosts have none."""
    looks = [link for link in seen.links if link.queued is not None]
    calm = sum((link.queued or 0) <= _RARE_QUEUE for link in looks)
    standing = [link for link in looks if (link.queued or 0) >= _STANDING_QUEUE]
    # A host that finishes early may well have filled its link until then.
    moving = {rank.host: rank.moving or 0 for rank in seen.ranks}
    standing = [k for k in standing if not k.rate or k.own < FULL * k.rate * moving[k.host]]
    links = {
        link.name: link
        for link in standing
        if (link.rate or calm == len(looks) - len(standing) > 0) and not _is_crowded(seen, link)
    }
    return (links, [*map(_queue_fact, links.values())]) if links else None


def _by_trailing(seen: Evidence) -> _Suspects | None:
    """Where a call fits in the window, the ranks beyond a slow link only finish it later."""
    if any(rank.moving is None for rank in seen.ranks):
        return None
    first = min(rank.moving or 0 for rank in seen.ranks)
    if seen.moving - first < 2 * NOTABLE * seen.moving:
        return None
    hosts = {rank.host for rank in seen.ranks if (rank.moving or 0) > (first + seen.moving) / 2}
    links = [link for link in seen.links if link.beyond == hosts]
    # Ranks that wait long for the others to begin are not the ones behind.
    waits = (rank.calling - (rank.moving or 0) for rank in seen.ranks if rank.host in hosts)
    if not links or min(waits) > (seen.moving - first) / 2 or _has_excuse(seen, links):
        return None
    fact = (
        f"Data moves for {seen.moving:.0%} of the time on {listed(sorted(hosts))}, "
        f"and for only {first:.0%} on the hosts that finish first."
    )
    return {link.name: link for link in links}, [fact]


def _by_lag(seen: Evidence) -> _Suspects | None:
    """A link that is slow in either direction delays the data of the ranks beyond it."""
    trip = seen.round_trip or math.inf
    links = {k.cable_name: k for k in seen.links if k.lag >= _LONG_LAG * trip}
    if not links or _has_excuse(seen, links.values()):
        return None
    return links, [
        f"Sums wait {duration(link.lag)} for the data that crosses {name}, in a round trip "
        f"of {duration(trip)}."
        for name, link in links.items()
    ]


def _has_excuse(seen: Evidence, links: Iterable[LinkEvidence]) -> bool:
    """Loss, a rival and a busy processor delay a link's data too."""
    crowded = (link for link in seen.links if _is_crowded(seen, link))
    cables = {link.cable for link in (*_lossy(seen), *crowded)}
    return any(link.cable in cables or _is_busy(seen, link) for link in links)


def _is_busy(seen: Evidence, link: LinkEvidence) -> bool:
    """Whether the link's host, unlike others, waits for its processor."""
    busy = _stalled(seen)
    return len(busy) < len(seen.ranks) and any(rank.host == link.host for rank in busy)


def _without(share: float) -> float | None:
    """The speed-up if this share of the job's time were saved. Near 1 it would be noise."""
    return 1 / (1 - max(share, 0)) if share < 0.995 else None


def _faster(seen: Evidence, gain: float) -> float | None:
    return _without(seen.moving * (1 - 1 / gain))


def at_full_speed(seen: Evidence) -> float | None:
    return _faster(seen, 1 / seen.efficiency) if seen.efficiency else None


def _outrank(seen: Evidence, jobs: Sequence[str], otherwise: str) -> str:
    own, highest = seen.priorities[seen.job], max(seen.priorities.get(job, 0) for job in jobs)
    if own > highest:
        return f"Its priority is already the higher, so use --policy preemptive, {otherwise}."
    return f"Raise its priority to {highest + 1} with wiresum priority, {otherwise}."
