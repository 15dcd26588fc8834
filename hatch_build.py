"""Builds the native parts: as a hatchling hook, or in place by `python hatch_build.py [PART]`."""

import hashlib
import importlib.util
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
HOST = ROOT / "hostlib/wiresum"
CLIB = ROOT / "clib/wiresum/clib"
SWITCH = ROOT / "switch/wiresum/softswitch"
SIMULATOR = ROOT / "mininet/wiresum/testbed/simulator"
# A summing server has the same tunnels as a worker, and sends their bursts in the same way.
SWITCH_BORROWS = [
    *(
        HOST / f"native/wire/{name}.c"
        for name in ("check", "fragments", "packet", "path_mtu", "siphash", "tunnels")
    ),
    HOST / "native/io/socket.c",
]
OBJECTS = ROOT / "build/objects"
FLAGS = ["-std=gnu11", "-O3", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wall", "-Wextra"]
# Fusing a multiply with an add would make a result's bits depend on the processor.
FLAGS += ["-ffp-contract=off"]
# Nothing reads errno after arithmetic, and a loop that might set it cannot be vectorised.
FLAGS += ["-fno-math-errno"]


def build_object(source: Path, compiler: list[str], preprocessor_flags: list[str]) -> Path:
    """Compile one file, unless the same text has been compiled in the same way before."""
    command = [*compiler, *preprocessor_flags, str(source)]
    text = subprocess.check_output([*command, "-E"])
    target = OBJECTS / f"{hashlib.sha256(repr(compiler).encode() + text).hexdigest()}.o"
    if not target.exists():
        OBJECTS.mkdir(parents=True, exist_ok=True)
        partial = OBJECTS / f"{os.getpid()}.o"
        subprocess.run([*command, "-c", "-o", str(partial)], check=True)
        partial.replace(target)
    return target


def build_shared(target: Path, sources: list[Path], folders: list[Path], *flags: str) -> Path:
    """Compile `sources` with the headers in `folders`, unless `target` is up to date.

    The `flags` are for the preprocessor.
    """
    inputs = [Path(__file__), *(path for each in folders for path in each.rglob("*.[ch]"))]
    newest = max(path.stat().st_mtime_ns for path in inputs)
    if target.exists() and target.stat().st_mtime_ns >= newest:
        return target
    partial = target.with_name(f"{os.getpid()}.so")
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS]
    compiler += shlex.split(os.environ.get("CFLAGS", ""))
    preprocessor_flags = [*flags, *(f"-I{each}" for each in folders)]
    objects = [str(build_object(source, compiler, preprocessor_flags)) for source in sources]
    link = ["-shared", f"-Wl,-soname,{target.name}", "-o", str(partial), *objects, "-lm", "-ldl"]
    subprocess.run([*compiler, *link], check=True)
    # A source that was saved while the compiler ran must count as newer.
    os.utime(partial, ns=(newest, newest))
    return partial.replace(target)


def build_extension(module: Path, folder: Path, *borrowed: Path) -> Path:
    """Compile the C files in `folder` and the `borrowed` ones."""
    target = module.with_name(module.name + sysconfig.get_config_var("EXT_SUFFIX"))
    sources = [*sorted(folder.rglob("*.c")), *borrowed]
    folders = {parent for path in sources for parent in path.parents[:2] if parent.name == "native"}
    return build_shared(target, sources, sorted(folders), "-isystem", sysconfig.get_path("include"))


def build_clib() -> list[Path]:
    """The C library, and what a build needs to find it."""
    lib = CLIB / "lib"

    def build_library(name: str, folder: Path, *flags: str) -> Path:
        sources, folders = sorted(folder.glob("*.c")), [folder, CLIB / "include"]
        flags += ("-D_GNU_SOURCE",)
        return build_shared(lib / name, sources, folders, *flags)

    lib.mkdir(exist_ok=True)
    python = f'-DPYTHON_NAME="python{sysconfig.get_python_version()}"'
    library = build_library("libwiresum.so.1", CLIB / "native", python)
    # A wheel cannot hold a symbolic link, but the linker follows this script as it would one.
    (lib / "libwiresum.so").write_text(f"INPUT({library.name})\n")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (lib / "wiresum.pc").write_text(
        (CLIB / "wiresum.pc.in").read_text().replace("@VERSION@", version)
    )
    return sorted(lib.glob("*wiresum*"))


def build_simulator() -> list[Path]:
    """The engine without its socket and thread, and the switch without its ports."""
    engine = [path for path in HOST.glob("native/*/*.c") if path.parent.name != "io"]
    names = ("datapath", "edge", "gateway", "link", "queue", "table")
    switch = [SWITCH / f"native/{name}.c" for name in names]
    return [build_extension(SIMULATOR / "_network", SIMULATOR / "native", *sorted(engine), *switch)]


def build_programs() -> list[Path]:
    """Translate and compile the shipped P4 programs, and remove those of earlier builds."""
    # The package cannot be imported by name, since its dependencies are not installed yet.
    spec = importlib.util.spec_from_file_location("translate", SWITCH / "translate/__init__.py")
    assert spec
    assert spec.loader
    translate = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(translate)
    libraries = []
    for path in sorted(ROOT.glob("p4src/wiresum/p4/compiled/*.json")):
        model = translate.Model(json.loads(path.read_bytes()))
        libraries.append(translate.SHIPPED / translate.library_name(model))
        if not libraries[-1].exists():
            translate.build_library(model, libraries[-1])
    for stale in set(translate.SHIPPED.glob("*.so")) - set(libraries):
        stale.unlink(missing_ok=True)
    return libraries


PARTS: dict[str, Callable[[], list[Path]]] = {
    "engine": lambda: [build_extension(HOST / "_engine", HOST / "native")],
    "clib": build_clib,
    "switch": lambda: [build_extension(SWITCH / "_switch", SWITCH / "native", *SWITCH_BORROWS)],
    "programs": build_programs,
    "simulator": build_simulator,
}


def build(parts: Iterable[str]) -> list[Path]:
    return [path for part in parts for path in PARTS[part]()]


class NativeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data.update(pure_python=False, infer_tag=True)
        build_data["artifacts"] += [f"/{path.relative_to(ROOT)}" for path in build(PARTS)]


if __name__ == "__main__":
    if not PARTS.keys() >= set(sys.argv[1:]):
        sys.exit(f"usage: python hatch_build.py [{' | '.join(PARTS)}]...")
    build(sys.argv[1:] or PARTS)
