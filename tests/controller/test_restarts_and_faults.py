"""The state file, and what the control plane does with it and with faulty links."""

import contextlib
import shutil
import sqlite3
import time
from dataclasses import replace
from pathlib import Path

import pytest

from support.planes import admit, all_entries, finish
from wiresum import InputError
from wiresum.controller.core.entries import TableEntry
from wiresum.controller.core.jobs import LEASE_SECONDS, JobState, RankState, Terms
from wiresum.controller.core.link_health import Direction
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.store.checkpointer import Checkpointer
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import load_topology
from wiresum.controller.topology.network import ends_of

SAMPLE = Path(__file__).with_name("state-version-1.db")
TOPOLOGY = load_topology("leafspine:2,2,2")
UPLINK = TOPOLOGY.links[0]
AWKWARD_NAME = "b'); DROP TABLE jobs; --"


def fill(plane):
    """What the sample holds."""
    admit(plane, ["h1", "h3"], "a", priority=3)
    finish(plane, admit(plane, ["h1", "h2"], "ended"))
    job = admit(plane, ["h1", "h1", "h4"], AWKWARD_NAME, quota=5, window=64, guarantee=2)
    plane.set_priority(AWKWARD_NAME, 7)
    plane.depart(job.epoch, 1, RankState.LEFT, 0)
    plane.set_faults({UPLINK: "dead"})
    return plane


@contextlib.contextmanager
def controller(path, topology=TOPOLOGY, **limits):
    """Every run has the same wall clock, so only the file can keep epochs apart."""
    plane = ControlPlane(topology, wall_clock=1e9, **limits)
    with contextlib.closing(StateFile(path)) as file:
        checkpointer = Checkpointer(plane, file)
        yield plane
        checkpointer.save(plane.take_changes().records)


@pytest.fixture(params=["sample", "fresh"])
def state(request, tmp_path):
    path = tmp_path / "state.db"
    if request.param == "sample":
        shutil.copy(SAMPLE, path)
    else:
        with controller(path) as plane:
            fill(plane)
    return path


def test_a_successor_wants_the_same_entries_and_reuses_no_epoch(state):
    original = fill(ControlPlane(TOPOLOGY, wall_clock=1e9))
    with controller(state) as plane:
        assert all_entries(plane) == all_entries(original)
        assert [job.name for job in plane.jobs.values()] == ["a", AWKWARD_NAME]
        assert plane.faults == {UPLINK: "dead"}
        new = admit(plane, ["h1", "h2"], "new")
        assert new.epoch > max(original.jobs)
        assert len({job.job_id for job in plane.jobs.values()}) == 3
        for job in list(plane.jobs.values()):
            finish(plane, job)
    with controller(state) as plane:
        assert plane.jobs == {}
        assert admit(plane, ["h1"], "newer").epoch > new.epoch


@pytest.mark.parametrize("state", ["fresh"], indirect=True)  # The sample is of protocol 1.
def test_leases_begin_anew_and_a_job_that_ended_meanwhile_goes_and_frees_its_name(state):
    with controller(state) as plane:
        ended, running = plane.jobs.values()
        start = int(time.monotonic())
        plane.tick(start)
        assert (ended.lost, running.lost) == ([], [])
        assert admit(plane, ["h2", "h4"], "a") is not ended
        for now in range(start, start + int(LEASE_SECONDS) + 3):
            plane.renew(running.epoch, 0, now)
            plane.tick(now)
        assert (ended.state, running.state) == (JobState.FINISHED, JobState.RUNNING)
        assert (running.lost, running.silent) == ([], [2])


@pytest.mark.parametrize(
    ("topology", "limits", "roots"),
    [
        (load_topology("leafspine:1,2,2"), {}, ["spine1", "spine1"]),
        (load_topology("star:3"), {}, ["s1"]),
        (TOPOLOGY, {"slots": 0}, ["spine2", "spine2"]),
        (replace(TOPOLOGY, mtu=9000), {}, []),
    ],
)
def test_jobs_survive_what_changes_of_topology_they_can(state, topology, limits, roots):
    with controller(state, topology, **limits) as plane:
        assert [job.layout.root for job in plane.jobs.values()] == roots
        for job in list(plane.jobs.values()):
            finish(plane, job)
        assert not any(memory.ticket_bytes for memory in plane.memory.values())


def execute(statement):
    def change(path):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)

    return change


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (execute("PRAGMA user_version = 2"), "has format 2, and this wiresum reads 1"),
        (execute("PRAGMA application_id = 0"), "another program's database"),
        (execute("UPDATE jobs SET document = '{}'"), "is damaged"),
        (lambda path: path.write_text("switches: [s1]\n" * 20), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_kept(tmp_path, damage, cause):
    damage(path := Path(shutil.copy(SAMPLE, tmp_path)))
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        StateFile(path)
    assert path.read_bytes() == before


def test_a_field_that_a_later_release_adds_is_ignored(state):
    execute("UPDATE jobs SET document = json_set(document, '$.terms.colour', 'red')")(state)
    with controller(state) as plane:
        assert len(plane.jobs) == 2


def test_a_failed_write_is_reported_and_made_up_for(tmp_path):
    plane = ControlPlane(TOPOLOGY, wall_clock=1e9)
    with contextlib.closing(StateFile(tmp_path / "s")) as file:
        checkpointer = Checkpointer(plane, file)
        file._database.execute("PRAGMA query_only = 1")
        checkpointer.save(fill(plane).take_changes().records)
        assert "cannot write" in checkpointer.problem
        file._database.execute("PRAGMA query_only = 0")
        checkpointer.save([])
        assert not checkpointer.problem
    with controller(tmp_path / "s") as successor:
        assert all_entries(successor) == all_entries(plane)


def test_a_job_that_changed_during_a_failed_write_is_stored_when_it_starts(tmp_path):
    plane = ControlPlane(TOPOLOGY, wall_clock=1e9)
    with contextlib.closing(StateFile(tmp_path / "s")) as file:
        checkpointer = Checkpointer(plane, file)
        job = plane.join("late", 0, Terms(1), host="h1", udp_port=9, now=0)
        plane.set_priority("late", 7)
        file._database.execute("PRAGMA query_only = 1")
        checkpointer.save(plane.take_changes().records)
        file._database.execute("PRAGMA query_only = 0")
        checkpointer.commit([checkpointer.record(job)])
        plane.start(job, 0)
        checkpointer.save(checkpointer.take_uncommitted(plane.take_changes().records))
    with controller(tmp_path / "s") as successor:
        assert [(job.name, job.priority) for job in successor.jobs.values()] == [("late", 7)]


@pytest.mark.parametrize("spec", ["leafspine:2,2,2", "fattree:4"])
@pytest.mark.parametrize("depth", [1, -1])
def test_trees_and_routes_leave_a_faulty_link_and_return(spec, depth):
    plane = ControlPlane(load_topology(spec), wall_clock=1e9)
    empty = all_entries(plane)
    job = admit(plane, ["h1", "h2", plane.topology.hosts[-1].name], "job")
    before = all_entries(plane)
    node = list(job.layout.forest.nodes)[depth]
    (link,) = [k for k in plane.topology.links if (node.switch, node.up_port) in ends_of(k)]
    plane.set_faults({link: "dead"})
    assert plane.faults_of(job) == []
    for switch, port in ends_of(link):
        rows = [entry for entry in all_entries(plane)[switch] if isinstance(entry, TableEntry)]
        assert not [row for row in rows if {("port", port), ("parent", port)} & set(row.arguments)]
    plane.set_faults({})
    assert all_entries(plane) == before
    finish(plane, job)
    assert all_entries(plane) == empty


def test_a_faulty_link_without_an_alternative_stays_in_use():
    plane = ControlPlane(load_topology("leafspine:1,2,2"), wall_clock=1e9)
    job = admit(plane, ["h1", "h3"], "job")
    before, link = all_entries(plane), plane.topology.links[0]
    plane.set_faults({link: "dead"})
    assert (plane.faults_of(job), all_entries(plane)) == ([link], before)


@pytest.mark.parametrize(
    ("rounds", "verdict"),
    [
        ("-------", ""),
        ("--------", "dead"),
        ("-------+-------", ""),
        ("-------?-------", ""),
        ("b" * 50, ""),
        ("--------++++", "dead"),
        ("--------++++-++++", "dead"),
        ("--------+++++", ""),
        ("x", "miscabled"),
        ("x+++++", ""),
    ],
)
def test_verdicts(rounds, verdict):
    """A probe arrives (+), strays (x) or is lost while the link is quiet (-) or busy (b)."""
    direction = Direction(UPLINK, *ends_of(UPLINK))
    for number, outcome in enumerate(rounds):
        if outcome in "+x":
            direction.heard(direction.far if outcome == "+" else ("spine2", 1))
        elif outcome == "?":
            direction.unknown()
        else:
            direction.missed(number if outcome == "b" else 0)
    assert direction.problem.partition(":")[0] == verdict
