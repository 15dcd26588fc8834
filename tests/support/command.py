"""Runs the real `wiresum` command outside the checkout, apart from any testbed of the user's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

DEADLINE = 120


class Command:
    def __enter__(self):
        # Not pytest's tmp_path, which can be too long for a Unix socket.
        self._folder = tempfile.TemporaryDirectory(prefix="ws")
        self.folder = Path(self._folder.name)
        self.runtime = self.folder / "tmp"
        self.runtime.mkdir(mode=0o700)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("WIRESUM_")}
        self.env |= {"TMPDIR": str(self.runtime), "XDG_RUNTIME_DIR": str(self.runtime)}
        self.env["XDG_STATE_HOME"] = str(self.folder / "state")
        self.python = sys.executable
        self._started = []
        return self

    def __exit__(self, *exception):
        for process in self._started:
            with process:
                process.terminate()
        self._folder.cleanup()

    def start(self, *arguments, prefix=(), env=None, **popen):
        process = subprocess.Popen(
            [*prefix, self.python, "-m", "wiresum.cli", *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=self.folder,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
        )
        self._started.append(process)
        return process

    def __call__(self, *arguments, **options):
        process = self.start(*arguments, **options)
        output, errors = process.communicate(timeout=DEADLINE)
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def output(self, *arguments, **options):
        result = self(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments, **options):
        return json.loads(self.output(*arguments, "--json", **options))

    def refusal(self, *arguments, **options):
        """The one line with which the command refuses bad input."""
        result = self(*arguments, **options)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        (line,) = result.stderr.splitlines()
        assert line.startswith("wiresum: ")
        return line

    def files_left(self):
        return [path for path in self.runtime.rglob("*") if not path.is_dir()]


def descendants(pid):
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, path.read_text().split())
    return children + [below for child in children for below in descendants(child)]


def survivors(pids, seconds=0):
    """Those of the processes that still run after up to `seconds`."""
    deadline = time.monotonic() + seconds
    while (alive := list(filter(_runs, pids))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive


def _runs(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
