"""The `wiresum` command. `main` runs it from Python.

Each command is one function in a module of `commands`, listed in `app`. It reads its options, calls
the package that does the work, and prints a layout from `reports`, or with --json one object. It
never exits: it raises, and `exits` turns the error into one line and a status.

A command imports what is slow to load inside its function, so that `--help` and the other commands
do not pay for it.
"""

from wiresum.cli.exits import main

__all__ = ["main"]
