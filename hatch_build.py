"""Builds the native parts: as a hatchling hook, or in place with `python hatch_build.py`."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
FLAGS = ["-std=gnu11", "-O3", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wall", "-Wextra"]
# Fusing a multiply with an add would make a result's bits depend on the processor.
FLAGS += ["-ffp-contract=off"]


def build_extension(module: Path, folder: Path) -> Path:
    """Compile the C files in `folder` into the extension `module`, unless it is up to date."""
    target = module.with_name(module.name + sysconfig.get_config_var("EXT_SUFFIX"))
    newest = max(path.stat().st_mtime for path in folder.glob("*.[ch]"))
    if target.exists() and target.stat().st_mtime >= newest:
        return target
    partial = target.with_name(f"{os.getpid()}.so")
    command = [*shlex.split(os.environ.get("CC", "cc")), *FLAGS, "-shared"]
    command += shlex.split(os.environ.get("CFLAGS", ""))
    command += ["-isystem", sysconfig.get_path("include"), "-o", str(partial)]
    subprocess.run([*command, *map(str, sorted(folder.glob("*.c"))), "-lm"], check=True)
    return partial.replace(target)


def build_all() -> list[Path]:
    host = ROOT / "hostlib/wiresum"
    return [build_extension(host / "_engine", host / "native")]


class NativeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data.update(pure_python=False, infer_tag=True)
        build_data["artifacts"] += [f"/{path.relative_to(ROOT)}" for path in build_all()]


if __name__ == "__main__":
    build_all()
