"""Runs the same scripts on Gloo and on wiresum, and holds the guide's differences to the truth."""

import re
from pathlib import Path

import pytest

from support import torch_scripts
from support.torch_jobs import DEADLINE, SIZE, listed, needs_torch, run_ranks

pytestmark = [needs_torch, pytest.mark.slow, pytest.mark.timeout(DEADLINE + 20)]

# These never reach a backend.
WITHOUT_A_BACKEND = {
    *("is_available", "is_gloo_available", "is_mpi_available", "is_nccl_available"),
    *("is_ucc_available", "is_xccl_available", "is_torchelastic_launched", "get_node_local_rank"),
    *("get_debug_level", "set_debug_level", "set_debug_level_from_env", "supports_complex"),
    *("rendezvous", "register_rendezvous_handler"),
}
INTERACTIVE = {"breakpoint"}


def agree(gloo, ours):
    """An error must be one that a handler written for Gloo's catches."""
    return gloo["raised"][0] in ours.get("raised", ()) if "raised" in gloo else gloo == ours


@pytest.fixture(scope="module")
def reports(fabric, tmp_path_factory):
    statuses, reports = run_ranks(fabric, tmp_path_factory.mktemp("scripts"), "torch_scripts.py")
    assert statuses == [0] * SIZE
    return reports


@pytest.mark.parametrize("name", torch_scripts.SCRIPTS)
def test_a_script_differs_from_gloo_only_where_the_guide_says_so(reports, name):
    pairs = [(report["gloo"][name], report["wiresum"][name]) for report in reports]
    if name not in torch_scripts.REFUSED:
        assert [gloo["trace"] for gloo, _ in pairs if "raised" in gloo] == []
    if listed("Differences from Gloo").get(name):
        assert not all(agree(*pair) for pair in pairs), "the guide lists a difference that is gone"
    else:
        assert [pair for pair in pairs if not agree(*pair)] == []


def test_the_guide_names_only_scripts_that_exist():
    names = set(listed("Differences from Gloo"))
    assert names
    assert names <= set(torch_scripts.SCRIPTS)


def test_the_scripts_use_every_public_function(reports):
    used = set(re.findall(r"\bdist\.(\w+)", Path(torch_scripts.__file__).read_text()))
    assert set(reports[0]["functions"]) - used - WITHOUT_A_BACKEND - INTERACTIVE == set()


def test_our_errors_are_also_pytorchs(reports):
    outcomes = [outcome for report in reports for outcome in report["wiresum"].values()]
    ours = [outcome["raised"] for outcome in outcomes if "Error" in outcome.get("raised", ())]
    assert len(ours) > 10
    assert [kinds for kinds in ours if "DistBackendError" not in kinds] == []
