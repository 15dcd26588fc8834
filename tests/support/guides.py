"""Runs shell commands as a reader would: from the checkout, with its environment active."""

import re
import subprocess
import sysconfig
from pathlib import Path

from support.command import Command
from wiresum.testbed.processes.children import Children

ROOT = Path(__file__).parents[2]
DEADLINE = 170

LOCAL_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def run_script(script, env=None, timeout=DEADLINE):
    """What the script printed. A fabric that it leaves up is taken down."""
    with Command() as wiresum, Children() as children:
        path = f"{sysconfig.get_path('scripts')}:{wiresum.env['PATH']}"
        process = children.start(
            ["sh", "-ec", script],
            env={**wiresum.env, "PATH": path, **(env or {})},
            cwd=ROOT,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            if wiresum.files_left():
                wiresum("down")
    assert process.returncode == 0, output + errors
    return output


def run_guide(page, env=None, number=0):
    """Runs one of the page's `sh` blocks, but for the installing, which `make test` has done."""
    block = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[number]
    return run_script(re.sub(r"(?m)^pip install .*", "", block), env)
