"""What `explain` concludes from a job's evidence."""

from dataclasses import replace

import pytest

from wiresum.controller.core.explaining.evidence import (
    Evidence,
    LinkEvidence,
    RankEvidence,
    SlotEvidence,
)
from wiresum.controller.core.explaining.judgement import judge

RATE = 100e6
HOSTS = ["h1", "h2", "h3", "h4"]
RACKS = {"leaf1": HOSTS[:2], "leaf2": HOSTS[2:]}
EARLIER_RELEASE = {"moving": None, "running": None, "stalled": None}


def job(speed=1.0, rate=RATE, **changes):
    """It moves data for half its time, at `speed` times the rate of 100 Mbit/s."""
    cables = [(host, rack, host, [host]) for rack, hosts in RACKS.items() for host in hosts]
    cables += [(rack, "spine", "", hosts) for rack, hosts in RACKS.items()]
    own, links = RATE * speed / 2, []
    for low, high, host, beyond in cables:
        links.append(LinkEvidence(low, high, rate, host, own, loss=0, queued=0 if host else None))
        links.append(LinkEvidence(high, low, rate, host, own, loss=0, beyond=frozenset(beyond)))
    ranks = tuple(RankEvidence(r, host, "", 0.51, 0.5, 0.1, 0.01) for r, host in enumerate(HOSTS))
    usual = {"calls": 5, "call_bytes": 1e6, "round_trip": 0.008, "priorities": {"a": 0, "b": 4}}
    return Evidence("a", 3.0, ranks, tuple(links), **usual | changes)


def with_link(seen, *names, **changes):
    assert set(names) <= {link.name for link in seen.links}
    links = (replace(link, **changes) if link.name in names else link for link in seen.links)
    return replace(seen, links=tuple(links))


def with_ranks(seen, *numbers, **changes):
    ranks = (replace(r, **changes) if r.rank in (numbers or range(4)) else r for r in seen.ranks)
    return replace(seen, ranks=tuple(ranks))


def routed(delay_of_h2, speed=0.2):
    pairs = [frozenset((a, b)) for a in HOSTS for b in HOSTS if a < b]
    delays = {pair: delay_of_h2 if "h2" in pair else 0.0007 for pair in pairs}
    seen = job(speed, None, is_routed=True, delays=delays)
    return replace(seen, links=tuple(link for link in seen.links if link.host))


LATE = with_ranks(with_ranks(job(), calling=0.91), 2, calling=0.51)
THROTTLED = with_link(job(0.1), "h2 > leaf1", queued=0.95)
LAGGING = with_link(job(0.3), "leaf2 > spine", lag=0.007)
SHARED = with_link(job(0.5), "leaf1 > spine", rivals={"b": 0.6 * RATE, "quiet": 1e5}, lag=0.007)
SLOTS = SlotEvidence("leaf1", 64, 64, 0.8, {"b": 60, "quiet": 0.5})
SMALL = with_ranks(job(0.001, calls=2000, call_bytes=200), moving=0)
CASES = {
    "healthy": (job(), [("none",)]),
    "healthy, with every host's link full": (
        with_link(job(), "h1 > leaf1", queued=1, lag=0.007),
        [("none",)],
    ),
    "computing": (with_ranks(job(0.02), calling=0.05, moving=0.05), [("none",)]),
    "idle": (with_ranks(job(0, calls=0, call_bytes=None), calling=0, moving=0), [("idle",)]),
    "slow for no reason seen": (job(0.3), [("unknown",)]),
    "late": (LATE, [("late_rank", "h3")]),
    "late in turn": (with_ranks(job(), calling=0.9), [("late_rank",)]),
    "a long path is not lateness": (with_ranks(job(round_trip=0.07), calling=0.9), [("none",)]),
    "stuck": (
        with_ranks(with_ranks(job(0), calling=1, moving=0), 1, calling=0),
        [("late_rank", "h2")],
    ),
    "stopped": (with_ranks(job(0), 3, absence="does not answer"), [("late_rank", "h4")]),
    "a queue in a host": (THROTTLED, [("slow_link", "h2", "h2 > leaf1")]),
    "a queue in a host, with no stated rate": (
        with_link(job(0.1, None), "h2 > leaf1", queued=0.95),
        [("slow_link", "h2", "h2 > leaf1")],
    ),
    "queues in all hosts, with no stated rate": (
        with_link(job(1, None), "h1 > leaf1", "h2 > leaf1", "h3 > leaf2", "h4 > leaf2", queued=1),
        [("none",)],
    ),
    "sums wait for a trunk": (LAGGING, [("slow_link", "leaf2 - spine")]),
    "a rack finishes late": (
        with_ranks(job(0.3), 0, 1, moving=0.3),
        [("slow_link", "spine > leaf2")],
    ),
    "a host finishes late, and the others fill their links until they have finished": (
        with_link(with_ranks(job(0.4), 0, 2, 3, moving=0.2), "h1 > leaf1", "h3 > leaf2", queued=1),
        [("slow_link", "h2", "leaf1 > h2")],
    ),
    "a little busy, with full links": (with_ranks(job(), stalled=0.25), [("none",)]),
    "a little busy, with a queue and no stated rate": (
        with_ranks(with_link(routed(0.003, 1), "h1 > leaf1", queued=0.9), stalled=0.3),
        [("none",)],
    ),
    "a little busy, with small calls": (with_ranks(SMALL, stalled=0.25), [("small_calls",)]),
    "very busy, with a queue and no stated rate": (
        with_ranks(
            with_ranks(with_link(routed(0.003, 1), "h1 > leaf1", queued=0.9), calling=1, moving=1),
            1,
            stalled=0.5,
        ),
        [("busy_processor", "h2")],
    ),
    "very busy between calls": (with_ranks(job(), 0, stalled=0.45), [("busy_processor", "h1")]),
    "ranks of two releases": (
        with_ranks(with_ranks(job(0.3), calling=0.9, moving=0.4), 3, **EARLIER_RELEASE),
        [("unknown",)],
    ),
    "a low stated rate": (
        with_link(job(0.1), "h3 > leaf2", "leaf2 > h3", rate=RATE / 10),
        [("slow_link", "h3", "h3 - leaf2")],
    ),
    "a low stated rate that only the results fill": (
        with_link(
            with_link(job(0.1), "h3 > leaf2", "leaf2 > h3", rate=RATE / 10), "h3 > leaf2", own=1e6
        ),
        [("slow_link", "h3", "h3 - leaf2")],
    ),
    "loss, which also makes sums wait": (
        with_link(LAGGING, "spine > leaf2", loss=0.03),
        [("lossy_link", "spine > leaf2")],
    ),
    "repairs with no link to blame": (job(0.8, repaired=0.05), [("lossy_link",)]),
    "one host throttled and another lossy": (
        with_link(THROTTLED, "h4 > leaf2", loss=0.03),
        [("slow_link", "h2", "h2 > leaf1"), ("lossy_link", "h4", "h4 > leaf2")],
    ),
    "shared": (SHARED, [("shared_link", "leaf1 > spine", "b")]),
    "shared in turns": (with_link(job(), "leaf1 > spine", rivals={"b": RATE / 2}), [("none",)]),
    "shared with another program": (
        with_link(job(0.5), "leaf1 > h1", foreign=0.7 * RATE),
        [("shared_link", "h1", "leaf1 > h1")],
    ),
    "slots": (job(slots=SLOTS), [("slots", "b")]),
    "a small pool": (job(slots=replace(SLOTS, holders={})), [("slots",)]),
    "a few misses": (job(slots=replace(SLOTS, missed=0.02)), [("none",)]),
    "late because of its processor": (with_ranks(LATE, 2, stalled=0.4), [("busy_processor", "h3")]),
    "sums wait for a busy host": (
        with_ranks(with_link(job(0.5), "h1 > leaf1", lag=0.007), 0, stalled=0.5),
        [("busy_processor", "h1")],
    ),
    "busy, but the links are full all the time": (
        with_ranks(job(2), calling=1, moving=1, stalled=0.4),
        [("none",)],
    ),
    "one core is not enough": (
        with_ranks(with_ranks(job(), calling=1, moving=1), 1, running=0.98),
        [("busy_processor", "h2")],
    ),
    "small calls": (SMALL, [("small_calls",)]),
    "routed, with one link a little fuller": (routed(0.003, 1), [("none",)]),
    "routed, with a slow link": (routed(0.02), [("slow_link", "h2", "h2 - leaf1")]),
    "routed, with a rival on a host": (
        with_link(routed(0.02), "h2 > leaf1", rivals={"b": RATE / 2}),
        [("shared_link", "h2", "h2 > leaf1", "b")],
    ),
}


@pytest.mark.parametrize(("seen", "expected"), CASES.values(), ids=CASES)
def test_the_causes_and_their_culprits(seen, expected):
    explanation = judge(seen)
    found = [(f.cause, *f.hosts, *f.links, *f.jobs) for f in explanation.findings]
    assert found == expected
    assert explanation.cause == expected[0][0]
    for finding in explanation.findings:
        assert all(name in finding.summary for name in (*finding.links, *finding.jobs))
        assert bool(finding.advice) == (finding.cause != "none")


@pytest.mark.parametrize(
    ("seen", "speedup"),
    [
        (LATE, 1 / 0.6),
        (THROTTLED, 1 / 0.55),
        (SHARED, 1 / 0.75),
        (job(), None),
        (routed(0.02), None),
    ],
)
def test_how_fast_it_could_be(seen, speedup):
    assert judge(seen).findings[0].speedup == pytest.approx(speedup)


def test_the_advice_names_a_priority_that_would_win():
    assert "priority to 5" in judge(SHARED).findings[0].advice


def test_what_an_earlier_release_does_not_report_is_not_guessed():
    seen = replace(LAGGING, calls=None, call_bytes=None, round_trip=None)
    explanation = judge(with_ranks(seen, **EARLIER_RELEASE))
    assert explanation.cause == "unknown"
    assert "leaf2 > spine" in explanation.findings[0].evidence[-1]
    assert "earlier release" in explanation.unknown[0]
    assert judge(with_ranks(LATE, **EARLIER_RELEASE)).findings[0].ranks == (2,)
