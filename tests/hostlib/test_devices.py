"""Tensors on a device: on a stand-in everywhere, and on a real GPU under `make test-gpu`."""

import pytest

from support import device_cases
from support.torch_jobs import DEADLINE, SIZE, installed_release, needs_torch, run_ranks

pytestmark = [needs_torch, pytest.mark.timeout(DEADLINE + 20)]


@pytest.fixture(scope="module", params=["late", pytest.param("cuda", marks=pytest.mark.gpu)])
def run_cases(request, fabric, tmp_path_factory):
    if request.param == "late" and installed_release() < (2, 13):
        pytest.skip("the stand-in device needs PyTorch 2.13")
    return lambda *names: run_ranks(
        fabric, tmp_path_factory.mktemp("device"), "device_cases.py", request.param, *names
    )


@pytest.fixture(scope="module")
def job(run_cases):
    return run_cases()


@pytest.mark.parametrize("name", device_cases.CASES)
def test_case(job, name):
    for report in job[1]:
        assert report[name] == "passed", report[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", device_cases.SLOW_CASES)
def test_slow_case(run_cases, name):
    statuses, reports = run_cases(name)
    for report in reports:
        assert report[name] == "passed", report[name]
    assert statuses == [0] * SIZE


def test_the_ranks_exit_cleanly_with_a_call_pending(job):
    assert job[0] == [0] * SIZE
