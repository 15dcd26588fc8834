"""Starts the PyTorch jobs in this folder, and reads what the guide expects of them."""

import importlib.metadata
import importlib.util
import json
import re
import sys

import pytest

from support.guides import ROOT

SIZE = 3
DEADLINE = 400
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def run_ranks(fabric, folder, script, *arguments, timeout=DEADLINE):
    """Each rank's exit status and report. Unlike a launcher, it lets ranks outlive each other."""
    ranks = [
        fabric.popen(
            f"h{rank + 1}",
            [sys.executable, str(ROOT / "tests/support" / script), str(folder), *arguments],
            {"RANK": str(rank), "WORLD_SIZE": str(SIZE), **_ENVIRONMENT},
        )
        for rank in range(SIZE)
    ]
    try:
        statuses = [rank.wait(timeout) for rank in ranks]
    finally:
        fabric.end(ranks)
    return statuses, [json.loads((folder / f"{rank}.json").read_text()) for rank in range(SIZE)]


def installed_release():
    return tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))


def listed(heading):
    """Each name in the last column of a section's tables, and whether it is for this PyTorch."""
    guide = (ROOT / "docs/pytorch.md").read_text()
    section = guide.partition(f"## {heading}")[2].partition("\n## ")[0]
    installed = installed_release()
    applies = {}
    row = r"(?m)\| (All|Up to|From) ?(\d*)\.?(\d*) \| (`.*`) \|$"
    for bound, major, minor, names in re.findall(row, section):
        release = installed if bound == "All" else (int(major), int(minor))
        is_meant = installed >= release if bound == "From" else installed <= release
        applies |= dict.fromkeys(re.findall(r"`(\w+)`", names), is_meant)
    return applies
