"""Builds the tests' C programs together with the C library's source, under the sanitizers."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLIB = ROOT / "clib/wiresum/clib"
SANITIZERS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def asan_runtime():
    """The library to preload into a program that is to load sanitized code."""
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        pytest.skip("the C compiler has no libasan")
    return runtime


def build_program(name, folder, parts=("native",), sanitizers=SANITIZERS):
    sources = [path for part in parts for path in (CLIB / part).glob("*.c")]
    command = ["cc", "-std=gnu11", "-pthread", *sanitizers, *WARNINGS, "-D_GNU_SOURCE"]
    command += [f'-DPYTHON_NAME="python{sysconfig.get_python_version()}"']
    command += [f"-I{CLIB / part}" for part in ("include", *parts)]
    command += ["-o", folder / name, ROOT / f"tests/clib/{name}.c", *sources, "-ldl"]
    subprocess.run(command, check=True)
    return folder / name
