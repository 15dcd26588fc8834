"""Runs the `wiresum` command for other benchmarks."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_COMMAND = (sys.executable, "-m", "wiresum.cli")
_REPORT_SECONDS = 900


def launch(options: str, program: Sequence[str], deadline: float) -> int:
    """The status of `wiresum run`, on a fabric of its own. `options` ends with the interpreter."""
    env = {name: value for name, value in os.environ.items() if name != "WIRESUM_CONTROLLER"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    command = [*_COMMAND, "run", *options.split(), *program]
    return subprocess.call(command, env=env, timeout=deadline)


def json_report(*arguments: object, **variables: object) -> Any:
    """What the command prints with `--json`. If it fails, this process exits with its message."""
    done = subprocess.run(
        [*_COMMAND, *map(str, arguments), "--json"],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=_REPORT_SECONDS,
    )
    if done.returncode:
        sys.exit(done.stderr.strip())
    return json.loads(done.stdout)


@contextmanager
def serving(*arguments: str, **variables: str) -> Iterator[tuple[int, Any]]:
    """Runs `wiresum serve` during the block. Gives its process id, and what it printed."""
    command, env = [*_COMMAND, "serve", "--json", *arguments], os.environ | variables
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=env, **pipes) as process:
        assert process.stdout
        try:
            if not (line := process.stdout.readline()):
                sys.exit(f"wiresum serve {' '.join(arguments)} did not start")
            yield process.pid, json.loads(line)
        finally:
            process.terminate()
