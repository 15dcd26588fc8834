"""Says what limits a job, from the evidence alone."""

import math
from collections.abc import Iterator

from wiresum.controller.core.explaining import causes
from wiresum.controller.core.explaining.evidence import Evidence
from wiresum.controller.core.explaining.wording import duration, listed, ranks_on_hosts, speed_facts
from wiresum.controller.reports import Explanation, Finding

_FAR_FROM_FULL = 0.6


def judge(seen: Evidence) -> Explanation:
    findings = _findings(seen)
    unknown = tuple(_unknown(seen))
    return Explanation(seen.job, seen.seconds, findings[0].cause, unknown, tuple(findings))


def _findings(seen: Evidence) -> list[Finding]:
    if absent := causes.absent_rank(seen):
        return [absent]
    if not seen.calls and not any(rank.calling for rank in seen.ranks):
        summary = f"It made no collective call in {seen.seconds:.1f} s."
        return [
            Finding("idle", summary, (), None, "If its steps take longer, watch it for longer.")
        ]
    shared, throttled = causes.shared_link(seen), causes.throttled_link(seen)
    narrow = causes.narrow_link(seen)
    lossy = causes.lossy_link(seen, explains_speed=not (shared or throttled or narrow))
    small = causes.small_calls(seen)
    busy = causes.busy_processor(seen, has_small_calls=small is not None)
    # Each of these also delays the beginning of calls.
    in_turn = (
        None if shared or throttled or lossy or small or busy else causes.ranks_late_in_turn(seen)
    )
    candidates = [
        throttled,
        narrow,
        shared,
        lossy,
        causes.late_rank(seen) or in_turn,
        causes.scarce_slots(seen),
        small,
        busy,
    ]
    # Without rates a link's cost is not known, and the order above stands.
    unknown = math.inf if seen.efficiency is None else 0
    findings = sorted(filter(None, candidates), key=lambda found: -(found.speedup or unknown))
    return findings or [_nobody(seen)]


def _nobody(seen: Evidence) -> Finding:
    facts = [f"Calls take {seen.calling:.0%} of its time.", *speed_facts(seen)]
    if seen.calling < causes.NOTABLE:
        summary = "Nothing is wrong: it spends its time outside its calls."
    elif seen.efficiency is None:
        summary = "Nothing is wrong that can be seen."
    elif seen.efficiency >= _FAR_FROM_FULL:
        summary = "Nothing is wrong: its data moves about as fast as its links allow."
    else:
        last = max(seen.links, key=lambda link: link.lag)
        if last.lag:
            facts.append(f"Sums wait longest, {duration(last.lag)}, for the data on {last.name}.")
        return Finding(
            "unknown",
            "It is slower than its links allow, but the evidence shows no cause.",
            tuple(facts),
            causes.at_full_speed(seen),
            "Check the switches' processors and the job's window, and run wiresum probe.",
        )
    return Finding("none", summary, tuple(facts), None, "")


def _unknown(seen: Evidence) -> Iterator[str]:
    present = [rank for rank in seen.ranks if not rank.absence]
    if earlier := [rank for rank in present if rank.moving is None]:
        yield (
            f"Only the time in sums is known of {ranks_on_hosts(earlier)}, which runs an earlier "
            "release or sent damaged figures. Its loss, its processor, its queue and the size of "
            "its calls are not known."
        )
    if untimed := [rank for rank in present if rank.moving is not None and rank.stalled is None]:
        yield f"The kernel does not say how long {ranks_on_hosts(untimed)} waits for a processor."
    if seen.unread:
        yield f"{listed(seen.unread)} could not be read."
    if seen.is_routed and seen.links:
        yield (
            "A routed network states no rates, so how fast the links could be is not known. "
            "Nothing is seen of the servers' links, or of those between routers."
        )
    elif seen.links and not any(link.rate for link in seen.links):
        yield "The topology states no rates, so how fast the links could be is not known."
