"""Runs the `wiresum` command's entry point in the test's own process.

Starting Python and importing takes most of a second, and a refusal or a report takes milliseconds.
Tests of signals, pipes, or anything that is read at import need the real process of `Command`.
"""

import contextlib
import io
import os
import subprocess
import tempfile
from unittest import mock

from support.command import Command
from wiresum.cli import main


class InProcess(Command):
    """Its calls see the same folder and environment as a `Command`'s. `start` makes a process."""

    def __call__(self, *arguments, env=None):
        output, errors = (io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2))
        with (
            mock.patch.dict(os.environ, self.env | (env or {}), clear=True),
            mock.patch.object(tempfile, "tempdir", None),  # It remembers the last TMPDIR.
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(errors),
        ):
            status = main(list(map(str, arguments)))
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(arguments, status, output.read(), errors.read())

    def in_child(self, *arguments, **options):
        """The same call in a process of its own."""
        return super().__call__(*arguments, **options)
