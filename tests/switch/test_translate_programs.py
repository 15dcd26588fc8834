"""The translator is general: programs unrelated to aggregation answer as they do on BMv2."""

import json

import pytest

from support.switches import TARGETS, start_switch
from support.unrelated_programs import CASES, PORTS

pytestmark = pytest.mark.usefixtures("program_cache")
each_program = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_program
@pytest.mark.parametrize("target", TARGETS)
def test_answers_are_those_recorded_from_bmv2(case, target):
    with start_switch(target, PORTS) as switch:
        assert case.answers(switch) == json.loads(case.path(".answers.json").read_text())


@each_program
def test_recording_holds_drops_unicasts_and_multicasts(case):
    answers = json.loads(case.path(".answers.json").read_text())
    assert {"0", "1", "4" if case.name == "sketch" else "3"} <= {x[0] for x in answers["outputs"]}
    assert all(packets for packets, _ in answers["counts"])
