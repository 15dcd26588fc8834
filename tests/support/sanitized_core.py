"""Replays pickled scenarios on a sanitized build of the switch's core: a script for a child."""

import ctypes
import importlib.util
import pickle
import sys
from pathlib import Path

folder = Path(sys.argv[1])
spec = importlib.util.spec_from_file_location("wiresum.softswitch._switch", folder / "core.so")
sys.modules[spec.name] = importlib.util.module_from_spec(spec)

from wiresum.softswitch.datapath import Datapath  # noqa: E402

program, defaults, entries, groups, frames = pickle.load(sys.stdin.buffer)
datapath = Datapath(program)
for table, action in defaults:
    datapath.table(table).set_default(action)
for table, entry in entries:
    datapath.table(table).insert(entry)
for group, members in groups:
    datapath.set_group(group, members)

outputs = 0
for time, (port, frame) in enumerate(frames):
    # Unlike bytes, this buffer ends where the frame does.
    exact = (ctypes.c_char * len(frame)).from_buffer_copy(frame)
    outputs += len(datapath.process(port, exact, time * 1000))
for table, entry in entries[::2]:
    datapath.table(table).delete(entry.match, entry.priority)
del datapath
print(outputs)
