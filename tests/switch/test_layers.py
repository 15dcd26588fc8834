"""Holds the switch's C to the layers that native/forwarder.h lists."""

import graphlib
import re
from fnmatch import fnmatch
from pathlib import Path

from support.c_parts import find_symbols, find_uses

NATIVE = Path(__file__).parents[2] / "switch/wiresum/softswitch/native"
# From the top down, the patterns that name each layer's files.
LAYERS = [
    re.findall(r"(\S+)\.c", line)
    for line in re.findall(r"(?m)^ \*   (\S.*)", (NATIVE / "forwarder.h").read_text())
]


def test_the_files_use_only_lower_layers_and_form_no_cycle(tmp_path):
    symbols = find_symbols(NATIVE, tmp_path, f"-I{NATIVE.parents[3] / 'hostlib/wiresum/native'}")
    uses = find_uses(NATIVE, symbols)
    graphlib.TopologicalSorter(uses).prepare()  # A cycle raises, and is named.
    depths = {
        part: depth
        for depth, patterns in enumerate(LAYERS)
        for part in uses
        if any(fnmatch(part, pattern) for pattern in patterns)
    }
    assert symbols.keys() <= depths.keys()
    upward = [
        f"{part} uses {other}"
        for part, depth in depths.items()
        for other in uses[part]
        if depths.get(other, depth) < depth
    ]
    assert upward == []
