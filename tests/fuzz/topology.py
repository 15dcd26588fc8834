"""Any bytes give a topology that survives being written and read again, or an InputError."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["wiresum.controller.topology"]):
    from wiresum import InputError
    from wiresum.controller.topology import load_topology, write_topology

folder = tempfile.TemporaryDirectory()
given, written = Path(folder.name, "given"), Path(folder.name, "written.json")


def read(content):
    given.write_bytes(content)
    try:
        topology = load_topology(given)
    except InputError:
        return
    write_topology(topology, written)
    assert load_topology(written) == topology


atheris.Setup(sys.argv, read)
atheris.Fuzz()
