"""Which sizes the preloaded library races and wins, when each side's speed is known."""

import subprocess

import pytest

from support.c_programs import CLIB, ROOT, SANITIZERS, WARNINGS
from support.preloading import needs

IDEAL = 0.08  # Seconds for a MiB, at about 100 Mbit/s.


@pytest.fixture(scope="module")
def races(tmp_path_factory):
    needs("mpicc")
    program, native = tmp_path_factory.mktemp("races") / "races", CLIB / "preload/native"
    command = ["mpicc", "-std=gnu2x", *SANITIZERS, *WARNINGS, f"-I{native}", f"-I{CLIB}/include"]
    command += ["-o", program, ROOT / "tests/clib/races.c", native / "race.c"]
    subprocess.run(command, check=True)

    def run(*times):
        """For the MiB moved by each race: the MiB raced, and which of 1, 4 and 16 MiB are won."""
        output = subprocess.check_output([program, *(str(IDEAL * each) for each in times)])
        rows = [list(map(float, line.split())) for line in output.splitlines()]
        return {moved: (raced, won) for moved, raced, *won in rows}

    return run


@pytest.mark.parametrize("ours", [0.95, 1.2])
def test_a_tie_is_raced_again_where_mpi_has_a_worse_algorithm(races, ours):
    won = {moved: sizes for moved, (_, sizes) in races(ours, 1, 4).items()}
    assert won == {16: [], 128: [16], 1024: [16]}


@pytest.mark.parametrize("large", [1, 0.5])
def test_a_tie_that_mpi_keeps_or_wins_stays_with_it_and_costs_one_call(races, large):
    tied, lost = races(1, 1, large), races(2, 1, large)
    assert all(won == [] for _, won in tied.values())
    assert [tied[moved][0] - lost[moved][0] for moved in tied] == [0, 8, 8]


@pytest.mark.parametrize(("ours", "won"), [(0.5, [1, 4, 16]), (2, [])])
def test_a_clear_verdict_on_a_long_call_holds_for_larger_ones(races, ours, won):
    four_calls_of_each_size = 4 * (2 + 1 / 2 + 1 / 8 + 1 / 32)
    assert races(ours, 1, 4)[1024] == (four_calls_of_each_size, won)
