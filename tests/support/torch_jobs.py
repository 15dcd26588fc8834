"""Starts the scripts in this folder that are one rank of a PyTorch job."""

import importlib.util
import json
import sys

import pytest

from support.guides import ROOT

SIZE = 3
DEADLINE = 400
GUIDE = ROOT / "docs/pytorch.md"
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
