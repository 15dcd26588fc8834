"""What this machine lacks for each optional part, and how to get it."""

import importlib.util
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from wiresum import InputError
from wiresum.softswitch.sockets import granted_buffer_bytes

_P4LANG = "the p4lang project's apt repository, or use its container image"
_AMPLE_BUFFER_BYTES = 4 << 20  # Holds the largest window twice over.


@dataclass(frozen=True)
class Check:
    name: str
    needed_for: str
    ok: bool
    detail: str
    """Where it was found, or what is wrong."""
    remedy: str


def run_checks() -> list[Check]:
    compiler = shlex.split(os.environ.get("CC") or "cc")[0]
    return [
        socket_buffer_check(granted_buffer_bytes()),
        _program(compiler, "running a changed P4 program", "apt install build-essential"),
        _program(
            "p4c-bm2-ss",
            "changing the P4 source",
            f"install p4lang-p4c from {_P4LANG} p4lang/p4c",
        ),
        *mininet_checks(),
        bmv2_check(),
        nftables_check(),
    ]


def mininet_checks() -> list[Check]:
    purpose = "--fabric mininet"
    root = os.geteuid() == 0
    detail = "running as root" if root else "not running as root"
    packages = {
        "mnexec": "mininet",
        "ifconfig": "net-tools",
        "ip": "iproute2",
        "tc": "iproute2",
        "ethtool": "ethtool",
    }
    return [
        Check("root", purpose, root, detail, "run the command with sudo"),
        _mininet_package(purpose),
        *(_program(name, purpose, f"apt install {package}") for name, package in packages.items()),
    ]


def socket_buffer_check(granted: int) -> Check:
    detail = f"{granted:,} bytes"
    if not (ok := granted >= _AMPLE_BUFFER_BYTES):
        detail = (
            f"net.core.rmem_max or wmem_max caps them at {detail}, so fewer packets are in flight"
        )
    limits = " ".join(f"net.core.{name}={_AMPLE_BUFFER_BYTES}" for name in ("rmem_max", "wmem_max"))
    return Check("large socket buffers", "full speed", ok, detail, f"sudo sysctl -w {limits}")


def bmv2_check() -> Check:
    remedy = f"install p4lang-bmv2 from {_P4LANG} p4lang/behavioral-model"
    return _program("simple_switch_grpc", "--switch bmv2", remedy)


def nftables_check() -> Check:
    return _program("nft", "--loss with BMv2 or bridges", "apt install nftables")


def require(checks: list[Check]) -> None:
    """Raises an InputError that names all that is missing."""
    if faults := [
        f"{check.needed_for} needs {check.name} ({check.detail}: {check.remedy})"
        for check in checks
        if not check.ok
    ]:
        raise InputError("; ".join(faults))


def _program(name: str, purpose: str, remedy: str) -> Check:
    # A user who is not root often lacks the sbin directories, which sudo will add.
    extra = [] if os.geteuid() == 0 else ["/usr/sbin", "/sbin"]
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *extra]))
    return Check(name, purpose, path is not None, path or "not installed", remedy)


def _mininet_package(purpose: str) -> Check:
    # Any folder named mininet imports as a package, so look for a module inside.
    try:
        spec = importlib.util.find_spec("mininet.net")
    except ImportError:
        spec = None
    detail = str(Path(spec.origin).parent) if spec and spec.origin else "not installed"
    remedy = "pip install 'wiresum[mininet]'"
    return Check("Mininet's Python package", purpose, spec is not None, detail, remedy)
