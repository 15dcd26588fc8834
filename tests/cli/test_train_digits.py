from pathlib import Path

import pytest

from support.command import Command
from support.testbeds import needs_bmv2, needs_mininet

EXAMPLE = Path(__file__).parents[2] / "examples/train_digits.py"

pytestmark = pytest.mark.slow


def train(*options):
    pytest.importorskip("sklearn")
    with Command() as wiresum:
        output = wiresum.output(
            "run", "-n", 4, "--topology", "leafspine:2,2,2", *options, "--", "python", EXAMPLE
        )
        assert wiresum.files_left() == []
    return dict(line.removeprefix("[rank 0] ").split(": ") for line in output.splitlines())


def percent(text):
    return float(text.removesuffix("%"))


@pytest.fixture(scope="module")
def on_local():
    return train()


def test_it_learns_as_well_as_one_process(on_local):
    alone = percent(on_local["accuracy, one process"])
    assert alone > 95
    assert percent(on_local["accuracy, data-parallel"]) == pytest.approx(alone, abs=1)


def test_switches_do_the_summing(on_local):
    assert percent(on_local["chunks summed in switches"]) > 99


@pytest.mark.parametrize(
    "switch",
    [
        pytest.param("embedded", marks=needs_mininet),
        pytest.param("bmv2", marks=needs_bmv2),
    ],
)
def test_mininet_gives_the_same_weights(on_local, switch):
    on_mininet = train("--fabric", "mininet", "--switch", switch)
    assert on_mininet["weights sha256"] == on_local["weights sha256"]
    assert percent(on_mininet["chunks summed in switches"]) > 99
