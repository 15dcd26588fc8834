"""Policies, priorities and aging, on the controller's logic alone."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from support.planes import admit, finish
from wiresum import InputError, p4
from wiresum.controller.core.activity import RankReport, automatic_priority
from wiresum.controller.core.base import TICK_SECONDS
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.scheduler import AGING_SECONDS
from wiresum.controller.policies import BUILT_IN, Policy, Share, load_policy
from wiresum.controller.topology import load_topology
from wiresum.rpc.limits import MAX_PRIORITY

GUIDE = Path(__file__).parents[2] / "docs/scheduling.md"
UNTIL_LIFTED = np.arange(TICK_SECONDS, AGING_SECONDS + 2 * TICK_SECONDS, TICK_SECONDS).tolist()


def star(**options):
    return ControlPlane(load_topology("star:8"), wall_clock=0, **options)


def shares(plane, *jobs):
    plane.take_changes()
    return [job.shares["s1"] for job in jobs]


def count(job, switch, events):
    totals = job.counters.setdefault(switch, dict.fromkeys(p4.EVENTS, 0))
    for event, growth in events.items():
        totals[event] += growth


def tick(plane, now, **counted):
    """One period, in which each named job's counters on s1 grew by so much."""
    for job in plane.jobs.values():
        count(job, "s1", counted.get(job.name, {}))
        for rank in job.members:
            plane.renew(job.epoch, rank, now)
    plane.tick(now)
    plane.take_changes()


def test_static_splits_the_pool_among_the_jobs_that_are_there():
    plane = star(slots=10, policy="static")
    jobs = [admit(plane, [f"h{n}", "h8"], priority=n) for n in (1, 2, 3)]
    assert shares(plane, *jobs) == [Share(quota=4), Share(quota=3), Share(quota=3)]
    finish(plane, jobs[0])
    assert shares(plane, *jobs[1:]) == [Share(quota=5)] * 2


def test_fcfs_ignores_priorities_but_keeps_a_cap():
    plane = star(slots=10, policy="fcfs")
    jobs = admit(plane, ["h1", "h2"], priority=9), admit(plane, ["h3", "h4"], quota=3)
    assert shares(plane, *jobs) == [Share(), Share(quota=3)]


def test_guarantees_are_met_in_priority_order():
    plane = star(slots=10)
    low, high = (admit(plane, [f"h{n}", "h8"], priority=n, guarantee=7) for n in (1, 2))
    assert shares(plane, low, high) == [Share(1, 3), Share(2, 7)]
    plane.set_priority(low.name, 5)
    assert shares(plane, low, high) == [Share(5, 7), Share(2, 3)]


@pytest.mark.parametrize(("priority", "quota"), [(90, 24), ("auto", None)])
def test_room_is_kept_clear_only_for_a_chosen_priority_and_only_while_needed(priority, quota):
    plane = star(slots=40)
    low, _ = admit(plane, ["h1", "h2"]), admit(plane, ["h3", "h4"], "top", priority=priority)
    tick(plane, 1, top={"taken": 50, "bypassed": 50})
    assert low.shares["s1"].quota == quota
    for now in range(2, 8):
        tick(plane, now)
    assert low.shares["s1"].quota is None


def test_a_starving_job_is_lifted_for_one_turn():
    plane = star(slots=8)
    low, _ = admit(plane, ["h1", "h2"], "low"), admit(plane, ["h3", "h4"], priority=5)
    now = 0
    while low.priority == 0:
        now += TICK_SECONDS
        assert now <= AGING_SECONDS + 2 * TICK_SECONDS
        tick(plane, now, low={"bypassed": 100})
    assert now >= AGING_SECONDS
    assert low.shares["s1"].priority == 6
    tick(plane, now + TICK_SECONDS, low={"taken": 100})
    assert low.shares["s1"].priority == 0


@pytest.mark.parametrize(
    ("sums", "turn"),
    [({"taken": 100}, {"taken": 100}), ({}, {"marked": 10}), ({}, {})],
    ids=["sums", "only messages", "messages that then meet no queue"],
)
def test_a_job_that_always_yields_its_links_is_lifted_for_one_turn(sums, turn):
    plane = star()
    low, _ = admit(plane, ["h1", "h2"], "low"), admit(plane, ["h3", "h4"], priority=5)
    for now in UNTIL_LIFTED:
        assert link_priorities(plane) == [5]
        tick(plane, now, low=sums | {"marked": 100, "yielded": 100})
    assert link_priorities(plane) == [5, 6]
    tick(plane, now + TICK_SECONDS, low=turn)
    assert (low.priority, link_priorities(plane)) == (0, [5])


@pytest.mark.parametrize(("yields", "priority"), [(100, 6), (10, 0)])
def test_one_link_can_starve_a_job_that_spans_many_racks(yields, priority):
    plane = ControlPlane(load_topology("leafspine:1,6,2"), wall_clock=0)
    wide = admit(plane, [f"h{n}" for n in range(1, 13)])
    admit(plane, ["h1", "h12"], priority=5)
    plane.take_changes()
    for now in UNTIL_LIFTED:
        for switch in wide.shares:
            count(wide, switch, {"taken": 100, "yielded": yields * (switch == "leaf1")})
        tick(plane, now)
    assert wide.priority == priority


class SlotsAlone(Policy):
    def divide(self, slots, jobs):
        return [Share(job.priority) for job in jobs]


@pytest.mark.parametrize(
    ("policy", "starved", "sums"),
    [(SlotsAlone(), "job1", "taken"), (load_policy("preemptive"), "job2", "bypassed")],
    ids=["a policy ranks only slots", "first for slots, but short of them too"],
)
def test_aging_lifts_a_job_whose_priorities_for_slots_and_links_differ(policy, starved, sums):
    plane = star()
    plane.scheduler.policy = policy
    near, far = (admit(plane, [f"h{n}", "h8"], f"job{n}", priority="auto") for n in (1, 2))
    for now in UNTIL_LIFTED:
        for job, busy, remaining in ((near, 0.1, 10), (far, 0.9, 100)):
            for rank in job.members:
                plane.renew(job.epoch, rank, now, RankReport(now, busy * now, remaining))
        plane.take_changes()
        tick(plane, now, **{starved: {sums: 100, "yielded": 100}})
    lower, higher = link_priorities(plane)
    assert plane.named(starved)[0].lifted == higher == lower + 1


class LinksAlone(Policy):
    evicts = False

    def divide(self, slots, jobs):
        return [Share(link_priority=job.size) for job in jobs]


@pytest.mark.parametrize(
    ("policy", "wanted"), [("preemptive", [5]), ("fcfs", []), ("static", []), (LinksAlone, [2, 3])]
)
def test_a_policy_decides_the_priorities_on_links(policy, wanted):
    plane = star(policy=policy if isinstance(policy, str) else "fcfs")
    if policy is LinksAlone:
        plane.scheduler.policy = LinksAlone()
    admit(plane, ["h1", "h2"], "low"), admit(plane, ["h3", "h4", "h5"], priority=5)
    assert link_priorities(plane) == wanted


@pytest.mark.parametrize("policy", ["fcfs", "static", "atp", "switchml"])
def test_a_policy_that_does_not_evict_ranks_no_job_on_a_switch_that_only_forwards_it(policy):
    plane = star(policy=policy)
    job = admit(plane, ["h1", "h2"], priority="auto", quota=0)
    for rank in job.members:
        plane.renew(job.epoch, rank, 1, RankReport(10, 9))
    tick(plane, 1)
    assert job.priority != job.link_priority
    assert link_priorities(plane) == []


def link_priorities(plane):
    plane.take_changes()
    entries = [e for e in plane.entries("s1") if getattr(e, "table", "") == "link_priorities"]
    return sorted(dict(entry.arguments)["priority"] for entry in entries)


def test_the_operator_caps_what_jobs_ask_for_but_may_give_more():
    plane = star(max_priority=3)
    asked = {"modest": 2, "greedy": 1000, "automatic": "auto"}
    jobs = [admit(plane, ["h1", "h2"], name, priority=each) for name, each in asked.items()]
    assert [share.priority for share in shares(plane, *jobs)] == [2, 3, 3]
    plane.set_priority("modest", 9)
    assert link_priorities(plane) == [3, 3, 9]


@pytest.mark.parametrize(
    ("count", "ending"),
    [(0, "there is none at all"), (2, "the jobs are 'job0', 'job1'"), (10, "'job7' and 2 more")],
)
def test_an_unknown_name_is_answered_with_the_jobs_that_there_are(count, ending):
    plane = star()
    for number in range(count):
        admit(plane, ["h1", "h2"], f"job{number}")
    with pytest.raises(InputError, match=f"^no job 'typo' is running: .*{ending}$"):
        plane.set_priority("typo", 1)


def test_automatic_priority_favours_communication_and_a_near_end():
    assert automatic_priority(4, 100) > automatic_priority(1, 100) > automatic_priority(1, 1000)
    plane = star()
    jobs = [admit(plane, [f"h{n}", "h8"], priority="auto") for n in (1, 2)]
    for job, communicating in zip(jobs, (1, 8), strict=True):
        for rank in job.members:
            plane.renew(job.epoch, rank, 1, RankReport(10, communicating))
    tick(plane, 1)
    light, heavy = shares(plane, *jobs)
    assert heavy.priority > light.priority


def test_links_serve_the_nearest_end_and_forgive_what_waiting_adds():
    plane = star()
    near, far = (admit(plane, [f"h{n}", "h8"], f"job{n}", priority="auto") for n in (1, 2))

    def first_on_links(now, near_remaining, **counts):
        for job, busy, remaining in ((near, 0.1, near_remaining), (far, 0.9, 100)):
            for rank in job.members:
                plane.renew(job.epoch, rank, now, RankReport(now, busy * now, remaining))
        tick(plane, now, job1=counts)
        assert link_priorities(plane) == sorted([near.link_priority, far.link_priority])
        return max(near, far, key=lambda job: job.link_priority)

    assert first_on_links(2, 10) is near
    assert near.priority < far.priority
    assert first_on_links(4, 1000, yielded=50) is near
    assert first_on_links(22, 1000) is near
    assert first_on_links(26, 1000) is far


def test_a_job_without_room_moves_in_when_another_leaves():
    plane = star(memory=3100)
    first, second, waiting = (admit(plane, [f"h{n}", "h8"]) for n in (1, 2, 3))
    plane.take_changes()
    assert [job.merges_on("s1") for job in (first, second, waiting)] == [True, True, False]
    finish(plane, first)
    plane.take_changes()
    assert waiting.merges_on("s1")


def test_the_guides_policy_is_found_through_its_entry_point(tmp_path, monkeypatch):
    guide = GUIDE.read_text()
    (tmp_path / "smallest.py").write_text(re.findall(r"(?s)```python\n(.*?)```", guide)[-1])
    group, name, target = re.search(r'points."(.*)"\]\n(\S+) = "(.*)"', guide).groups()
    (info := tmp_path / "smallest-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: smallest\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    plane = star(policy=name)
    large, small = shares(plane, admit(plane, ["h1", "h2", "h3"]), admit(plane, ["h4", "h5"]))
    assert small.priority > large.priority
    assert type(load_policy(target)) is type(plane.scheduler.policy)


RANGE = f"an integer from 0 to {MAX_PRIORITY}"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([Share(quota=8 / 1)], f"job 'one' quota=8.0, but quota must be None or {RANGE}: divide"),
        ([Share(priority=-1)], f"priority=-1, but priority must be {RANGE}"),
        ([Share(priority=None)], f"priority=None, but priority must be {RANGE}"),
        ([Share(guarantee="2")], f"guarantee='2', but guarantee must be {RANGE}"),
        ([Share(guarantee=MAX_PRIORITY + 1)], f"but guarantee must be {RANGE}"),
        ([4], "gave job 'one' 4, not a Share"),
        (None, "returned None, not a list"),
        (Share(), "not a list"),
        ({"one": Share()}, "not a list"),
        ([], "0 shares for 1 jobs"),
        (itertools.repeat(Share(1)), "more than 1 shares for 1 jobs"),
    ],
)
def test_a_bad_answer_is_explained_and_jobs_still_run(monkeypatch, answer, cause):
    monkeypatch.setattr(BUILT_IN["static"], "divide", lambda self, slots, jobs: answer)
    plane = star(policy="static")
    assert shares(plane, admit(plane, ["h1", "h2"], "one")) == [Share()]
    assert plane.scheduler.problem.startswith("the policy Static ")
    assert cause in plane.scheduler.problem


def test_a_policy_that_raises_is_reported_with_its_line(monkeypatch):
    monkeypatch.setattr(BUILT_IN["static"], "divide", lambda self, slots, jobs: slots // 0)
    plane = star(policy="static")
    assert shares(plane, admit(plane, ["h1", "h2"])) == [Share()]
    assert re.search(r"test_scheduling.py:\d+: ZeroDivisionError", plane.scheduler.problem)


@pytest.mark.parametrize("window", [0, 24, 128, 8.0, None])
def test_a_bad_window_is_explained_and_the_job_keeps_its_own(monkeypatch, window):
    monkeypatch.setattr(BUILT_IN["static"], "choose_window", lambda self, wanted, pools: window)
    plane = star(policy="static")
    assert admit(plane, ["h1", "h2"], window=64).layout.window == 64
    assert (
        f"window={window}, but window must be a power of two from 1 to 64"
        in plane.scheduler.problem
    )


def test_a_policy_may_yield_numpys_integers(monkeypatch):
    answer = iter([Share(np.int64(3), quota=np.uint8(2))])
    monkeypatch.setattr(BUILT_IN["static"], "divide", lambda self, slots, jobs: answer)
    plane = star(policy="static")
    [share] = shares(plane, admit(plane, ["h1", "h2"]))
    assert (share, type(share.quota)) == (Share(3, 0, 2), int)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lottery", "static, fcfs, preemptive"), ("no:Such", "cannot load"), ("io:StringIO", "not a")],
)
def test_a_bad_policy_is_named(name, cause):
    with pytest.raises(InputError, match=cause):
        load_policy(name)


def test_a_lift_ends_when_the_rival_leaves():
    plane = star(slots=8)
    low, high = admit(plane, ["h1", "h2"], "low"), admit(plane, ["h3", "h4"], priority=50)
    for now in range(2, 2 * round(AGING_SECONDS), 2):
        tick(plane, now, low={"bypassed": 100})
        if low.lifted:
            break
    assert low.priority == 51
    finish(plane, high)
    tick(plane, now + TICK_SECONDS)
    assert low.priority == 0
