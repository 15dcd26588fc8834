"""Collectives that follow plans: the controller's own, and those in files."""

from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import wiresum
from support.in_process import InProcess
from support.ranks import Ranks
from support.simulated_ranks import finish, simulate
from support.sums import random_inputs
from wiresum.common.schedule import read_schedule
from wiresum.controller.client import Client
from wiresum.controller.planning.hops import hops_by_rank
from wiresum.testbed import FabricOptions, start_fabric

SITES = Path(__file__).parents[2] / "examples/topologies/two-sites.yaml"
HOSTS = ["h1", "h2", "h5", "h6"]


@pytest.fixture(scope="module")
def sites():
    with start_fabric(FabricOptions(topology=SITES)) as fabric:
        yield fabric


@pytest.fixture(scope="module")
def plan_file():
    with InProcess() as command:
        size = ("--size", "64kB", "--hosts", ",".join(HOSTS))
        command.output("plan", "allgather", "--topology", SITES, *size)
        yield command.folder / "plan.json"


def gather(comm):
    return comm.allgather(np.full(5000, comm.rank, np.int32), np.empty((comm.size, 5000), np.int32))


@pytest.fixture(scope="module")
def rivals(fabric):
    with Ranks(fabric, 3, algorithm="switch") as tree, Ranks(fabric, 3, algorithm="plan") as plan:
        yield tree, plan


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int32])
@pytest.mark.parametrize("count", [701, 15_001])
def test_a_planned_sum_has_the_bits_of_the_tree(rivals, dtype, count):
    tree, plan = rivals
    inputs, before = random_inputs(3, count, np.dtype(dtype), 1), plan.total("collectives_planned")
    assert plan.allreduce(inputs, "avg").tobytes() == tree.allreduce(inputs, "avg").tobytes()
    assert plan.total("collectives_planned") == before + 3
    assert tree.total("chunks_in_switch") > 0


def test_a_planned_sum_counts_only_the_chunks_that_it_sent(rivals):
    _, plan = rivals
    before = plan.total("chunks_on_host")
    plan.allreduce([np.ones(100_000, np.float32)] * 3)
    assert plan.total("chunks_on_host") == before + 3  # One chunk of exponents on each rank.


def test_a_sum_that_is_mostly_zeros_leaves_the_plan(rivals):
    _, plan = rivals
    before, values = plan.total("collectives_planned"), np.zeros(100_000, np.float32)
    values[500] = 1
    assert np.array_equal(plan.allreduce([values] * 3), 3 * values)
    assert plan.total("collectives_planned") == before


def test_a_sum_with_an_infinity_leaves_the_plan_and_keeps_its_bits(rivals):
    tree, plan = rivals
    inputs = random_inputs(3, 9000, np.dtype(np.float32), 2)
    inputs[1][4000] = np.inf
    assert plan.allreduce(inputs).tobytes() == tree.allreduce(inputs).tobytes()


def test_a_job_follows_a_file_and_the_controller_says_so(sites, plan_file):
    with Ranks(sites, 4, hosts=HOSTS, plan=plan_file) as ranks, Client(sites.controller) as client:
        for result in ranks.each(gather):
            assert (range(4) == result.T).all()
        assert ranks.total("collectives_planned") == 4
        (job,) = [job for job in client.jobs() if job.name == ranks.name]
    assert (job.algorithm, job.choices[0].collective) == ("plan", "allgather")


def test_a_file_for_other_hosts_or_links_is_refused(fabric, sites, plan_file):
    with pytest.raises(wiresum.InputError, match="is for ranks on h1,h2,h5,h6"):
        Ranks(sites, 4, hosts=HOSTS[::-1], plan=plan_file)
    with pytest.raises(wiresum.InputError, match="made for another topology"):
        Ranks(fabric, 4, hosts=HOSTS, plan=plan_file)


def test_on_unequal_links_about_the_fastest_prediction_is_taken(sites):
    with Ranks(sites, 4, hosts=HOSTS) as ranks, Client(sites.controller) as client:
        for _ in range(100):
            assert (ranks.allreduce([np.ones(50_000, np.float32)] * 4) == 4).all()
            (job,) = [job for job in client.jobs() if job.name == ranks.name]
            if job.choices:
                break
    (choice,) = job.choices
    seconds = choice.predicted_seconds
    assert set(seconds) == {"switch", "ring", "plan"}
    assert 0.9 * seconds[choice.algorithm] <= min(seconds.values()) < seconds["switch"]


def test_a_plan_that_only_some_ranks_have_is_not_followed():
    def program(comm):
        (total,) = yield from finish([comm.iallreduce(np.full(9000, comm.rank, np.float32))])
        return set(total), comm.engine.statistics()["collectives_planned"]

    assert simulate(program, 3, planners=[0, 2]) == [({3}, 0)] * 3
    assert simulate(program, 3, planners=[0, 1, 2]) == [({3}, 1)] * 3


def test_a_rank_behind_a_slow_relay_does_not_time_out():
    def program(comm):
        (data,) = yield from finish([comm.ibroadcast(np.full(500_000, comm.rank, np.int32), 0)])
        return data.any(), comm.engine.statistics()["collectives_planned"]

    options = {"topology": SITES, "planners": range(8), "timeout": 0.1}
    assert simulate(program, 8, **options) == [(False, 1)] * 8


def test_a_plan_that_copies_a_chunk_to_one_rank_twice_is_refused(plan_file):
    schedule = read_schedule(plan_file)
    twice = replace(schedule, transfers=(*schedule.transfers, schedule.transfers[0]))
    with pytest.raises(wiresum.InputError, match="twice"):
        hops_by_rank(twice, 0)
