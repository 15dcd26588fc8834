"""Running a workload file."""

import pytest
import yaml

from wiresum.controller.core.plane import ControlPlane
from wiresum.testbed.simulator.workload import Setting, load_workload, run_trial

PARALLEL_CABLES = """
switches: [s1, s2]
hosts: [{name: h1, switch: s1}, {name: h2, switch: s2}]
links: [{a: s1, b: s2, rate: 100mbit}, {a: s1, b: s2, rate: 1mbit}]
"""


@pytest.fixture
def trial(tmp_path):
    def run(job, **content):
        job = {"name": "job", "workers": 2, "tensors": "4kB"} | job
        path = tmp_path / "workload.yaml"
        path.write_text(yaml.safe_dump({"topology": "star:2", "jobs": [job]} | content))
        return run_trial(load_workload(path), Setting(), 0, samples=100)

    return run


def test_the_controller_ticks_once_in_the_files_period(trial, monkeypatch):
    ticks, tick = [], ControlPlane.tick
    monkeypatch.setattr(ControlPlane, "tick", lambda *call: (ticks.append(call[1]), tick(*call)))
    trial({"compute": "11s"}, period="5s")
    assert ticks == [5, 10]


def test_a_stall_adds_no_samples(trial):
    assert len(trial({"stall": {"iteration": 1, "time": "1s"}}).slots_in_use) < 110


def test_a_job_may_arrive_after_hours(trial):
    assert trial({"arrival": "120min"}, period="10s").seconds == pytest.approx(7200, abs=1)


def test_an_idle_cable_does_not_hide_the_busy_one_beside_it(trial, tmp_path):
    (tmp_path / "cables.yaml").write_text(PARALLEL_CABLES)
    loads = trial({"tensors": "1MB"}, topology=str(tmp_path / "cables.yaml")).link_loads
    assert max(loads.values()) > 0.8
