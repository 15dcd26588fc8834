"""The `wiresum` command.

A module in `commands` imports what is slow to load inside its function, so that `--help` and the
other commands do not pay for it.
"""

from wiresum.cli.exits import main

__all__ = ["main"]
