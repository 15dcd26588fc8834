import json
import os
import pickle
import shlex

import pytest

import wiresum
from support.guides import run_script
from wiresum import InputError
from wiresum._operators.cgroups import cgroup_limit
from wiresum._operators.core_shares import Allowance, share_cores


def on(*masks, machine="a", **limit):
    return [Allowance(machine, list(mask), **limit) for mask in masks]


@pytest.mark.parametrize(
    ("allowances", "engine_cores", "expected"),
    [
        (on(range(8), range(8)), 2, [("67", "012", 3), ("67", "345", 3)]),
        (on(range(4), range(4)), 0, [("01", "01", 2), ("23", "23", 2)]),
        (on(range(4), range(4, 8)), 2, [("3", "012", 3), ("7", "456", 3)]),
        (on(range(2), range(2, 4)), 1, [("1", "0", 1), ("23", "23", 2)]),
        (on(*[range(3)] * 3), 1, [("2", "01", 1)] * 3),
        (on(range(4), [3]), 1, [("2", "01", 2), ("3", "3", 1)]),
        (on(range(3)) + on(range(2), machine="b"), 1, [("2", "01", 2), ("1", "0", 1)]),
        (on(*[range(9)] * 2, cgroup="x", quota=5), 1, [("8", "0123", 2), ("8", "4567", 2)]),
        (on(range(4), cgroup="x", quota=0.5), 0, [("0123", "0123", 1)]),
    ],
    ids=[
        *("shared mask", "none for engines", "own masks", "fewer than masks", "oversubscribed"),
        *("nested masks", "two machines", "cgroup", "fraction of a core"),
    ],
)
def test_plan(allowances, engine_cores, expected):
    def digits(cores):
        return "".join(map(str, cores))

    shares = share_cores(allowances, engine_cores)
    assert [(digits(s.engine), digits(s.compute), s.threads) for s in shares] == expected


@pytest.mark.parametrize(
    ("allowances", "words"),
    [(on(range(2)), "affinity mask has 2"), (on(range(8), cgroup="x", quota=2), "limited to 2")],
)
def test_a_plan_that_leaves_nothing_to_compute_on_is_refused(allowances, words):
    with pytest.raises(InputError, match=f"engine_cores=2 leaves rank 0 .* {words}"):
        share_cores(allowances, 2)


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/outside",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cgroup_limits_of_both_versions(tmp_path, memberships, files, cores):
    for name, text in {"self": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_limit(tmp_path / "self", tmp_path)[1] == cores


def test_a_negative_number_is_refused(fabric):
    with pytest.raises(InputError, match="engine_cores must be 0 or more"):
        wiresum.init(rank=0, size=1, controller=fabric.controller, engine_cores=-1)


WORKER = """
import json, os, pathlib, time, numpy, threadpoolctl, wiresum

def engine_seconds(threads):
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9

with wiresum.init() as comm, comm.subgroup([1, 0]) as later:
    later.barrier()
    threads = set(pathlib.Path("/proc/self/task").iterdir())
    engines = {thread for thread in threads if (thread / "comm").read_text() == "wiresum-engine\\n"}
    before = engine_seconds(engines)
    time.sleep(0.5 * comm.rank)
    comm.allreduce(numpy.ones(1000, "f4"))
    print(json.dumps({
        "busy": engine_seconds(engines) - before,
        "engines": [sorted(os.sched_getaffinity(int(thread.name))) for thread in engines],
        "compute": sorted(os.sched_getaffinity(0)),
        "blas": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        "told": [comm.cores.engine, comm.cores.compute, comm.cores.threads],
    }))
"""


@pytest.mark.skipif(
    len(os.sched_getaffinity(0)) < 2 or (cgroup_limit()[1] or 2) < 2, reason="needs two cores"
)
def test_real_ranks_divide_their_mask_and_a_waiting_engine_sleeps(fabric):
    low, high = sorted(os.sched_getaffinity(0))[:2]
    script = f"wiresum run -n 2 -- taskset -c {low},{high} python -c {shlex.quote(WORKER)}"
    env = {"WIRESUM_CONTROLLER": fabric.controller, "WIRESUM_ENGINE_CORES": "1"}
    env |= {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    lines = run_script(script, env).splitlines()
    assert len(lines) == 2
    for line in lines:
        report = json.loads(line.partition("] ")[2])
        assert report.pop("busy") < 0.1
        assert report == {
            "engines": [[high]],
            "compute": [low],
            "blas": [1],
            "told": [[high], [low], 1],
        }


def test_a_share_that_an_earlier_version_pickled_still_opens():
    stored = (
        b"ccopy_reg\n_reconstructor\np0\n(cwiresum._core_plan\nCores\np1\nc__builtin__\nobject\n"
        b"p2\nNtp3\nRp4\n(dp5\nVengine\np6\n(I3\ntp7\nsVcompute\np8\n(I0\nI1\ntp9\n"
        b"sVthreads\np10\nI2\nsb."
    )
    assert [pickle.loads(stored)] == share_cores(on([0, 1, 3]), 1)
