"""Runs one command, and turns however it ends into an exit status and at most one line."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import typer

from wiresum import Error, InputError
from wiresum.cli.signals import KILLED_BY
from wiresum.common.files import printable
from wiresum.common.signals import Interrupted, interrupt_on_signals

FAILURE = 1
BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `wiresum` with these arguments, by default the process's own, and returns its status.

    The status is 0 on success, 1 on failure, 2 for bad input, and 128 plus the signal's number
    after an interruption; `run` returns that of the worker that failed. An error is printed on
    stderr as one line, and is not raised.
    """
    _open_missing_streams()
    try:
        with interrupt_on_signals():
            status = _invoke(list(sys.argv[1:] if arguments is None else arguments))
            sys.stdout.flush()
    except Interrupted as stop:
        return KILLED_BY + stop.signal
    except BrokenPipeError:
        _discard_output()
        return KILLED_BY + signal.SIGPIPE
    except typer.TyperException as error:
        return _fail(_usage_message(error), error.exit_code)
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except (Error, OSError) as error:
        return _fail(str(error), FAILURE)
    except Exception as error:
        if os.environ.get("WIRESUM_TRACEBACK"):
            raise
        return _fail(f"unexpected {error!r}; WIRESUM_TRACEBACK=1 shows where", FAILURE)
    return status


def _invoke(arguments: list[str]) -> int:
    from wiresum.cli.app import app

    # A name that the locale lacks must not cost the whole report. A build's paths keep their bytes.
    if isinstance(sys.stdout, io.TextIOWrapper) and arguments[:1] != ["config"]:
        sys.stdout.reconfigure(errors="backslashreplace")
    command = typer.main.get_command(app)
    try:
        with command.make_context("wiresum", arguments or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as request:
        return request.exit_code
    return 0


def _open_missing_streams() -> None:
    """A service manager, or `>&-`, may start the command without them."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


def _usage_message(error: typer.TyperException) -> str:
    context = getattr(error, "ctx", None)
    command = context.command_path if context else "wiresum"
    return f"{error.format_message().removesuffix('.')} (see '{command} --help')"


def _fail(message: str, status: int) -> int:
    from wiresum.rpc.access import without_secrets

    line = printable(" ".join(part.strip() for part in without_secrets(message).splitlines()))
    with suppress(OSError):
        print(f"wiresum: {line}", file=sys.stderr, flush=True)
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    return status


def _discard_output() -> None:
    """Keeps Python's last flush from complaining about output that cannot be written."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(nowhere, stream.fileno())
