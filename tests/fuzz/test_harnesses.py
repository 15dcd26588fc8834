"""A short run of each C fuzzer, so that its harness keeps up with the source."""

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


@pytest.mark.slow
@pytest.mark.parametrize("target", ["engine", "switch", "gateway"])
def test_the_harness_builds_and_runs(target):
    if not has_libfuzzer():
        pytest.skip("needs clang with libFuzzer")
    command = [sys.executable, Path(__file__).with_name("run.py"), "--seconds", "2", target]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert f"{target}: stood 2 s" in done.stdout, done.stdout + done.stderr
