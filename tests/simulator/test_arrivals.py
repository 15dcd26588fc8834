"""Drawing a run's jobs from a workload's list."""

from collections import Counter
from itertools import pairwise
from statistics import fmean, stdev

import pytest

from wiresum.common.files import MAX_NAME_LENGTH
from wiresum.testbed.simulator.workload.arrivals import draw_jobs
from wiresum.testbed.simulator.workload.schema import WorkloadFile

HOSTS = [f"h{number}" for number in range(1, 7)]


def draw(seed=0, names="ab", **keys):
    jobs = [{"name": name, "workers": "2", "tensors": "4kB", "arrival": "1s"} for name in names]
    file = WorkloadFile.model_validate({"topology": "star:6", "jobs": jobs} | keys)
    return draw_jobs(file, HOSTS, seed)


def test_a_plain_list_runs_as_it_is():
    assert [(job.entry.name, job.entry.arrival) for job in draw()] == [("a", 1), ("b", 1)]


def test_copies_take_turns_on_the_least_busy_hosts():
    jobs = draw(job_count="4")
    assert [job.entry.name for job in jobs] == ["a-1", "b-2", "a-3", "b-4"]
    assert [job.hosts for job in jobs] == [HOSTS[:2], HOSTS[2:4], HOSTS[4:], HOSTS[:2]]


def test_copies_of_the_longest_name_differ():
    names = {job.entry.name for job in draw(names=["x" * MAX_NAME_LENGTH], job_count="11")}
    assert (len(names), max(map(len, names))) == (11, MAX_NAME_LENGTH)


def test_arrivals_are_a_poisson_process_of_all_kinds():
    jobs = draw(job_count="1000", draw="random", mean_gap="2ms")
    gaps = [second.entry.arrival - first.entry.arrival for first, second in pairwise(jobs)]
    assert [fmean(gaps), stdev(gaps)] == pytest.approx([0.002, 0.002], rel=0.15)
    assert min(Counter(job.kind for job in jobs).values()) > 450


def test_a_seed_fixes_the_first_jobs_however_many_follow():
    keys = {"draw": "random", "mean_gap": "2ms"}
    few = draw(1, job_count="5", **keys)
    assert few == draw(1, job_count="20", **keys)[:5]
    assert few != draw(2, job_count="5", **keys)
