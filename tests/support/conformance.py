"""One rank of PyTorch's backend conformance suite: `conformance.py FOLDER BACKEND[,...] [TEST]...`.

PyTorch's harness starts new processes for every test. This runs the same test bodies in one set
of processes, with a new process group for each, and writes FOLDER/RANK.json.
"""

import copy
import json
import os
import sys
import time
import traceback
import unittest
import warnings
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.testing._internal import common_distributed

FOLDER = Path(sys.argv[1])
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
TIMEOUT = timedelta(seconds=30)

# The suite decides at import which tests a backend is spared, so every backend gets Gloo's list.
os.environ.update(BACKEND="gloo", TEMP_DIR=str(FOLDER), INIT_METHOD=f"file://{FOLDER}/unused")
# Its subgroup tests ask for eight ranks, and use ranks 1 and 2.
common_distributed.skip_if_small_worldsize = lambda test: test

from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

# Older suites keep their models in globals, and count on a new process to reset them.
MODELS = {name: each for name, each in vars(suite).items() if isinstance(each, torch.nn.Module)}
store = dist.FileStore(str(FOLDER / "meetings"), SIZE)


def meet(name, ranks=SIZE, timeout=TIMEOUT):
    if store.add(name, 1) == ranks:
        store.set(f"{name}/all", "")
    store.wait([f"{name}/all"], timeout)


class LikeGloo(str):
    """Some test bodies build their model only `if BACKEND == "gloo"`."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in ("gloo", str(self))

    def __ne__(self, other):
        return not self == other


class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    meetings = 0

    def _barrier(self, wait_for=SIZE, timeout=None):
        """The suite's own polls ten times a second."""
        self.meetings += 1
        meet(f"{self.file_name}/{self.meetings}", wait_for)


def outcome(backend, name):
    case = Case(name)
    if getattr(getattr(Case, name), "__unittest_skip__", False):
        return "skipped"
    case.rank, case.file_name = RANK, str(FOLDER / f"{backend}-{name}")
    suite.INIT_METHOD = f"{case.init_method}-again"
    vars(suite).update(copy.deepcopy(MODELS))
    environment = dict(os.environ)
    dist.init_process_group(backend, case.init_method, TIMEOUT, SIZE, RANK)
    case._barrier()
    torch.manual_seed(0)
    try:
        getattr(case, name)()
    except (unittest.SkipTest, SystemExit):
        return "skipped"
    except Exception:
        return traceback.format_exc()
    finally:
        meet(f"{case.file_name}/end", timeout=4 * TIMEOUT)
        os.environ.clear()
        os.environ.update(environment)
        if dist.is_initialized():
            dist.destroy_process_group()
    return "passed"


def main():
    warnings.simplefilter("ignore")
    (FOLDER / "test_dir").mkdir(exist_ok=True)
    names = sys.argv[3:] or [name for name in dir(Case) if name.startswith("test_")]
    outcomes = {}
    for backend in sys.argv[2].split(","):
        suite.BACKEND, os.environ["BACKEND"] = LikeGloo(backend), backend
        for backends in suite.DistTestCases.backend_feature.values():
            if "gloo" in backends:
                backends.add(backend)
        outcomes[backend] = {}
        for name in names:
            start = time.monotonic()
            result = outcomes[backend][name] = outcome(backend, name)
            if result != "skipped":
                print(f"{backend} {name} {time.monotonic() - start:.1f} s: {result}", flush=True)
    (FOLDER / f"{RANK}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
