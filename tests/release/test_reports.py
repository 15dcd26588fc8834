"""The keys of every `--json` report and written file, and the metrics, from real runs."""

import contextlib
import json
import socket
import time
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from release import calls, pins
from release.pins import STORED
from support.command import Command
from support.ranks import Ranks
from wiresum.testbed import attach

# A sum waits in its slot for the slow host, long enough to be seen there.
TOPOLOGY = """\
switches: [s1]
hosts: [{name: h1, switch: s1}, {name: h2, switch: s1}, {name: h3, switch: s1, rate: 2mbit}]
"""
JOB = {"name": "first", "hosts": ["h1", "h3"], "algorithm": "switch"}
INSPECTIONS = ["jobs --all", "tree first", "tree --dry-run -n 2", "events", "priority first 3"]


def keys(value, path, found):
    """Adds the keys of each object in `value` to `found`, under the path that leads to it."""
    if isinstance(value, list):
        for item in value:
            keys(item, f"{path}[]", found)
    elif isinstance(value, dict):
        found.setdefault(path, []).extend(key.replace(" ", "_") for key in value)
        for key, item in value.items():
            keys(item, f"{path}.{key}", found)
    return found


def assert_keys_kept(name, value):
    pins.assert_all_kept("keys.txt", keys(value, f"{name} $", {}), f"{name} $")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def scrape(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics", timeout=30) as page:
        return list(text_string_to_metric_families(page.read().decode()))


def report_under_load(ranks, arguments, key):
    """The first report that catches a sum under way, and so lists something under `key`."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        sums = ranks.each(lambda comm: comm.iallreduce(np.ones(20_000, np.float32)))
        report = calls.report(*arguments.split())
        for work in sums:
            work.wait()
        if report[key]:
            return report
    pytest.fail(f"wiresum {arguments} never listed any {key}")


@pytest.fixture(scope="module")
def seen():
    """Each report of one lasting fabric's life."""
    with Command() as command, pytest.MonkeyPatch.context() as patch:
        (command.folder / "fabric.yaml").write_text(TOPOLOGY)
        metrics = free_address()
        seen = {"up": command.json("up", "--topology", "fabric.yaml", "--metrics", metrics)}
        controller = seen["up"]["controller"]
        patch.setenv("WIRESUM_CONTROLLER", controller)
        try:
            record = Path(controller.removeprefix("unix:")).with_name("fabric.json")
            seen["fabric.json"] = json.loads(record.read_text())
            with attach(controller) as testbed, Ranks(testbed, 2, **JOB) as ranks:
                seen["slots --detail"] = report_under_load(ranks, "slots --detail", "live_slots")
                seen["top"] = report_under_load(ranks, "top --interval 100ms", "links")
                seen |= {each: calls.report(*each.split()) for each in INSPECTIONS}
                seen["metrics"] = scrape(metrics)
            probe = ("probe", "--hosts", "h1,h2", "--duration", "20ms", "--output", "links.json")
            seen["probe"] = command.json(*probe, env={"WIRESUM_CONTROLLER": controller})
            seen["probe's file"] = json.loads((command.folder / "links.json").read_text())
        finally:
            seen["down"] = calls.report("down")
    return seen


@pytest.mark.parametrize(
    "name",
    ["up", "fabric.json", *INSPECTIONS, "slots --detail", "top", "probe", "probe's file", "down"],
)
def test_a_report_on_a_running_fabric(seen, name):
    assert_keys_kept(name, seen[name])


def test_the_metrics_keep_their_names_types_and_labels(seen):
    offered = {}
    for family in seen["metrics"]:
        for sample in family.samples:
            items = offered.setdefault(sample.name, [f"({family.type})"])
            items += [
                *sample.labels,
                *(f"{k}={v}" for k, v in sample.labels.items() if k == "event"),
            ]
    pins.assert_all_kept("metrics.txt", offered)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("demo", "--topology star:2"),
        ("bench", "--workers 2 --rate 1gbit -b 4K -e 4K -n 1 -N 1"),
        ("bench --congestion reno", "--jobs 2 -b 16K -n 11 --compute 1ms"),
    ],
)
def test_a_report_of_a_command_with_its_own_fabric(command, name, arguments):
    assert_keys_kept(name, command.json(*name.split(), *arguments.split()))


def test_the_report_on_a_job_that_follows_a_plan(fabric, clean_environment):
    clean_environment.setenv("WIRESUM_CONTROLLER", fabric.controller)
    with Ranks(fabric, 2, algorithm="plan") as ranks:
        ranks.allreduce([np.ones(1000, np.float32)] * 2)
        assert_keys_kept("jobs", calls.report("jobs"))


def test_the_doctors_report():
    assert_keys_kept("doctor", calls.report("doctor"))


def test_a_simulations_report():
    arguments = (STORED / "workload-v1.yaml", "--policy", "fcfs", "--slots", 8)
    assert_keys_kept("simulate", calls.report("simulate", *arguments))


def test_the_planners_reports_and_files(tmp_path):
    with contextlib.chdir(tmp_path):
        arguments = (
            "--topology",
            "star:3",
            "--rate",
            "1gbit",
            "--chunks",
            1,
            "--msccl",
            "plan.xml",
        )
        assert_keys_kept("plan", calls.report("plan", "allreduce", *arguments))
        assert_keys_kept("solve", calls.report("solve", "-i", STORED / "teccl-input.json"))
    assert_keys_kept("plan's file", json.loads((tmp_path / "plan.json").read_text()))
    assert_keys_kept(
        "solve's file", dict.fromkeys(json.loads((tmp_path / "mesh.json").read_text()))
    )
    elements = ElementTree.parse(tmp_path / "plan.xml").iter()
    assert_keys_kept("MSCCL's file", {element.tag: element.attrib for element in elements})
