"""Reads the files that a worker passes on to the controller: measured links, and plans."""

import os
import zlib

from wiresum._errors import InputError
from wiresum.common.files import read_bytes
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import MAX_REQUEST_BYTES

MEASURE = "measure"  # In place of a file of links.
_MAX_DEFLATED_BYTES = 0.45 * MAX_REQUEST_BYTES  # One request may carry both files.


def asks_to_measure(links: object) -> bool:
    """Whether that argument of `init`, or else WIRESUM_LINKS, is the word and not a file."""
    value = os.environ.get("WIRESUM_LINKS") if links is None else links
    return isinstance(value, str) and value == MEASURE


def read_file(name: str, given: object) -> pb.GivenFile | None:
    """The file that the argument `name` of `init` gives, or else the variable WIRESUM_`NAME`."""
    variable = f"WIRESUM_{name.upper()}"
    if given is not None and not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be the path of a file, not {given!r}")
    if (path := (os.environ.get(variable) or None) if given is None else given) is None:
        return None
    deflated = zlib.compress(read_bytes(path))
    if len(deflated) > _MAX_DEFLATED_BYTES:
        raise InputError(f"{path} is too large to send to the controller")
    return pb.GivenFile(name=os.fsencode(path).decode(errors="replace"), deflated=deflated)
