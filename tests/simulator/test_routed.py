"""A routed network in virtual time: what the model does, and what jobs do on it."""

import itertools

import numpy as np
import pytest

from wiresum import InputError
from wiresum.testbed.packets import layout
from wiresum.testbed.packets.decoding import first_header
from wiresum.testbed.routed import Machine, Trunk
from wiresum.testbed.simulator import Faults, RoutedSimulation

FOUR = [Machine(f"w{number}") for number in range(4)]
FAST_SERVER = Machine("spare", rate=10**9)


def start_sums(simulation, hosts, values=250_000, times=1, **options):
    def program(worker):
        for _ in range(times):
            total = worker.comm.allreduce(np.full(values, worker.rank + 1, np.int32))
            assert (total == sum(range(worker.size + 1))).all()

    return simulation.start_job("job", hosts, program, **options)


def names(machines):
    return [machine.name for machine in machines]


def wire(simulation, name):
    return next(each for each in simulation.wires if str(each) == name)


@pytest.mark.parametrize(("mtu", "ipv6"), [(1280, True), (1460, False), (9000, False)])
def test_a_direct_job_finds_the_mtu_and_is_held_to_its_links_rate(mtu, ipv6):
    with RoutedSimulation(FOUR, mtu=mtu, ipv6=ipv6) as simulation:
        first, *_ = start_sums(simulation, names(FOUR))
        assert simulation.run()
        assert first.engine.path(1)[3] == mtu
        assert simulation.oversize() == []
        least = 1.5 * 8e6 / FOUR[0].rate  # Each link carries the tensor one and a half times.
        assert least < first.finished - first.started < 1.5 * least


def test_ipv6_costs_each_datagram_twenty_bytes_more():
    def shortest_frame(ipv6):
        with RoutedSimulation(FOUR[:2], ipv6=ipv6, traces=True) as simulation:
            start_sums(simulation, ["w0", "w1"], values=1)
            assert simulation.run()
            return min(each.length for each in simulation.take_trace() if each.wire)

    assert (shortest_frame(ipv6=False), shortest_frame(ipv6=True)) == (42 + 32, 62 + 32)


@pytest.mark.parametrize("served_sites", [0, 1, 2])
def test_a_long_trunk_makes_sites_and_a_sum_crosses_it_once(served_sites):
    machines = [Machine(f"w{number}", site=number // 2) for number in range(4)]
    spares = [Machine(f"s{site}", 10**9, site) for site in range(served_sites)]
    with RoutedSimulation([*machines, *spares], trunk=Trunk(delay=0.01)) as simulation:
        for spare in spares:
            simulation.start_server(spare.name)
        first, *_ = start_sums(simulation, names(machines), window=64)
        assert simulation.run()
        assert first.job.sites == bytes([0, 0, 1, 1])
        for server in simulation.switches.values():
            assert server.events(first.job.job_id)["sent_to_owner"] > 0
        assert 1e6 < wire(simulation, "router0>router1").counts().bytes < 1.25e6


@pytest.mark.parametrize("noticed_after", [0, 3, None])
def test_a_server_that_dies_costs_a_job_under_five_seconds(noticed_after):
    def seconds(kills):
        with RoutedSimulation([*FOUR, FAST_SERVER]) as simulation:
            if kills:
                simulation.start_server("spare")
                simulation.after(0.5, lambda: simulation.stop_server("spare", noticed_after))
            first, *_ = start_sums(simulation, names(FOUR), times=10)
            assert simulation.run()
            assert (first.engine.statistics()["chunks_in_switch"] > 1000) == kills
            return first.finished

    assert seconds(kills=True) < seconds(kills=False) + 5


@pytest.mark.parametrize("link", ["w1>router0", "spare>router0", "router0>spare"])
def test_a_job_outlives_an_mtu_that_shrinks(link):
    with RoutedSimulation([*FOUR, FAST_SERVER], mtu=9000) as simulation:
        simulation.start_server("spare")
        simulation.after(0.3, lambda: simulation.set_mtu(wire(simulation, link), 1400))
        first, *_ = start_sums(simulation, names(FOUR), times=8)
        assert simulation.run()
        assert first.finished < 5


def test_a_repair_does_not_lengthen_the_wait_for_the_next_without_bound():
    """With so small a window, most losses need a timeout. Unbounded, it takes 1,700 s or more."""
    machines = [Machine(f"w{number}") for number in range(8)]
    with RoutedSimulation(machines) as simulation:
        for each in simulation.wires:
            each.set_faults(Faults(loss=0.05))
        first, *_ = start_sums(simulation, names(machines), values=10**6, window=4)
        assert simulation.run()
        assert first.finished < 1350


def measurements_announced(trace):
    """The chunk that bears each of rank 0's marks, and the first that it sends alone."""
    sequence, notice = layout.header()["sequence"], layout.header()["exponent2"]
    marks = set()
    for record in trace:
        if " result " in str(record):
            header = first_header(record.head[16:])
            if eights := notice.read(header):
                marks.add((sequence.read(header), sequence.read(header) + 8 * eights))
    return sorted(marks)


def test_on_a_slow_path_no_measurement_is_cancelled_by_the_next():
    machines = [Machine(f"w{number}", rate=10**6) for number in range(4)]
    with RoutedSimulation(machines, traces=True) as simulation:
        start_sums(simulation, names(machines))
        assert simulation.run()
        _, *marks = measurements_announced(simulation.take_trace())  # The first is a handshake's.
    assert len(marks) > 5
    assert all(later > alone for (_, alone), (later, _) in itertools.pairwise(marks))


def test_an_intruder_changes_no_datagram_and_another_seed_does():
    def counts(seed, eagerness):
        with RoutedSimulation([*FOUR, FAST_SERVER], seed=seed) as simulation:
            simulation.start_server("spare")
            simulation.intrude(eagerness)
            start_sums(simulation, names(FOUR), values=50_000)
            assert simulation.run()
            return simulation.counts()

    besieged = counts(seed=1, eagerness=1)
    assert min(besieged["intrusions_on_ranks"], besieged["intrusions_on_servers"]) > 50
    assert besieged["intrusions_accepted"] == besieged["intrusions_answered"] == 0
    assert counts(seed=1, eagerness=0)["digest"] == besieged["digest"]
    assert counts(seed=2, eagerness=0)["digest"] != besieged["digest"]


def test_a_trace_names_each_datagram_and_its_first_packet():
    with RoutedSimulation(FOUR[:2], traces=True) as simulation:
        start_sums(simulation, ["w0", "w1"], values=40_000)
        assert simulation.run()
        trace = "\n".join(map(str, simulation.take_trace()))
    for words in ("ping 1 from rank 0", "too long", "from rank 1: job 1 values 0 rank 1>"):
        assert words in trace


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda _: RoutedSimulation([]), "1 to 250 machines"),
        (lambda _: RoutedSimulation(FOUR * 2), "host name of its own"),
        (lambda _: RoutedSimulation([Machine("a", rate=0)]), "needs a rate"),
        (lambda _: RoutedSimulation(FOUR, mtu=576), "from 1280 to 9000"),
        (lambda simulation: simulation.start_server("w9"), "no machine 'w9'"),
        (lambda simulation: simulation.stop_server("w0"), "no server is running"),
        (lambda simulation: start_sums(simulation, ["w0", "w9"]), "no machine 'w9'"),
        (lambda simulation: simulation.intrude(2), "from 0 to 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(act, cause):
    with RoutedSimulation(FOUR) as simulation, pytest.raises(InputError, match=cause):
        act(simulation)
