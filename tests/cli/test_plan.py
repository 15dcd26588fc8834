import json
import signal
import time
from pathlib import Path

import pytest

from wiresum.common.schedule import read_schedule

STAR = ("--topology", "star:4", "--rate", "8mbit")


def test_plan_writes_what_check_accepts(in_process):
    files = ("--plot", "plan.svg", "--msccl", "plan.xml")
    report = in_process.json("plan", "all-to-all", *STAR, "--size", "4kB", *files)
    assert (report["predicted_seconds"], report["gap"]) == (pytest.approx(4e-3), 0)
    assert report["files"] == ["plan.json", "plan.svg", "plan.xml"]
    assert "<svg" in (in_process.folder / "plan.svg").read_text()
    assert "finishes in 4 ms" in in_process.output("plan", *STAR, "--check", "plan.json")
    assert "another topology" in in_process.refusal(
        "plan", *STAR[:3], "9mbit", "--check", "plan.json"
    )
    plan = (in_process.folder / "plan.json").read_text()
    (in_process.folder / "bad.json").write_text(plan.replace('"name": "', '"name": "\\u001b[2J'))
    assert r"jobs.0: '\x1b[2Jalltoall' is not a name" in in_process.refusal(
        "plan", *STAR, "--check", "bad.json"
    )


def test_solve_follows_its_input_file(in_process):
    instance = {"objective_type": 3, "schedule_output_file": "new/folder/out.json"}
    sections = {"TopologyParams": {"name": "Mesh"}, "GurobiParams": {}, "InstanceParams": instance}
    (in_process.folder / "in.json").write_text(json.dumps(sections))
    text = in_process.output("solve", "--input_args", "in.json")
    assert "No effect: InstanceParams.objective_type" in text
    written = json.loads((in_process.folder / "new/folder/out.json").read_text())
    assert (written["3-Epochs_Required"], written["5-Algo_Bandwidth"]) == (8, pytest.approx(200))
    assert "also uses it" in in_process.refusal("solve", "-i", "in.json", "--output", "in.json")


def test_ctrl_c_writes_the_best_plan_so_far(wiresum):
    job = ("broadcast", "--topology", "star:16", "--rate", "1gbit", "--chunks", "4")
    process = wiresum.start("plan", *job, "--solver", "milp", "--time-limit", "100")
    deadline = time.monotonic() + 60
    while "highspy" not in Path(f"/proc/{process.pid}/maps").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    assert process.returncode == 130, errors
    assert "Wrote plan.json" in output
    assert len(read_schedule(wiresum.folder / "plan.json").transfers) == 15 * 4
