"""A short run of each fuzzer, so that its harness keeps up with the source."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def has_libfuzzer():
    if not shutil.which("clang"):
        return False
    folder = subprocess.check_output(["clang", "-print-runtime-dir"], text=True).strip()
    return any(Path(folder).glob("libclang_rt.fuzzer*.a"))


def stands(target, seconds):
    command = [sys.executable, Path(__file__).with_name("run.py"), f"--seconds={seconds}", target]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert f"{target}: stood {seconds} s" in done.stdout, done.stdout + done.stderr
    return done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("target", ["engine", "switch", "gateway"])
def test_the_harness_builds_and_runs(target):
    if not has_libfuzzer():
        pytest.skip("needs clang with libFuzzer")
    stands(target, 2)


@pytest.mark.slow
def test_the_python_harness_is_guided_by_coverage():
    if not importlib.util.find_spec("atheris"):
        pytest.skip("needs atheris")
    assert "INITED cov:" in stands("quantity", 1)
