"""Marks for tests that need Mininet or BMv2, and a way to see what a fabric left behind."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

from wiresum.testbed import doctor


def _needs(checks):
    missing = [check.name for check in checks if not check.ok]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


needs_mininet = _needs(doctor.mininet_checks())
needs_bmv2 = _needs([*doctor.mininet_checks(), doctor.bmv2_check(), doctor.nftables_check()])


@contextlib.contextmanager
def private_tmpdir():
    """Gives fabrics a temporary directory of their own, whose name also marks their processes."""
    path = Path(tempfile.mkdtemp(prefix="fabrics-", dir="/tmp"))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TMPDIR", str(path))
            patch.delenv("WIRESUM_CONTROLLER", raising=False)
            patch.setattr(tempfile, "tempdir", None)
            yield path
    finally:
        shutil.rmtree(path)


def leftovers(tmpdir):
    """The files in a `private_tmpdir` and the command lines of the processes started under it."""
    found = [str(path) for path in tmpdir.iterdir()]
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={tmpdir}".encode() in (process / "environ").read_bytes().split(b"\0"):
                found.append((process / "cmdline").read_text().replace("\0", " "))
    return found
