"""Gives out the values of a controller that has made its own certificate and tokens."""

import shlex
from pathlib import Path
from typing import NamedTuple

from wiresum.cli.files import write_file
from wiresum.rpc.channel import host_and_port
from wiresum.rpc.identity import Credentials

_PRIVATE = 0o600


class Values(NamedTuple):
    workers: str
    operator: str
    lines: list[str]
    """What to print. The operator's value is not among them, since output often ends up in logs."""


def give_out(credentials: Credentials, directory: Path, address: str, joiner: str) -> Values:
    """Writes the operator's value to a private file, for commands such as `joiner`."""
    workers, operator = credentials.worker_value(address), credentials.operator_value(address)
    operator_file = directory.absolute() / f"operator-{host_and_port(address)[1]}"
    write_file(operator_file, f"{operator}\n".encode(), _PRIVATE)
    lines = [
        "On the workers:",
        f"  export WIRESUM_CONTROLLER={shlex.quote(workers)}",
        f"The operator's value, for '{joiner}', 'jobs' and 'top', is in",
        f"  {operator_file}",
    ]
    return Values(workers, operator, lines)
