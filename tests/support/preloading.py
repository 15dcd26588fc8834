"""Builds and launches MPI programs under either MPI, with or without the library preloaded."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.c_programs import ROOT, SANITIZERS, WARNINGS, asan_runtime
from support.command import Command
from support.guides import DEADLINE, LOCAL_MPI
from wiresum.testbed.processes.children import Children

# Debian gives each MPI's commands a suffix. Elsewhere the plain ones are taken for Open MPI's.
SUFFIXES = {"openmpi": ".openmpi" if shutil.which("mpicc.openmpi") else "", "mpich": ".mpich"}
CARRY_ALL = {"WIRESUM_MPI_CARRY": "all"}


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")


def report_in(errors):
    """The number of calls, by collective and fate."""
    rows = re.findall(r"(?m)^wiresum: (MPI_\w+) +(\d+) +\d+  (?:left to MPI: )?(.*)$", errors)
    return {(name, fate): int(calls) for name, calls, fate in rows}


@dataclass
class Mpi:
    name: str
    wiresum: Command

    def tool(self, name):
        needs(name + SUFFIXES[self.name])
        return name + SUFFIXES[self.name]

    def library(self, flags=WARNINGS):
        env = {"MPICC": self.tool("mpicc"), "CFLAGS": " ".join(flags)}
        env["XDG_CACHE_HOME"] = str(self.wiresum.folder / "cache")
        return self.wiresum.output("config", "--mpi-library", env=env).strip()

    def sanitized_library(self):
        return f"{asan_runtime()}:{self.library([*WARNINGS, *SANITIZERS])}"

    def build(self, compiler, source, *flags):
        program = self.wiresum.folder / f"{Path(source).stem}.{self.name}"
        subprocess.run([self.tool(compiler), *flags, "-o", program, ROOT / source], check=True)
        return program

    def run(self, *command, library=None, env=None, ranks=3):
        env = self.wiresum.env | LOCAL_MPI | {"WIRESUM_MPI_REPORT": "1"} | (env or {})
        # UCX would otherwise open sockets. MPI itself leaks.
        env |= {"UCX_TLS": "self,sm", "ASAN_OPTIONS": "detect_leaks=0"}
        launch = [self.tool("mpirun"), "-n", str(ranks)]
        if library and self.name == "mpich":
            launch += ["-genv", "LD_PRELOAD", library]
        elif library:
            launch += ["-x", f"LD_PRELOAD={library}"]
        with Children() as children:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            launch += map(str, command)
            process = children.start(launch, env=env, cwd=self.wiresum.folder, **pipes)
            output, errors = process.communicate(timeout=DEADLINE)
        return subprocess.CompletedProcess(launch, process.returncode, output, errors)

    def passes(self, *command, **options):
        """What it printed, and the library's report."""
        result = self.run(*command, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout, report_in(result.stderr)

    def fails(self, *command, **options):
        result = self.run(*command, **options)
        assert result.returncode != 0, result.stdout + result.stderr
        return result.stderr
