"""The long-running processes of a fabric, each with a log file."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wiresum import Error, InputError
from wiresum.testbed.processes.children import Children

_BAD_INPUT_STATUS = 2


@dataclass(frozen=True)
class Daemon:
    label: str
    process: subprocess.Popen[Any]
    log: Path

    def require_running(self) -> None:
        """Raises an error that quotes the last line of the daemon's log, if it has ended."""
        if (status := self.process.poll()) is None:
            return
        lines = self.log.read_text(errors="replace").strip().splitlines() or ["no message"]
        if status == _BAD_INPUT_STATUS:
            raise InputError(f"{self.label}: {lines[-1]}")
        raise Error(f"{self.label} ended with status {status}: {lines[-1]}")


def start_daemon(children: Children, label: str, command: Sequence[str], log: Path) -> Daemon:
    with log.open("ab") as file:
        return Daemon(label, children.start(command, stdout=file, stderr=file), log)
