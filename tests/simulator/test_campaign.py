"""A sample of the fault campaign. `make seeds` runs all of it."""

import subprocess
import sys
from collections import Counter

import pytest

from support.c_programs import asan_runtime
from support.source_copy import copy_sources
from wiresum import Communicator
from wiresum.testbed.simulator.campaign import ACTIONS, run_seed

CAMPAIGN = [sys.executable, "-m", "wiresum.testbed.simulator.campaign"]
SEED_WITH_MARKS = 906  # They are rare, and the search for one would be most of this file's time.
# Each lists actions that one seed must have, whose replay is then compared.
REPLAYED = [
    ("incident: cut uplink", "engine: collectives_planned"),
    ("incident: passing partition", "incident: server that dies", "intruder: replayed"),
]
SANITIZERS = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"


@pytest.fixture(scope="module")
def verdicts():
    """At least 400 seeds, and more until even the rarest action has happened."""
    verdicts, missing = {}, {(action,) for action in ACTIONS} | set(REPLAYED)
    for seed in (SEED_WITH_MARKS, *range(3000)):
        if len(verdicts) > 400 and not missing:
            break
        verdicts[seed] = run_seed(seed)
        missing = {each for each in missing if not all(map(verdicts[seed].counts.get, each))}
    return verdicts


@pytest.fixture(scope="module")
def totals(verdicts):
    return sum((verdict.counts for verdict in verdicts.values()), Counter())


def test_seeds_pass_and_fire_every_action(verdicts, totals):
    assert {seed: each.problems for seed, each in verdicts.items() if each.problems} == {}
    assert [action for action in ACTIONS if not totals[action]] == []


@pytest.mark.parametrize("seed", [40679, 73269, 90899])
def test_a_rank_that_a_stopped_one_holds_in_an_earlier_call_is_not_left_out(seed):
    assert run_seed(seed).problems == []


def test_a_call_may_outlast_its_timeout_if_ranks_join_it_after_failing_in_a_subgroup():
    verdict = run_seed(6613)
    assert verdict.counts["incident: lasting partition"]
    assert verdict.problems == []


@pytest.mark.parametrize(
    ("seed", "late"),
    [(150500, "rank 0, rank 1"), (240882, "rank 0, rank 1, rank 2")],
    ids=["a receive from any rank", "a collective that needs its repair"],
)
def test_a_rank_that_closed_is_named_when_the_rest_wait_behind(seed, late):
    verdict = run_seed(seed, traces=True)
    assert verdict.problems == []
    assert any(f"{late} had not made the call" in line for line in verdict.trace)


def test_a_calm_seed_has_queues_for_an_alltoall_from_many_ranks_on_one_host():
    assert run_seed(947610).problems == []


def test_the_campaign_draws_every_public_call_of_a_communicator(totals):
    """A new one needs a class in campaign/calls.py, and a weight and a branch in drawing.py."""
    public = [name for name in dir(Communicator) if not name.startswith("_")]
    assert {"allreduce", "irecv", "split", "shrink", "allgather_matmul"} <= set(public)
    assert [name for name in public if not totals[f"call: Communicator.{name}"]] == []


@pytest.mark.parametrize("wanted", REPLAYED)
def test_a_seed_replays_exactly_in_another_process(verdicts, wanted):
    seed = next(n for n, each in verdicts.items() if all(map(each.counts.get, wanted)))
    verdict = run_seed(seed, traces=True)
    assert verdict.counts == verdicts[seed].counts
    replay = subprocess.run(
        [*CAMPAIGN, "--replay", str(seed)], capture_output=True, text=True, check=True
    )
    assert replay.stdout.splitlines() == [*verdict.trace, "passed"]
    assert " is cut" in replay.stdout


@pytest.mark.slow
def test_seeds_pass_under_sanitizers(tmp_path):
    runtime = asan_runtime()
    environment = copy_sources(tmp_path)
    for built in tmp_path.glob("mininet/wiresum/testbed/simulator/*.so"):
        built.unlink()
    build = [sys.executable, tmp_path / "hatch_build.py", "simulator"]
    subprocess.run(build, env=environment | {"CC": "cc", "CFLAGS": SANITIZERS}, check=True)
    # HiGHS throws exceptions, which ASan can follow only if the C++ library is loaded with it.
    runtime += " libstdc++.so.6"
    # Python itself does not free everything at exit.
    environment |= {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0"}
    sweep = subprocess.run(
        [*CAMPAIGN, "--seeds", "120"], env=environment, capture_output=True, text=True
    )
    assert "120 of 120 seeds passed" in sweep.stdout, sweep.stdout + sweep.stderr
