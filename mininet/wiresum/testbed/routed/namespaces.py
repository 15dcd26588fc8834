"""A machine's or a router's own network, host name and mounts, which one idle process holds."""

import os
import select
import shlex
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from wiresum import Error
from wiresum.testbed.network.entering import open_inside
from wiresum.testbed.network.tools import run_tool
from wiresum.testbed.processes.children import Children

NOBODY = 65534

_KINDS = ("--net", "--uts", "--mount")
_TOOLS = ("unshare", "nsenter", "mount", "sysctl", "ip", "tc", "ethtool", "nft")
_START_SECONDS = 60


@cache
def what_is_missing() -> str:
    """Why this machine cannot make a routed network, or nothing if it can."""
    if os.geteuid() != 0:
        return "a routed network needs root"
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        return f"a routed network needs {', '.join(missing)}"
    try:
        run_tool([], ["unshare", *_KINDS, "true"])
    except Error as error:
        return f"a routed network needs to make namespaces ({error})"
    return ""


class Namespaces:
    def __init__(self, children: Children, name: str, setup: Iterable[str] = ()) -> None:
        """`setup` is shell commands, which run inside before anything else."""
        naming = f"echo {shlex.quote(name)} > /proc/sys/kernel/hostname"
        script = "\n".join([naming, *setup, "echo ready", "exec sleep infinity"])
        command = ["unshare", *_KINDS, "--propagation", "private", "sh", "-ec", script]
        process = children.start(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd="/")
        assert process.stdout
        with process.stdout as output:
            answer = (
                output.readline() if select.select([output], [], [], _START_SECONDS)[0] else b""
            )
        if answer != b"ready\n":
            raise Error(f"cannot set up {name}: {answer.decode().strip() or 'no answer'}")
        self.pid = process.pid

    def prefix(self, *, as_root: bool) -> list[str]:
        """What to put before a command to run it inside."""
        user = [] if as_root else [f"--setuid={NOBODY}", f"--setgid={NOBODY}"]
        return ["nsenter", f"--target={self.pid}", *_KINDS, *user]

    def run_tool(self, command: Sequence[str], lines: Iterable[str] = ()) -> str:
        return run_tool(self.prefix(as_root=True), command, lines)

    def read(self, name: str) -> str:
        """A file of its /proc/net."""
        return Path(f"/proc/{self.pid}/net/{name}").read_text()

    def open_tun(self) -> int:
        return open_inside(self.pid, lambda: os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK))


def machine_mounts(staging: Path, files: Mapping[str, Path]) -> Iterator[str]:
    """Commands that replace `files`, and let an ordinary user run this Python and its modules.

    Those may lie in a folder that only root can enter. An empty folder then covers it, with nothing
    but them mounted inside, so that the user needs no capability.
    """
    yield "mount -t tmpfs shm /dev/shm"
    yield from (shlex.join(["mount", "--bind", str(new), old]) for old, new in files.items())
    paths = [sys.base_prefix, sys.prefix, str(Path.cwd()), *sys.path]
    wanted = {path for each in paths if (path := Path(each).resolve()).is_dir()}
    hidden: dict[Path, list[Path]] = {}
    for path in sorted(wanted):
        closed = (above for above in path.parents[::-1] if not above.stat().st_mode & stat.S_IXOTH)
        if (folder := next(closed, None)) and not any(
            path.is_relative_to(shown) for shown in hidden.setdefault(folder, [])
        ):
            hidden[folder].append(path)
    for folder, inside in hidden.items():
        yield shlex.join(["mount", "-t", "tmpfs", "-o", "mode=755", "cover", str(staging)])
        for path in inside:
            place = str(staging / path.relative_to(folder))
            yield shlex.join(["mkdir", "-p", place])
            yield shlex.join(["mount", "--bind", "-o", "ro", str(path), place])
        yield shlex.join(["mount", "--no-mtab", "--move", str(staging), str(folder)])
