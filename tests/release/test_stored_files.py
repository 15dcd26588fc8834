"""The files that version 0.1.0 wrote or read open with every value in its place."""

import json
import shutil
from dataclasses import replace
from ipaddress import IPv4Address

import numpy as np
import pytest

from release import calls
from release.pins import STORED
from support.ranks import Ranks
from wiresum.controller.client import Client
from wiresum.controller.topology import Host, Link, Switch, Topology, load_topology, write_topology

STATE = STORED.parents[1] / "controller/state-version-1.db"
TOPOLOGY = Topology(
    mtu=9000,
    service_ip=IPv4Address("192.168.7.250"),
    service_mac="02:57:53:00:00:09",
    switches=(
        Switch(name="tor", address="127.0.0.1:9559", device_id=3, memory=16 << 20, kind="bmv2"),
        Switch(name="no", address="unix:/run/no.sock", slots=64),
        Switch(name="core", aggregate=False),
        Switch(name="edge"),
    ),
    hosts=tuple(
        Host(name=name, switch=switch, port=port, ip=IPv4Address(ip), mac=mac, rate=rate, **more)
        for name, switch, port, ip, mac, rate, more in [
            ("node1", "tor", 7, "192.168.7.11", "02:00:5e:10:00:01", 10**8, {}),
            ("007", "tor", 8, "192.168.7.12", "02:00:00:10:00:02", 10**8, {"delay": 50e-6}),
            (
                "rack-2.gpu_7",
                "no",
                1,
                "192.168.7.251",
                "02:00:00:00:00:01",
                2 * 10**8,
                {"gateway": "127.0.0.1:4000"},
            ),
        ]
    ),
    links=(
        Link(a="tor", a_port=1, b="core", b_port=5, rate=25 * 10**8, delay=0.002),
        Link(a="no", a_port=2, b="core", b_port=1, rate=10**10),
        Link(a="edge", a_port=1, b="core", b_port=2),
    ),
)
# What schedule-v1.json was planned for.
STAR = {
    "hosts": ["h1", "h2", "h3"],
    "switches": ["s"],
    "links": [{"a": f"h{number}", "b": "s", "rate": "8mbit"} for number in (1, 2, 3)],
}


def stored_json(name):
    return json.loads((STORED / name).read_text())


def fields(things, names):
    """The values of the named keys or attributes, as a tuple for each thing."""
    return [
        tuple(
            each[name] if isinstance(each, dict) else getattr(each, name) for name in names.split()
        )
        for each in things
    ]


@pytest.fixture
def star(tmp_path):
    (tmp_path / "star.json").write_text(json.dumps(STAR))
    return tmp_path / "star.json"


@pytest.mark.parametrize("name", ["topology-v1.yaml", "topology-written-v1.yaml"])
def test_a_topology(name):
    assert load_topology(STORED / name) == TOPOLOGY


@pytest.mark.parametrize(
    ("encoding", "old", "new"),
    [("utf-8-sig", "\n", "\r\n"), ("utf-16", "\n", "\r\n"), ("utf-8", "\n  ", "\n\t")],
)
def test_a_topology_as_other_editors_save_it(tmp_path, encoding, old, new):
    text = (STORED / "topology-v1.yaml").read_text().replace(old, new)
    (tmp_path / "saved.yaml").write_bytes(text.encode(encoding))
    assert load_topology(tmp_path / "saved.yaml") == TOPOLOGY


def test_a_graph_and_its_jobs(tmp_path):
    files = ("--topology", STORED / "graph-v1.yaml", "--jobs-file", STORED / "jobs-v1.yaml")
    calls.report("plan", *files, "--chunks", 1, "--output", tmp_path / "plan.json")
    now, then = (
        json.loads((tmp_path / "plan.json").read_text()),
        stored_json("schedule-of-jobs-v1.json"),
    )
    # The fingerprint covers the graph's names, buffers, links, rates and delays.
    assert now["topology"] == then["topology"]
    for key, names in [
        ("jobs", "name collective hosts size root weight"),
        ("chunks", "job block origins targets"),
    ]:
        assert fields(now[key], names) == fields(then[key], names)


@pytest.mark.parametrize("name", ["schedule-v1.json", "schedule-of-jobs-v1.json"])
def test_a_schedule(name, star):
    graph = star if name == "schedule-v1.json" else STORED / "graph-v1.yaml"
    report, stored = (
        calls.report("plan", "--topology", graph, "--check", STORED / name),
        stored_json(name),
    )
    names = "solver epochs lower_bound_epochs predicted_seconds lower_bound_seconds gap"
    assert fields([report], names) == fields([stored], names)
    assert fields([report], "epoch_seconds chunk_bytes") == fields(
        [stored["model"]], "epoch chunk_bytes"
    )
    names = " ".join(stored["jobs"][0])
    assert fields(report["jobs"], names) == fields(stored["jobs"], names)
    assert report["transfers"] == len(stored["transfers"])


def test_a_job_follows_a_schedule(fabric, star):
    files = {"links": star, "plan": STORED / "schedule-v1.json"}
    with Ranks(fabric, 3, hosts=STAR["hosts"], **files) as ranks:
        assert (ranks.allreduce([np.arange(3000, dtype=np.int32)] * 3) == 3 * np.arange(3000)).all()
        assert ranks.total("collectives_planned") == 3


def test_an_input_and_an_output_in_te_ccls_format():
    report = calls.report(
        "solve", "-i", STORED / "teccl-input.json", "--check", STORED / "teccl-output.json"
    )
    assert fields([report], "epochs epoch_seconds chunk_bytes transfers") == [(2, 0.01, 1e9, 12)]
    assert fields(report["jobs"], "collective hosts") == [("allgather", ["0", "1", "2", "3"])]


def test_a_workload():
    results = calls.report("simulate", STORED / "workload-v1.yaml", "--policy", "fcfs")["results"]
    assert [result["setting"]["slots"] for result in results] == [4, 64]
    trial = results[1]["first_trial"]
    first, second = trial["jobs"]
    assert (first["name"], second["name"]) == ("first", "second")
    assert 0.001 <= first["arrival"] <= 0.002
    assert second["arrival"] == 0
    # Three times 64 KiB and 100 kB, and once 200 kB, in chunks of 1,408 bytes.
    assert [job["chunks_in_switch"] + job["chunks_on_host"] for job in trial["jobs"]] == [357, 143]
    # It computes for 2 ms, and stalls for 10 ms in its second iteration.
    assert [seconds > 0.012 for seconds in first["iteration_seconds"]] == [False, True, False]
    assert min(first["iteration_seconds"]) > 0.002
    # 200 kB take 3.2 ms on the trunk.
    assert 0.0032 < second["completion_seconds"] < 0.0064
    assert {"h4>leaf2", "leaf2>spine1"} <= trial["link_loads"].keys()


def test_a_controllers_state_in_its_default_place(command, clean_environment):
    topology = load_topology("leafspine:2,2,2")
    absent = [replace(s, address=f"unix:{command.runtime}/{s.name}") for s in topology.switches]
    write_topology(replace(topology, switches=tuple(absent)), command.folder / "lab.yaml")
    (command.folder / "state/wiresum").mkdir(parents=True)
    shutil.copy(STATE, command.folder / "state/wiresum/lab.db")
    (command.folder / "operator.token").write_text("the-operators-token\n")
    tokens = {
        "WIRESUM_WORKER_TOKEN": "the-workers-token",
        "WIRESUM_OPERATOR_TOKEN_FILE": "operator.token",
    }
    clean_environment.setenv("WIRESUM_TOKEN", "the-operators-token")
    address = f"unix:{command.runtime}/controller.sock"
    daemon = command.start("controller", "--topology", "lab.yaml", "--listen", address, env=tokens)
    assert address in daemon.stdout.readline()
    with Client(address) as client:
        jobs, events, faults = client.jobs(), client.events(), client.fabric().faults
        nodes = client.tree("a").nodes
    daemon.terminate()
    assert daemon.wait(30) == 0

    assert fields(jobs, "name size priority quota job_id epoch window root") == [
        ("a", 2, 3, None, 1, 3567587562, 1024, "spine2"),
        ("b'); DROP TABLE jobs; --", 3, 7, 5, 3, 3567587564, 64, "spine2"),
    ]
    assert [fields(job.ranks, "host state") for job in jobs] == [
        [("h1", "live"), ("h3", "live")],
        [("h1", "live"), ("h1", "left"), ("h4", "live")],
    ]
    assert sorted((node.switch, node.parent, [r.rank for r in node.ranks]) for node in nodes) == [
        ("leaf1", "spine2", [0]),
        ("leaf2", "spine2", [1]),
        ("spine2", None, []),
    ]
    assert fields(faults, "link problem") == [("leaf1:3-spine1:1", "dead")]
    assert fields(events[:2], "number time kind message job victim switch") == [
        (1, 1798176490.5, "admission", "job a started", "a", None, None),
        (2, 1798176492.25, "preemption", "a took slots from ended", "a", "ended", "leaf1"),
    ]
