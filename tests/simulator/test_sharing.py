"""How a routed job shares its chunks among servers, and its links with others, in virtual time."""

import numpy as np
import pytest

from wiresum.testbed.routed import Machine, Trunk
from wiresum.testbed.simulator import RoutedSimulation

MBIT = 10**6
WORKERS = [Machine(f"w{number}") for number in range(4)]
NAMES = [worker.name for worker in WORKERS]
VALUES = 1_000_000


def summing(calls, ends):
    """A program that notes when each of rank 0's calls ends."""

    def program(worker):
        for _ in range(calls):
            tensor = np.full(VALUES, worker.rank + 1, np.float32)
            worker.comm.allreduce(tensor)
            assert (tensor == worker.size * (worker.size + 1) // 2).all()
            if worker.rank == 0:
                ends.append(worker.now)

    return program


def seconds_a_call(server_rates):
    servers = [Machine(f"s{number}", rate * MBIT) for number, rate in enumerate(server_rates)]
    ends = []
    with RoutedSimulation(WORKERS + servers) as simulation:
        for server in servers:
            simulation.start_server(server.name)
        simulation.start_job("job", NAMES, summing(10, ends))
        assert simulation.run()
    return (ends[-1] - ends[-6]) / 5


@pytest.fixture(scope="module")
def direct():
    return seconds_a_call([])


@pytest.mark.parametrize(
    ("rates", "optimum"),
    [
        ([100], 1.125),
        ([100, 100], 1.25),
        ([100] * 4, 1.5),
        ([450], 1.5),
        ([20, 50, 150], 1.275),
        ([5], 1),
        ([1], 1),
    ],
)
def test_servers_gain_nearly_what_their_links_allow(direct, rates, optimum):
    assert 0.9 * optimum < direct / seconds_a_call(rates) < 1.02 * optimum


@pytest.mark.parametrize("queue", [0.005, 0.1])
def test_a_job_that_starts_later_gets_its_share_of_a_link(queue):
    machines = [Machine(f"m{number}", 400 * MBIT, site=number % 2) for number in range(4)]
    first, second = [], []

    def late(worker):
        worker.sleep(1)
        summing(10, second)(worker)

    with RoutedSimulation(machines, trunk=Trunk(100 * MBIT, queue=queue)) as simulation:
        simulation.start_job("first", ["m0", "m1"], summing(16, first))
        simulation.start_job("second", ["m2", "m3"], late)
        assert simulation.run()
    alone = first[1] - first[0]
    together = [end for end in first if second[1] < end < second[-1]]
    for ends in (together, second[1:]):
        assert 0.35 < alone / np.diff(ends).mean() < 0.65


def test_sites_beat_a_ring_though_the_queue_between_them_overflows():
    machines = [Machine(f"m{number}", site=number // 4) for number in range(8)]
    with RoutedSimulation(machines, trunk=Trunk(10 * MBIT, 0.02, queue=0.03)) as simulation:
        ends = []
        ranks = simulation.start_job("job", [each.name for each in machines], summing(4, ends))
        assert simulation.run()
        assert ranks[0].engine.statistics()["chunks_repaired"] > 0
    ideal_ring = 1.75 * 32 * VALUES / (10 * MBIT)
    assert np.diff(ends).mean() < ideal_ring / 1.15
