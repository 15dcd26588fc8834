"""Jobs on a running fabric: real worker processes, the daemon, and each kind of switch."""

import signal

import pytest

from support.polling import eventually
from support.raw_worker import RawWorker
from wiresum import InputError, p4
from wiresum.testbed import FabricOptions, start_fabric
from wiresum.testbed.fabric import check_machine

FRAME_BYTES = 14 + 1500
ON_BMV2 = pytest.param(("mininet", "bmv2"), marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=[("local", "embedded"), ON_BMV2], ids="-".join)
def fabric(request):
    kind, switch = request.param
    options = FabricOptions(topology="leafspine:1,2,2", fabric=kind, switch=switch, slots=2)
    try:
        check_machine(options)
    except InputError as error:
        pytest.skip(str(error))
    with start_fabric(options, separate_switches=True) as running:
        yield running


@pytest.fixture
def start_job(fabric, client):
    started = []

    def start(name, hosts, *, size=None, priority=0):
        workers = [
            RawWorker(fabric, host, name, rank, size or len(hosts), priority)
            for rank, host in enumerate(hosts)
        ]
        started.extend(workers)
        if size is None:
            assert len({worker.answer() for worker in workers}) == 1
        return workers

    yield start
    for worker in started:
        worker.kill()
    eventually(lambda: not client.jobs())


def sum_chunk(workers, sequence):
    for rank, worker in enumerate(workers):
        worker.ask("contribute", sequence, 10**rank)
    everyone = {"ranks": 2 ** len(workers) - 1, "sum": int("1" * len(workers))}
    for worker in workers:
        assert worker.ask("receive") == {"sequence": sequence, **everyone}


def held(client):
    return {pool.switch: pool.held for pool in client.slots() if pool.held}


def test_a_job_is_summed_and_reported_and_takes_its_slots_with_it(fabric, client, start_job):
    workers = start_job("life", ["h1", "h1", "h2", "h3"])
    description = client.fabric()
    assert {switch.kind for switch in description.switches} == {fabric.switch}
    assert [host.name for host in description.hosts if host.idle] == ["h4"]
    assert [
        (node.switch, node.parent, [r.rank for r in node.ranks], node.quota)
        for node in client.tree("life").nodes
    ] == [("spine1", None, [], 2), ("leaf1", "spine1", [0, 1, 2], 2), ("leaf2", "spine1", [3], 2)]

    before = {(link.source, link.target): link.bytes for link in client.links()}
    sum_chunk(workers, 0)
    frames = {
        f"{link.source}>{link.target}": (link.bytes - before[link.source, link.target])
        // FRAME_BYTES
        for link in client.links()
    }
    assert len(frames) == 12
    assert [frames[link] for link in ("h1>leaf1", "leaf1>spine1", "leaf1>h1")] == [2, 1, 2]

    workers[1].ask("contribute", 7, 1)
    workers[3].ask("contribute", 8, 1)
    eventually(lambda: held(client) == {"leaf1": 1, "spine1": 1})
    assert {(s.switch, s.job, s.sequence, s.ranks, s.waiting_for) for s in client.live_slots()} == {
        ("leaf1", "life", 7, (1,), (0, 2)),
        ("spine1", "life", 8, (3,), (0, 1, 2)),
    }

    for worker in workers:
        worker.ask("leave")
    assert client.jobs() == []
    assert held(client) == {}
    counters = client.counters("life")
    assert counters.final
    assert set(counters.switches[0].counters) == set(p4.EVENTS)
    assert [counters.total(event) for event in ("completed", "merged", "taken")] == [1, 3, 4]


def test_priority_reaches_the_switch_and_a_victim_reaches_its_owner(client, start_job):
    low = start_job("low", ["h1", "h2"])
    high = start_job("high", ["h1", "h2"], priority=5)
    low[1].ask("contribute", 0, 7)
    low[1].ask("contribute", 1, 7)
    eventually(lambda: held(client) == {"leaf1": 2})
    sum_chunk(high, 0)
    victim = low[0].ask("receive")
    assert (victim["ranks"], victim["sum"]) == (0b10, 7)
    assert client.counters("high").total("evictions_made") == 1
    assert client.counters("low").total("evictions_suffered") == 1


def test_a_killed_job_is_named_cleared_away_and_can_start_again(client, start_job):
    workers = start_job("doomed", ["h1", "h2"])
    workers[0].ask("contribute", 0, 1)
    eventually(lambda: held(client))
    workers[1].kill()
    eventually(lambda: workers[0].ask("lost") == [1])
    workers[0].kill()
    sum_chunk(start_job("doomed", ["h1", "h2"]), 0)
    assert held(client) == {}


def test_ctrl_c_withdraws_a_waiting_rank(client, start_job):
    (worker,) = start_job("half", ["h1"], size=2)
    eventually(client.jobs)
    worker.process.send_signal(signal.SIGINT)
    assert worker.answer() == "interrupted"
    eventually(lambda: not client.jobs())


def test_a_restarted_switch_is_reprogrammed(fabric, client, start_job):
    workers = start_job("steady", ["h1", "h3"])
    sum_chunk(workers, 0)
    assert client.counters("steady").total("completed") == 1
    fabric.kill_switch("spine1")
    eventually(lambda: [p.switch for p in client.slots() if not p.ready] == ["spine1"])
    fabric.start_switches(["spine1"])
    fabric.wait_ready()
    sum_chunk(workers, 1)
    assert client.counters("steady").total("completed") == 2


def test_a_job_runs_without_the_controller_whose_successor_carries_it_on(fabric, client, start_job):
    workers = start_job("orphan", ["h1", "h2"])
    workers[0].ask("contribute", 5, 1)
    eventually(lambda: held(client))
    fabric.kill_controller()
    sum_chunk(workers, 0)
    assert workers[0].ask("lost") == []
    fabric.start_controller()
    fabric.wait_ready()
    assert held(client) == {"leaf1": 1}
    workers[1].ask("contribute", 5, 1)
    assert workers[0].ask("receive") == {"sequence": 5, "ranks": 0b11, "sum": 2}
    for worker in workers:
        worker.ask("leave")
