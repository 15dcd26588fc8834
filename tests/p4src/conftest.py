"""Runs each case on the embedded switch and, where it is installed, on BMv2.

A case asserts the right values itself. Then everything that the switch answered must also match
bmv2_answers.json byte for byte. After changing the program or a case, record that file again:

    WIRESUM_RECORD=1 pytest tests/p4src -k bmv2

The recording holds the embedded switch to BMv2 in every run, so most cases on BMv2 itself are slow.
"""

import os
from pathlib import Path

import pytest

from support.bench import PORTS, Bench
from support.switches import needs_bmv2, start_switch
from support.transcript import Recording
from wiresum.p4 import PROFILES, STANDARD

RECORDING = Recording(
    Path(__file__).with_name("bmv2_answers.json"), [profile.json_path for profile in PROFILES]
)
IS_RECORDING = os.environ.get("WIRESUM_RECORD") == "1"
QUICK_ON_BMV2 = "test_action_table.py"


def pytest_itemcollected(item):
    on_bmv2 = "bench" in item.fixturenames and item.callspec.params["target"] == "bmv2"
    if on_bmv2 and item.path.name != QUICK_ON_BMV2 and not IS_RECORDING:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="package", params=["embedded", pytest.param("bmv2", marks=needs_bmv2)])
def target(request):
    return request.param


@pytest.fixture(scope="package")
def switch(target):
    with start_switch(target, ports=PORTS) as started:
        yield started


@pytest.fixture
def profile():
    return STANDARD


@pytest.fixture
def bench(switch, profile):
    return Bench(switch, profile)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    outcome = yield
    if "bench" in item.fixturenames:
        target, transcript = item.funcargs["target"], item.funcargs["bench"].transcript
        name = item.name.replace(f"[{target}]", "").replace(f"[{target}-", "[")
        case = f"{item.path.stem}::{name}"
        if target == "bmv2" and IS_RECORDING:
            RECORDING.record(case, transcript)
        elif objection := RECORDING.objection(case, transcript):
            pytest.fail(objection, pytrace=False)
    return outcome
