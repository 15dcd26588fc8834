"""`wiresum.mpi` under the real mpirun, held to MPI's own results."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest

from support.guides import LOCAL_MPI, run_guide, run_script

SIZE = 3
REFUSALS = ["x float64", "not contiguous", "has no 3601", "does not take", "ranks disagree"]
REFUSALS += ["count must be a whole number", "no type code", "rank and size"]

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and importlib.util.find_spec("mpi4py")),
    reason="needs Open MPI's mpirun and mpi4py",
)


@pytest.fixture(scope="module")
def reports(fabric, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")
    cases = Path(__file__).parents[1] / "support/mpi_cases.py"
    # Without a single copy, a large message needs its sender's help all the way.
    env = LOCAL_MPI | {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
    env["WIRESUM_CONTROLLER"] = fabric.controller
    run_script(f"mpirun -n {SIZE} {sys.executable} -m mpi4py {cases} {folder}", env)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(SIZE)]


def test_results_are_mpis_own(reports):
    assert [report["differing"] for report in reports] == [[]] * SIZE


def test_only_what_the_fabric_lacks_is_left_to_mpi(reports):
    lacking = {"Allreduce c16 PROD", "Allreduce i4 BXOR", "maximum_with_location", "other_calls"}
    lacking.add("own_operator")
    assert set(reports[0]["left to MPI"]) <= lacking
    assert reports[0]["chunks in switch"] > 0


def test_float_sums_differ_from_mpis_only_by_rounding(reports):
    assert max(report["float error"] for report in reports) < 2e-6


@pytest.mark.parametrize(
    ("index", "words"),
    list(enumerate(REFUSALS)),
)
def test_bad_buffers_are_refused_by_name(reports, index, words):
    assert words in reports[0]["refusals"][index]


def test_split_communicators_can_be_wrapped_at_once(reports):
    assert [report["sum of half"] for report in reports] == [2, 1, 2]


def test_a_wrapped_communicator_keeps_its_topology(reports):
    assert [report["sum round the ring"] for report in reports] == [[2, True]] * SIZE


def test_exact_keeps_small_values_beside_large_ones(reports):
    assert [report["exact sum"] for report in reports] == [0.75] * SIZE
    assert [report["sum of the library"] for report in reports] == [0] * SIZE


def test_the_jobs_lanes_reach_its_sums(reports):
    assert [report["sum in 16 bits"] for report in reports] == [[0, SIZE * 2**-20]] * SIZE


def test_float16_is_summed_even_where_mpi_lacks_it(reports):
    assert reports[0]["sum of float16"] == [SIZE] * 4


def test_init_finds_its_rank_under_mpirun(reports):
    assert [report["found by init"] for report in reports] == [[r, SIZE] for r in range(SIZE)]


@pytest.mark.slow
def test_the_guide_runs():
    assert "sum: 3.0" in run_guide("mpi.md", LOCAL_MPI, number=1)
