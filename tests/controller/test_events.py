"""What the controller tells an operator, on a real fabric."""

import time

import numpy as np
import pytest

from support.polling import eventually
from support.ranks import Ranks
from wiresum.controller.client import Client
from wiresum.controller.core.events import EVENTS_KEPT, EventLog
from wiresum.controller.core.jobs import ManagedJob, Terms
from wiresum.controller.core.preemptions import Preemptions
from wiresum.testbed import FabricOptions, start_fabric


@pytest.fixture(scope="module")
def fabric():
    options = FabricOptions(topology="leafspine:2,2,2")
    with start_fabric(options, separate_switches=True) as fabric:
        yield fabric


def test_a_job_on_the_hosts_says_why(fabric):
    with Ranks(fabric, 2, quota=0), Client(fabric.controller) as client:
        assert client.jobs()[-1].why_on_hosts == "it asked for a quota of 0"


def test_a_job_with_few_slots_says_that_it_takes_the_ring(fabric):
    with Ranks(fabric, 2, quota=3), Client(fabric.controller) as client:
        assert "only 3 slots" in eventually(lambda: client.jobs()[-1].why_on_hosts)


def test_the_rank_that_others_wait_for_is_named(fabric):
    with Ranks(fabric, 3) as ranks, Client(fabric.controller) as client:
        assert client.jobs()[-1].straggler is None
        for rank in (0, 2):
            ranks.comms[rank].iallreduce(np.ones(1))
        # On a busy machine, another rank can be named for a moment.
        (job,) = eventually(lambda: [job for job in client.jobs() if job.straggler == 1])
        ranks.comms[1].allreduce(np.ones(1))
    assert "rank 1" in job.straggling


def test_a_lost_spine_is_a_failure_and_a_move_which_outlive_the_controller(fabric):
    with Ranks(fabric, 4) as ranks, Client(fabric.controller) as client:
        root = client.tree(ranks.name).root
        before = client.events()[-1].number
        fabric.kill_switch(root)
        (move,) = eventually(lambda: [e for e in client.events(after=before) if e.kind == "move"])
        assert move.job == ranks.name
        assert f"moved from {root}" in move.message
        fabric.start_switches([root])
        fabric.wait_ready()
        told = client.events()
        kinds = [event.kind for event in told if event.switch == root and event.number > before]
        assert [kind for kind in kinds if kind != "move"] == ["failure", "recovery"]
        assert kinds[0] == "failure"
        fabric.kill_controller()
        fabric.start_controller()
        fabric.wait_ready()
        with Client(fabric.controller) as successor:
            kept = successor.events()
    assert kept[: len(told)] == told
    assert [event.job for event in kept if event.kind == "admission"].count(ranks.name) == 1


def test_the_log_keeps_the_latest_events():
    log = EventLog(time.time)
    for _ in range(EVENTS_KEPT + 5):
        log.add("move", "")
    assert log.after(0)[0].number == 6
    assert [event.number for event in log.after(EVENTS_KEPT + 3)] == [10_004, 10_005]
    assert log.after(EVENTS_KEPT + 99) == []


def test_preemptions_are_gathered_and_a_jobs_own_stale_slots_are_not_among_them():
    log = EventLog(time.time)
    preemptions = Preemptions("s1", log)
    low, high = jobs = [
        ManagedJob(name, Terms(2), n, n, 0) for n, name in enumerate(["low", "high"], 1)
    ]

    def read(now, present, own, taken):
        low.counters["s1"] = {"evictions_made": own, "evictions_suffered": own + taken}
        high.counters["s1"] = {"evictions_made": taken}
        preemptions.notice(present, {}, now)
        return [event.message for event in log.after(0)]

    assert read(0, jobs, own=4, taken=0) == []
    assert read(1, jobs, own=4, taken=1) == ["high took a slot from low on s1"]
    assert read(2, jobs, own=4, taken=3)[1:] == []
    assert read(3, [low], own=4, taken=9)[1:] == ["high took 8 slots from low on s1"]
