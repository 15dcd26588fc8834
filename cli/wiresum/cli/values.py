"""Gives out the values of a controller that has made its own certificate and tokens."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from wiresum import InputError
from wiresum.cli.files import write_file
from wiresum.rpc.channel import host_and_port
from wiresum.rpc.identity import Credentials, keep_credentials

_PRIVATE = 0o600


class Values(NamedTuple):
    workers: str
    operator: str
    lines: list[str]
    """What to print. The operator's value is not among them, since output often ends up in logs."""


def keep_in(directory: Path, option: str) -> Credentials:
    """The credentials in a folder that will also take the other state. `option` chooses it."""
    place = directory.absolute()
    nearest = next(each for each in (place, *place.parents) if os.path.lexists(each))
    if not (os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()):
        raise InputError(
            f"cannot keep credentials in {directory}: {nearest} is not a folder that this user may "
            f"write; choose another place with {option}"
        )
    return keep_credentials(directory)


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
