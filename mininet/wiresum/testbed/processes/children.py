"""Child processes that never outlive their owner."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from wiresum import InputError
from wiresum.testbed.processes import supervisor
from wiresum.testbed.processes.supervisor import ProcessId, end_processes

_GRACE_SECONDS = 3.0
_SUPERVISOR_SECONDS = 20.0


def python_module(name: str, *arguments: object) -> list[str]:
    """The command that runs a module in this interpreter, whatever the current directory holds."""
    return [sys.executable, "-P", "-m", name, *map(str, arguments)]


class Children(AbstractContextManager["Children"]):
    """When its `with` block ends, or this process dies, the children end and `directories` go."""

    def __init__(self, directories: Sequence[Path] = ()) -> None:
        self._ids: dict[subprocess.Popen[Any], ProcessId] = {}
        # Children start on this thread, where Ctrl-C cannot interrupt before they are recorded.
        self._starter = ThreadPoolExecutor(max_workers=1)
        self._supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, *directories],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )

    def start(self, command: Sequence[str], **arguments: Any) -> subprocess.Popen[Any]:
        """Like Popen, in a session of its own: Ctrl-C goes to the owner, who stops the rest."""
        arguments.setdefault("stdin", subprocess.DEVNULL)
        return self._starter.submit(self._start, command, arguments).result()

    def _start(self, command: Sequence[str], arguments: dict[str, Any]) -> subprocess.Popen[Any]:
        try:
            process = subprocess.Popen(command, start_new_session=True, **arguments)
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
        self.adopt(process)
        return process

    def adopt(self, process: subprocess.Popen[Any]) -> None:
        """Takes charge of a child that a library started."""
        self._ids[process] = ProcessId.of(process.pid)
        self._tell("watch", *self._ids[process])

    def end(
        self,
        processes: Iterable[subprocess.Popen[Any]],
        grace: float = _GRACE_SECONDS,
        pause: Callable[[float], None] = time.sleep,
    ) -> None:
        """Ends the processes and all that they started, calling `pause` to wait."""
        # Another thread may be ending the same processes.
        ours = {process: found for process in list(processes) if (found := self._ids.get(process))}
        if ours:
            end_processes(ours.values(), grace, pause)
        for process, identity in ours.items():
            process.poll()
            self._ids.pop(process, None)
            self._tell("forget", *identity)

    def __exit__(self, *exception: object) -> None:
        assert self._supervisor.stdin
        try:
            self._starter.shutdown()
            self.end(self._ids)
        finally:
            # Closing the pipe is not enough if a forked copy of this process holds it too.
            self._tell("stop")
            self._supervisor.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._supervisor.wait(_SUPERVISOR_SECONDS)

    def _tell(self, *words: object) -> None:
        assert self._supervisor.stdin
        with suppress(BrokenPipeError, ValueError):
            self._supervisor.stdin.write(" ".join(map(str, words)).encode() + b"\n")
