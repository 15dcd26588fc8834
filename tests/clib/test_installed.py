"""The example, built from an installed wheel outside the checkout."""

import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.c_programs import ROOT, SANITIZERS, WARNINGS
from support.command import Command
from support.preloading import CARRY_ALL, Mpi

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wiresum():
    with Command() as command:
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", command.folder]
        subprocess.run(build, cwd=ROOT, check=True)
        home = command.folder / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
        (packages,) = home.glob("lib/*/site-packages")
        with zipfile.ZipFile(*command.folder.glob("*.whl")) as archive:
            archive.extractall(packages)
        # This lends the dependencies but not the checkout: a lent folder's .pth files go unread.
        lent = [path for path in sys.path if Path(path).name == "site-packages"]
        (packages / "dependencies.pth").write_text("\n".join(lent))
        command.python = home / "bin/python"
        # The library must find its Python unaided.
        command.env |= {"PATH": "/usr/bin:/bin", "PYTHONPATH": ""}
        for name in ("allreduce.c", "allreduce.py"):
            shutil.copy(ROOT / "examples" / name, command.folder)
        yield command


def check_the_example(wiresum, compiler, flags):
    assert str(ROOT) not in flags
    build = [*compiler, *SANITIZERS, *WARNINGS, "-pedantic", "allreduce.c", *shlex.split(flags)]
    subprocess.run(build, cwd=wiresum.folder, check=True)
    either = f"if [ $RANK = 1 ]; then {wiresum.python} allreduce.py; else ./a.out; fi"
    output = wiresum.output("run", "-n", 3, "--topology", "star:3", "--", "sh", "-c", either)
    assert output.count("1 + ... + 3 = 6\n") == 3
    assert output.count(" chunks were summed in switches") == 3
    assert "] 0 chunks" not in output


def test_as_c_with_the_flags_of_config(wiresum):
    check_the_example(wiresum, ["cc", "-std=c99"], wiresum.output("config", "--cflags", "--libs"))
    assert "[libwiresum.so.1]" in subprocess.check_output(
        ["readelf", "--dynamic", wiresum.folder / "a.out"], text=True
    )


@pytest.mark.skipif(
    not (shutil.which("pkg-config") and shutil.which("c++")), reason="needs pkg-config and c++"
)
def test_as_cpp_with_the_flags_of_pkg_config(wiresum):
    env = wiresum.env | {"PKG_CONFIG_PATH": wiresum.json("config")["pkg_config_path"]}
    ask = ["pkg-config", "--cflags", "--libs", "wiresum"]
    check_the_example(wiresum, ["c++"], subprocess.check_output(ask, env=env, text=True))


def test_an_mpi_program_with_the_library_that_config_builds(wiresum):
    mpi = Mpi("openmpi", wiresum)
    program = mpi.build("mpicc", "tests/clib/mpi_scenarios.c", "-pthread")
    result = mpi.passes(program, "magnitudes", library=mpi.library(), env=CARRY_ALL)
    assert result == ("0.75\n", {("MPI_Allreduce", "carried"): 1})


def test_config_needs_a_flag(wiresum):
    assert "--cflags" in wiresum.refusal("config")
