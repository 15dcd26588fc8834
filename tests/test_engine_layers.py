"""Holds the engine's C to the layers that engine/engine.h lists.

A part is a source file with the header of the same name. It uses another if it includes that
one's header, or if its compiled code refers to a symbol that the other defines.
"""

import graphlib
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[1] / "hostlib/wiresum/native"
LAYERS = re.findall(r"(?m)^ \*   (\w+)/ ", (NATIVE / "engine/engine.h").read_text())
# What a core that takes the time as an argument, and owns no socket or thread, never calls.
SYSTEM_CALLS = re.compile(r"_?Py|pthread_|clock_|time|poll|socket|send|recv|read|write|\w*sleep")


def part_of(path):
    return Path(path).relative_to(NATIVE).with_suffix("").as_posix()


def layer_of(part):
    return LAYERS.index(part.partition("/")[0])


@pytest.fixture(scope="module")
def symbols(tmp_path_factory):
    """For each source file, the symbols that it defines and those that it needs."""
    folder, found = tmp_path_factory.mktemp("objects"), {}
    for source in NATIVE.rglob("*.c"):
        includes = ["-I", NATIVE, "-isystem", sysconfig.get_path("include")]
        subprocess.run(["cc", "-c", *includes, source, "-o", folder / "part.o"], check=True)
        listing = subprocess.check_output(["nm", "-gP", folder / "part.o"], text=True)
        kinds = dict(line.split()[:2] for line in listing.splitlines())
        needed = {name for name, kind in kinds.items() if kind == "U"}
        found[part_of(source)] = (kinds.keys() - needed, needed)
    return found


@pytest.fixture(scope="module")
def uses(symbols):
    homes = {name: part for part, (defined, _) in symbols.items() for name in defined}
    graph = {part_of(path): set() for path in NATIVE.rglob("*.[ch]")}
    for path in NATIVE.rglob("*.[ch]"):
        headers = re.findall(r'(?m)^#include "(.*)"', path.read_text())
        graph[part_of(path)] |= {part_of(NATIVE / header) for header in headers}
    for part, (_, needed) in symbols.items():
        graph[part] |= {homes[name] for name in needed if name in homes}
    return {part: used - {part} for part, used in graph.items()}


def test_every_file_is_in_a_listed_layer(uses):
    assert {part.rpartition("/")[0] for part in uses} == set(LAYERS)


def test_includes_name_their_layer(uses):
    assert set().union(*uses.values()) <= uses.keys()


def test_no_part_uses_a_higher_layer(uses):
    breaches = [
        f"{part} uses {other}"
        for part, used in uses.items()
        for other in used
        if layer_of(other) > layer_of(part)
    ]
    assert breaches == []


def test_the_parts_form_no_cycle(uses):
    order = list(graphlib.TopologicalSorter(uses).static_order())  # A cycle raises, and is named.
    assert order.index("wire/packet") < order.index("reduce/stream") < order.index("python/module")


def test_the_protocol_has_no_socket_clock_thread_or_python(symbols):
    callers = {
        part.partition("/")[0]
        for part, (_, needed) in symbols.items()
        if any(SYSTEM_CALLS.match(name) for name in needed)
    }
    assert callers == {"io", "python"}
