"""The same calls and answers as test_collectives, under the simulator's faults."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

import wiresum
from support.collective_cases import random_case
from support.simulated_ranks import finish, simulate
from wiresum.testbed.simulator import Faults

SEEDS = int(os.environ.get("WIRESUM_TEST_SEEDS", "6"))
SITES = Path(__file__).parents[2] / "examples/topologies/two-sites.yaml"


def run_with_faults(size, seed, kills, planned=None):
    """Returns each rank's error, if any, after checking every result that any rank was given.

    With a list as `planned` the ranks follow plans, and each adds to it how many.
    """
    chance = random.Random(seed)
    cases = [random_case(size, (seed, size, number)) for number in range(8)]

    def disturb(simulation, workers):
        kinds = ("loss", "duplicate", "reorder", "corrupt", "late")
        rates = {kind: chance.choice([0, 0.01, 0.08]) for kind in kinds}
        for wire in simulation.wires:
            wire.set_faults(Faults(**rates))
        switch, worker = chance.choice(list(simulation.switches)), chance.choice(workers)
        simulation.after(chance.uniform(0, 0.02), lambda: simulation.restart_switch(switch, 0.05))
        simulation.after(chance.uniform(0, 0.02), lambda: worker.pause(0.3))
        if kills:
            simulation.after(chance.uniform(0, 0.002), lambda: chance.choice(workers).kill(0.1))

    def program(comm):
        for batch in (cases[:1], cases[1:5], cases[5:]):
            yield chance.uniform(0, 0.002)
            started = [case.start(comm) for case in batch]
            try:
                for case, works in zip(batch, started, strict=True):
                    case.check(comm.rank, *(yield from finish(works)))
            except wiresum.Error as error:
                return error
            # One rank calls something else, and all go on.
            stray = comm.ibroadcast(np.zeros(200_000, np.uint8), root=comm.rank and 1)
            try:
                yield from finish([stray])
                assert size == 1
            except wiresum.MismatchError:
                pass
            except wiresum.Error as error:
                return error
        if planned is not None:
            planned.append(comm.engine.statistics()["collectives_planned"])
        return None

    return simulate(
        program,
        size,
        topology=chance.choice(["star:8", "leafspine:2,2,4"]) if planned is None else SITES,
        planners=() if planned is None else range(size),
        mtu=chance.choice([1500, 9000]),
        ring=chance.random() < 0.25,
        window=chance.choice([4, 64]),
        slots=chance.choice([2, 64]),
        seed=seed,
        disturb=disturb,
    )


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_faults_change_no_result(size, seed):
    assert run_with_faults(size, seed, kills=False) == [None] * size


@pytest.mark.parametrize("size", [3, 6])
def test_faults_change_no_result_of_a_plan(size):
    planned = []
    for seed in range(SEEDS):
        assert run_with_faults(size, seed, kills=False, planned=planned) == [None] * size
    assert sum(planned) >= size * SEEDS / 2


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("planned", [None, []], ids=["usual", "planned"])
def test_a_death_gives_every_other_rank_an_error_and_no_wrong_result(seed, planned):
    errors = [error for error in run_with_faults(4, seed, True, planned) if error]
    assert len(errors) == 3
    assert all(isinstance(error, wiresum.PeerError) for error in errors)
