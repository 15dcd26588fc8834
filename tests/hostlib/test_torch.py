"""The PyTorch backend. The cases run in one set of processes, since each import is slow."""

import signal
import subprocess
import sys

import pytest

from support import torch_cases
from support.guides import run_guide, run_script
from support.torch_jobs import DEADLINE, SIZE, listed, needs_torch, run_ranks

pytestmark = [needs_torch, pytest.mark.timeout(DEADLINE + 20)]


@pytest.fixture(scope="module")
def job(fabric, tmp_path_factory):
    return run_ranks(fabric, tmp_path_factory.mktemp("torch"), "torch_cases.py")


@pytest.mark.parametrize("name", torch_cases.CASES)
def test_case(job, name):
    _, reports = job
    for report in reports[:-1] if "killed" in name else reports:
        assert report[name] == "passed", report[name]


def test_the_survivors_exit_cleanly_without_destroying_their_groups(job):
    assert job[0] == [0, 0, -signal.SIGKILL]


def test_the_entry_point_and_the_package_load_nothing_heavy():
    code = "import sys, wiresum._autoload; print({'torch', 'mpi4py', 'grpc'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    "distributed",
    [
        "None",
        "Stub(is_available=lambda: True, Backend=Stub(register_backend=lambda name, func: 0))",
    ],
    ids=["that cannot be imported", "that takes other arguments"],
)
def test_the_entry_point_survives_a_torch_distributed(distributed):
    code = f"""
import sys
from types import SimpleNamespace as Stub
sys.modules["torch.distributed"] = distributed = {distributed}
sys.modules["torch"] = Stub(distributed=distributed, __path__=[])
from wiresum._autoload import register
register()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "PyTorch refused the backend wiresum" in done.stderr


def accuracy(output):
    return float(output.partition("accuracy: ")[2].partition("%")[0])


@pytest.mark.slow
def test_the_guide_runs():
    pytest.importorskip("sklearn")
    assert accuracy(run_guide("pytorch.md")) > 95


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--fsdp", "--lanes16"])
def test_the_example_runs_under_torchrun(fabric, option):
    torchrun = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    script = f"{torchrun} examples/train_ddp.py {option}"
    assert accuracy(run_script(script, {"WIRESUM_CONTROLLER": fabric.controller})) > 95


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_conformance_wherever_gloo_passes_but_for_the_documented_exceptions(fabric, tmp_path):
    pytest.importorskip("expecttest")
    statuses, reports = run_ranks(fabric, tmp_path, "conformance.py", "gloo,wiresum", timeout=1100)
    assert statuses == [0] * SIZE

    def passed(backend):
        names = reports[0][backend]
        return {name for name in names if all(r[backend][name] == "passed" for r in reports)}

    excepted = {name for name, applies in listed("Conformance").items() if applies}
    print(f"Gloo passes {len(passed('gloo'))}, and wiresum {len(passed('wiresum'))}")
    assert len(passed("gloo")) > 100
    assert passed("gloo") - passed("wiresum") == excepted
