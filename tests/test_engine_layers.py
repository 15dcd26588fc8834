"""Holds the engine's C to the layers that engine/engine.h lists."""

import graphlib
import re
from pathlib import Path

import pytest

from support.c_parts import find_symbols, find_uses

NATIVE = Path(__file__).parents[1] / "hostlib/wiresum/native"
LAYERS = re.findall(r"(?m)^ \*   (\w+)/ ", (NATIVE / "engine/engine.h").read_text())
# What a core that takes the time as an argument, and owns no socket or thread, never calls.
SYSTEM_CALLS = re.compile(r"_?Py|pthread_|clock_|time|poll|socket|send|recv|read|write|\w*sleep")


def layer_of(part):
    return LAYERS.index(part.partition("/")[0])


@pytest.fixture(scope="module")
def symbols(tmp_path_factory):
    return find_symbols(NATIVE, tmp_path_factory.mktemp("objects"))


@pytest.fixture(scope="module")
def uses(symbols):
    return find_uses(NATIVE, symbols)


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
