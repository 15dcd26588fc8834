"""The guides for testbeds, plans and changing the P4, run as they are written."""

import json
import re
import shutil

import pytest

from support.guides import ROOT, run_guide, run_script
from support.source_copy import copy_sources
from support.testbeds import needs_bmv2
from wiresum.p4.compile import COMPILER

GUIDE = (ROOT / "docs/p4.md").read_text()


def changed_source():
    lines = re.search(r"```diff\n(.*?)```", GUIDE, re.DOTALL)[1].splitlines(keepends=True)
    before = "".join(line[1:] for line in lines if line[0] != "+")
    source = (ROOT / "p4src/wiresum/p4/source/aggregation.p4").read_text()
    assert source.count(before) == 1
    return source.replace(before, "".join(line[1:] for line in lines))


@needs_bmv2
@pytest.mark.slow
def test_a_bmv2_testbed():
    output = run_guide("testbeds.md")
    assert output.count("1 + ... + 4 = 10") == 4
    assert output.count("285 chunks were summed in switches") == 4
    assert "first on BMv2" in output


def test_the_readme():
    script = re.search(r"(?m)^(wiresum run .*)", (ROOT / "README.md").read_text())[1]
    assert run_script(script).count("1 + ... + 4 = 10") == 4


@pytest.mark.slow
def test_probe_plan_and_run():
    assert run_guide("plans.md").count("1 + ... + 4 = 10") == 4


@pytest.mark.slow
def test_the_planners_examples(tmp_path):
    block = re.search(r"(?s)```console\n(.*?)```", (ROOT / "docs/planner.md").read_text())[1]
    script = f"cd {tmp_path}; ln -s {ROOT}/examples .\n" + block.replace("$ ", "")
    assert run_script(script).count("Valid plan") == 4


def test_the_policy_guide(tmp_path):
    page = (ROOT / "docs/scheduling.md").read_text()
    (tmp_path / "smallest.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    command = " ".join(re.search(r"`PYTHONPATH=\. ([^`]*)`", page)[1].split())
    results = json.loads(run_script(f"PYTHONPATH={tmp_path} {command} --json"))["results"]
    assert [result["evictions"] > 0 for result in results] == [False, True]
    before, after = (result["jobs"][-1]["completion_seconds"] for result in results)
    assert after < before


@pytest.mark.slow
def test_a_change_to_the_p4_that_is_not_compiled_is_pointed_out(wiresum, tmp_path):
    environment = {"PYTHONPATH": copy_sources(tmp_path)["PYTHONPATH"]}
    arguments = ("tree", "--dry-run", "-n", 2, "--topology", "star:2")
    assert wiresum(*arguments, env=environment).stderr == ""
    (tmp_path / "p4src/wiresum/p4/source/aggregation.p4").write_text(changed_source())
    assert "make p4" in wiresum(*arguments, env=environment).stderr


def test_the_placement_guide():
    assert "<svg" in run_guide("placement.md")


def test_the_p4_guide_fits_the_source():
    assert "sequence[0:0]" in changed_source()
    files = {path.name for path in ROOT.glob("p4src/wiresum/p4/source/*.p4")}
    assert set(re.findall(r"`(\w+\.p4)`", GUIDE)) == files


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(COMPILER), reason=f"{COMPILER} is not installed")
@pytest.mark.timeout(900)
def test_the_p4_experiment(tmp_path):
    environment = {"PYTHONPATH": copy_sources(tmp_path)["PYTHONPATH"]}
    (tmp_path / "p4src/wiresum/p4/source/aggregation.p4").write_text(changed_source())
    script = re.search(r"```sh\n(.*?)```", GUIDE, re.DOTALL)[1]
    compiling = f"python -m wiresum.p4.compile; python {tmp_path}/hatch_build.py programs"
    output = run_script(script.replace("make p4", compiling), environment, timeout=850)
    assert output.count("1 + ... + 4 = 10") == 4
    assert len(re.findall(r"14[23] chunks were summed in switches", output)) == 4
