"""Compares placement's worst link load with the optimum, on small random cases.

    python benchmarks/placement_optimum.py [CASES [FIRST_SEED]]

HiGHS places all of a case's jobs at once, and may deal each job's 16 stripes among all the trees
that the graph has. The loads here are worked out from the trees alone, not by the controller.
"""

import random
import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from itertools import count

import highspy

from wiresum.controller.core.base import TICK_SECONDS
from wiresum.controller.core.jobs import Terms
from wiresum.controller.core.placer import REST_SECONDS
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.placement.trees import MAX_STRIPES
from wiresum.controller.topology import Host, Link, Switch, Topology
from wiresum.controller.topology.network import End, Network

HOST_RATE = 100_000_000
LINK_RATES = (25_000_000, 50_000_000, 100_000_000)
HOSTS_LOAD = 1.0  # Every rank has a host of its own.


@dataclass(frozen=True)
class Outcome:
    optimum: float  # HiGHS's proven lower bound, within 0.1% of its best solution
    on_arrival: float
    rebalanced: float
    moves: int


def random_case(seed: int) -> tuple[Topology, list[list[Host]]]:
    """4 to 6 switches, a quarter of which only forward, and 2 to 4 jobs of 2 to 4 ranks."""
    chance, ports = random.Random(seed), count(1)
    names = [f"s{number}" for number in range(chance.randint(4, 6))]
    pairs = [[chance.choice(names[:number]), names[number]] for number in range(1, len(names))]
    pairs += [chance.sample(names, 2) for _ in range(chance.randint(2, 5))]
    links = [
        Link(a=a, a_port=next(ports), b=b, b_port=next(ports), rate=chance.choice(LINK_RATES))
        for a, b in pairs
    ]

    def host() -> Host:
        port, rack = next(ports), chance.choice(names)
        ip, mac = IPv4Address("10.0.0.0") + port, f"02:00:00:00:00:{port:02x}"
        return Host(name=f"h{port}", ip=ip, mac=mac, switch=rack, port=port, rate=HOST_RATE)

    jobs = [[host() for _ in range(chance.randint(2, 4))] for _ in range(chance.randint(2, 4))]
    able = chance.choice(names)
    topology = Topology(
        hosts=tuple(host for job in jobs for host in job),
        switches=tuple(Switch(name=n, aggregate=n == able or chance.random() < 0.7) for n in names),
        links=tuple(links),
        service_ip=IPv4Address("10.0.0.250"),
        service_mac="02:00:00:00:01:00",
    )
    return topology, jobs


def every_tree(
    network: Network, root: str, racks: Sequence[str], up_ports: Mapping[str, int]
) -> Iterator[Mapping[str, int]]:
    """Every way to extend `up_ports` until all the racks lead to `root`."""
    for rack in racks:
        switch, walked = rack, set()
        while switch in up_ports:
            if switch in walked:
                return
            walked.add(switch)
            switch, _ = network.far_end[switch, up_ports[switch]]
        if switch != root:
            for port, _ in network.cables[switch]:
                yield from every_tree(network, root, racks, {**up_ports, switch: port})
            return
    yield up_ports


def loads_of(
    network: Network, hosts: Sequence[Host], up_ports: Mapping[str, int]
) -> dict[End, float]:
    """Follows each rank's stream upward. A switch that sums it sends on a stream of its own."""
    streams: set[tuple[End, str]] = set()
    for host in hosts:
        switch, sender = host.switch, host.name
        while switch in up_ports:
            if network.topology.switch_by_name[switch].aggregate:
                sender = switch
            up = switch, up_ports[switch]
            streams |= {(up, sender), (network.far_end[up], "the result")}
            switch, _ = network.far_end[up]
    counts = Counter(end for end, _ in streams)
    return {end: number * HOST_RATE / network.rates[end] for end, number in counts.items()}


def optimum(network: Network, jobs: Sequence[Sequence[Host]]) -> float:
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    solver.setOptionValue("mip_rel_gap", 1e-3)
    solver.setOptionValue("time_limit", 10.0)
    worst = solver.addVariable(lb=HOSTS_LOAD, obj=1)
    terms: dict[End, list[highspy.highs_linear_expression]] = {}
    roots = [switch.name for switch in network.topology.switches if switch.aggregate]
    for hosts in jobs:
        racks = [host.switch for host in hosts]
        trees = (tree for root in roots for tree in every_tree(network, root, racks, {}))
        choices = sorted({tuple(sorted(loads_of(network, hosts, t).items())) for t in trees})
        stripes = [solver.addIntegral(ub=MAX_STRIPES) for _ in choices]
        solver.addConstr(solver.qsum(stripes) == MAX_STRIPES)
        for loads, dealt in zip(choices, stripes, strict=True):
            for end, load in loads:
                terms.setdefault(end, []).append(dealt * (load / MAX_STRIPES))
    for parts in terms.values():
        solver.addConstr(solver.qsum(parts) <= worst)
    solver.run()
    return max(HOSTS_LOAD, solver.getInfo().mip_dual_bound)


def worst_load(plane: ControlPlane) -> float:
    total: dict[End, float] = {}
    for layout in (job.layout for job in plane.jobs.values() if job.layout):
        for number, tree in enumerate(layout.forest.trees):
            assert plane.topology.switch_by_name[layout.forest.roots[number]].aggregate
            up_ports = {s: node.up_port for s, node in tree.items() if node.up_port is not None}
            for end, load in loads_of(plane.network, layout.hosts, up_ports).items():
                total[end] = total.get(end, 0) + load * layout.forest.share(number)
    return max([HOSTS_LOAD, *total.values()])


def compare(seed: int) -> Outcome:
    """The jobs arrive one by one. Then the controller ticks until it has long made no move."""
    topology, jobs = random_case(seed)
    plane = ControlPlane(topology, wall_clock=0)
    for number, hosts in enumerate(jobs):
        for rank, host in enumerate(hosts):
            terms = Terms(len(hosts))
            job = plane.join(f"job{number}", rank, terms, host=host.name, udp_port=1, now=0)
        plane.start(job, 0)
    on_arrival, moves, now, last_move = worst_load(plane), 0, 0.0, 0.0
    while now - last_move < 2 * REST_SECONDS:
        before = [job.layout.forest for job in plane.jobs.values() if job.layout]
        plane.tick(now := now + TICK_SECONDS)
        after = [job.layout.forest for job in plane.jobs.values() if job.layout]
        if moved := sum(old != new for old, new in zip(before, after, strict=True)):
            moves, last_move = moves + moved, now
    return Outcome(optimum(plane.network, jobs), on_arrival, worst_load(plane), moves)


def main(cases: int = 200, first_seed: int = 0) -> None:
    outcomes = {seed: compare(seed) for seed in range(first_seed, first_seed + cases)}
    bound = sum(outcome.optimum > 1.01 * HOSTS_LOAD for outcome in outcomes.values())
    print(f"{cases} cases; in {bound}, links between switches decide the optimum")
    for stage in ("on_arrival", "rebalanced"):
        ratios = {seed: getattr(o, stage) / o.optimum for seed, o in outcomes.items()}
        print(
            f"{stage.replace('_', ' ')}: {sum(r <= 1.1 for r in ratios.values())} within 10%, "
            f"mean {statistics.mean(ratios.values()):.3f}, "
            f"worst {max(ratios.values()):.3f} (seed {max(ratios, key=ratios.__getitem__)})"
        )
    moves = [outcome.moves for outcome in outcomes.values()]
    print(f"moves: {sum(moves)} in all, at most {max(moves)} in a case")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
