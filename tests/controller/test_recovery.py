"""Parts of a fabric are killed or cut under a checked training loop of real processes."""

import os
import signal
import time
from dataclasses import replace

import pytest

from support.polling import eventually
from support.testbeds import needs_bmv2, needs_mininet
from support.trainer import Trainers
from wiresum.controller.client import Client
from wiresum.controller.topology import write_topology
from wiresum.testbed import FabricOptions, start_fabric

HOSTS = ["h1", "h2", "h3"]
FABRICS = [
    pytest.param(("local", "embedded"), id="local"),
    pytest.param(("mininet", "embedded"), id="mininet", marks=[pytest.mark.slow, needs_mininet]),
    pytest.param(("mininet", "bmv2"), id="bmv2", marks=[pytest.mark.slow, needs_bmv2]),
]


@pytest.fixture(scope="module", params=FABRICS)
def fabric(request):
    kind, switch = request.param
    options = FabricOptions(topology="leafspine:2,2,2", fabric=kind, switch=switch)
    with start_fabric(options, separate_switches=True) as running:
        yield running


def ask(fabric, question):
    with Client(fabric.controller, timeout=60) as client:
        return question(client)


def faults(fabric):
    return {fault.link: fault.problem for fault in ask(fabric, Client.fabric).faults}


def root(fabric):
    return ask(fabric, lambda client: client.tree("disturbed").root)


def restart_controller(fabric, job):
    (before,) = ask(fabric, Client.jobs)
    fabric.kill_controller()
    job.advance()
    fabric.start_controller()
    fabric.wait_ready()
    (after,) = ask(fabric, Client.jobs)
    # A new controller has yet to measure the ranks' pace.
    measured = {"age_seconds": 0, "straggler": None, "straggling": ""}
    assert replace(after, **measured) == replace(before, **measured)


def restart_spine(fabric, job):
    fabric.kill_switch("spine1")
    fabric.start_switches(["spine1"])
    fabric.wait_ready()
    eventually(lambda: root(fabric) == "spine1")


def cut_uplink(fabric, job):
    (link,) = [k for k in fabric.topology.links if {k.a, k.b} == {"leaf1", "spine1"}]
    fabric.cut_link(link)
    eventually(lambda: root(fabric) == "spine2")
    job.advance()
    ((name, problem),) = faults(fabric).items()
    assert name == f"{link.a}:{link.a_port}-{link.b}:{link.b_port}"
    assert problem.startswith("dead: nothing from port")
    fabric.mend_link(link)
    eventually(lambda: root(fabric) == "spine1")
    assert faults(fabric) == {}


def test_a_job_ends_with_the_bits_of_an_undisturbed_one(fabric):
    with Trainers(fabric, "disturbed", HOSTS) as job:
        job.advance()
        for disturb in (restart_controller, restart_spine, cut_uplink):
            assert root(fabric) == "spine1"
            disturb(fabric, job)
            job.advance()
        result = job.finish()
    with Trainers(fabric, "undisturbed", HOSTS, result["steps"]) as job:
        assert job.finish() == result
    pools = ask(fabric, Client.slots)
    assert [(pool.held, pool.ticket_bytes) for pool in pools] == [(0, 0)] * 4


@pytest.mark.slow
def test_the_others_name_a_killed_worker_and_one_of_the_next_run_that_is_interrupted(fabric):
    with Trainers(fabric, "doomed", HOSTS) as job:
        job.advance()
        job.processes[1].kill()
        for report in job.report(0), job.report(2):
            assert report["error"].startswith("collective ")
            assert report["error"].endswith("failed: rank 1 died")
            assert report["again"].endswith("failed: rank 1 died")
    with Trainers(fabric, "doomed", HOSTS) as job:
        job.advance()
        job.processes[0].send_signal(signal.SIGSTOP)
        job.processes[1].send_signal(signal.SIGINT)
        assert job.report(1) == "interrupted"
        assert "failed: rank 1 " in job.report(2)["error"]


@pytest.mark.slow
def test_a_job_leaves_a_spine_that_stays_dead(fabric):
    with Trainers(fabric, "disturbed", HOSTS) as job:
        job.advance()
        fabric.kill_switch("spine1")
        eventually(lambda: root(fabric) == "spine2")
        job.advance()
        assert set(faults(fabric).values()) == {"unusable: switch spine1 does not answer"}
        fabric.start_switches(["spine1"])
        fabric.wait_ready()
        assert job.finish()["steps"] > 1


@pytest.mark.slow
def test_swapped_cables_are_named_and_avoided():
    with start_fabric(FabricOptions(topology="leafspine:2,2,2")) as fabric:
        one, two = [link for link in fabric.topology.links if link.b == "spine1"]
        swapped = {one: replace(one, b_port=two.b_port), two: replace(two, b_port=one.b_port)}
        links = tuple(swapped.get(link, link) for link in fabric.topology.links)
        fabric.kill_controller()
        write_topology(replace(fabric.topology, links=links), fabric.directory / "topology.yaml")
        fabric.start_controller()
        fabric.wait_ready()
        eventually(lambda: len(faults(fabric)) == 2)
        with Trainers(fabric, "disturbed", HOSTS, steps=2) as job:
            assert job.finish()["steps"] == 2
        assert root(fabric) == "spine2"
        assert [problem.split(":")[0] for problem in faults(fabric).values()] == ["miscabled"] * 2


@pytest.mark.slow
def test_loss_full_queues_and_stopped_daemons_raise_no_alarm():
    options = FabricOptions(topology="leafspine:2,2,2", loss=0.05, rate=5_000_000)
    with (
        start_fabric(options, separate_switches=True) as fabric,
        Trainers(fabric, "busy", HOSTS) as job,
    ):
        for process in fabric.process_ids():
            job.advance()
            os.kill(process, signal.SIGSTOP)
            time.sleep(3)
            os.kill(process, signal.SIGCONT)
        assert job.finish()["steps"] > 5
        assert "link" not in (fabric.directory / "controller.log").read_text()
