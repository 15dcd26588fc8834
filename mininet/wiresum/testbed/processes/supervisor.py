"""Ends processes by id, with everything that they started.

Run as a script, this supervises the children of the process that started it, their owner. It reads
`watch PID START` and `forget PID START` lines until `stop` or the end of its input, which comes
even if the owner dies by SIGKILL. Then it ends the processes that it still watches and removes the
directories that its arguments name. A parent-death signal would miss grandchildren and files. It
uses only the standard library, so that it starts quickly.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_POLL_SECONDS = 0.02
_KILL_SECONDS = 10.0
_ORPHAN_GRACE_SECONDS = 1.0


class ProcessId(NamedTuple):
    """A pid with its start time, which tells it from a later process with the same pid."""

    pid: int
    start: int

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        status = _status(pid)
        return cls(pid, status.start if status else 0)

    def is_running(self) -> bool:
        status = _status(self.pid)
        return status is not None and status.running and status.start == self.start

    def send(self, number: int) -> None:
        if self.is_running():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


class _Status(NamedTuple):
    running: bool
    parent: int
    group: int
    session: int
    start: int
    ignored_signals: int  # Bit 0 is signal 1.


def _status(pid: int) -> _Status | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    # A main thread shows as a zombie while the other threads still hold the process's files.
    running = fields[0] not in b"ZX" or int(fields[17]) > 1
    return _Status(running, *(int(fields[index]) for index in (1, 2, 3, 19, 30)))


def process_tree(roots: Iterable[ProcessId]) -> set[ProcessId]:
    """The running processes among `roots`, in their sessions, or descended from any of these."""
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    table = {pid: status for pid in pids if (status := _status(pid))}
    found = {pid for pid, start in roots if pid not in table or table[pid].start == start}
    while more := {
        pid
        for pid, status in table.items()
        if pid not in found and (status.parent in found or status.session in found)
    }:
        found |= more
    return {ProcessId(pid, table[pid].start) for pid in found & table.keys() if table[pid].running}


def signal_groups(leaders: Collection[ProcessId], number: int) -> set[ProcessId]:
    """Signals the process groups of `leaders`. Returns the members that do not ignore it."""
    groups = {leader.pid for leader in leaders}
    members = {
        process: status
        for process in process_tree(leaders)
        if (status := _status(process.pid)) and status.group in groups
    }
    # An empty group's id may have been reused, so only groups with members are signalled.
    for group in {status.group for status in members.values()}:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
    bit = 1 << (number - 1)
    return {process for process, status in members.items() if not status.ignored_signals & bit}


def end_processes(
    roots: Iterable[ProcessId], grace: float, pause: Callable[[float], None] = time.sleep
) -> None:
    """Sends SIGTERM to whole process trees, then SIGKILL to what is left after `grace` seconds."""
    known = set(roots)
    kill_time = time.monotonic() + grace
    warned = False
    while (running := process_tree(known)) and time.monotonic() < kill_time + _KILL_SECONDS:
        # Remembered, since a child that left the session is untraceable once its parent dies.
        known |= running
        if time.monotonic() >= kill_time:
            for process in running:
                process.send(signal.SIGKILL)
        elif not warned:
            warned = True
            for process in running:
                process.send(signal.SIGTERM)
        pause(_POLL_SECONDS)


def _watch(directories: list[str]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    watched = set()
    for line in sys.stdin:
        verb, *numbers = line.split()
        if verb == "stop":
            break
        process = ProcessId(*map(int, numbers))
        if verb == "watch":
            watched.add(process)
        else:
            watched.discard(process)
    end_processes(watched, _ORPHAN_GRACE_SECONDS)
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _watch(sys.argv[1:])
