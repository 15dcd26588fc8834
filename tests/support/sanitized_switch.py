"""Builds a copy of the embedded switch whose C runs under ASan and UBSan."""

import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path

from support.c_programs import ROOT, SANITIZERS, asan_runtime
from wiresum import softswitch


def switch_sources():
    """The compiler's arguments for all the C in the switch's extension."""
    build = runpy.run_path(str(ROOT / "hatch_build.py"))
    own = sorted(build["SWITCH"].glob("native/*.c"))
    return [f"-I{build['HOST'] / 'native'}", *own, *build["SWITCH_BORROWS"]]


def build_sanitized(sources, extension):
    """Returns what to put before a Python that is to load the extension."""
    runtime = asan_runtime()
    command = ["cc", *SANITIZERS, "-shared", "-fPIC", "-I", sysconfig.get_path("include"), *sources]
    subprocess.run([*command, "-lm", "-o", extension], check=True)
    # Python itself does not free everything when it exits.
    return ["env", f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=0"]


def build_sanitized_switch(folder):
    """Returns the `prefix` with which a `SwitchProcess` uses the copy."""
    package = shutil.copytree(Path(softswitch.__file__).parent, folder / "wiresum/softswitch")
    extension = package / f"_switch{sysconfig.get_config_var('EXT_SUFFIX')}"
    return [*build_sanitized(switch_sources(), extension), f"PYTHONPATH={folder}"]
