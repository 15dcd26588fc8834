"""Runs the command through its entry point in this process, which saves starting Python."""

import contextlib
import io
import json

from wiresum.cli import main


def status(*arguments):
    return main(list(map(str, arguments)))


def output(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        assert status(*arguments) == 0
    return text.getvalue()


def report(*arguments):
    (line,) = output(*arguments, "--json").splitlines()
    return json.loads(line)
