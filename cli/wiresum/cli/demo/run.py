"""Runs the demo's job on a throwaway fabric, and gathers what was measured."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from wiresum.cli.demo.contest import Contest, run_contest
from wiresum.cli.demo.jobs import run_module
from wiresum.cli.demo.model import WEIGHTS_PER_UNIT
from wiresum.cli.demo.traffic import LinkTraffic, compare_links
from wiresum.cli.demo.worker import RankReport
from wiresum.controller import reports
from wiresum.controller.client import Client
from wiresum.controller.topology import Topology
from wiresum.testbed import FabricOptions, start_fabric

_JOB = "demo"
_MOST_WORKERS = 8
_FEWEST_UNITS, _MOST_UNITS = 4, 256
_VALUE_BYTES = 4
_SECONDS_PER_GRADIENT = 0.5


@dataclass(frozen=True)
class Outcome:
    fabric: str
    gradient_bytes: int
    steps: int
    within_bound: bool
    same_bits: bool
    ranks: list[RankReport]
    tree: reports.Tree
    pools: list[reports.Pool]
    usage: tuple[reports.Usage, ...]
    server_host: str
    links: list[LinkTraffic]
    contest: Contest


def run_demo(options: FabricOptions, announce: Callable[[str], None]) -> Outcome:
    topology = options.resolve()
    hosts = _spread_workers(topology)
    units = _units_for(topology, options.loss)
    announce("Starting the fabric")
    with start_fabric(options) as testbed, Client(testbed.controller) as client:
        announce("Training")
        lines = run_module(testbed, _JOB, hosts, "worker", str(units))
        tree, usage = client.tree(_JOB), client.counters(_JOB).switches
        pools, loads = client.slots(), client.links()
    ranks = [RankReport(**json.loads(line)) for line in lines]
    announce("Letting jobs compete")
    gradient_bytes = units * WEIGHTS_PER_UNIT * _VALUE_BYTES
    steps = len(ranks[0].losses)
    return Outcome(
        fabric=options.fabric,
        gradient_bytes=gradient_bytes,
        steps=steps,
        within_bound=all(rank.worst_share_of_bound <= 1 for rank in ranks),
        same_bits=len({rank.sha256 for rank in ranks}) == 1,
        ranks=ranks,
        tree=tree,
        pools=pools,
        usage=usage,
        server_host=tree.server_host,
        links=compare_links(tree, loads, steps * gradient_bytes),
        contest=run_contest(options),
    )


def _spread_workers(topology: Topology) -> list[str]:
    names = [host.name for host in topology.hosts]
    count = min(len(names), _MOST_WORKERS)
    return [names[rank * len(names) // count] for rank in range(count)]


def _units_for(topology: Topology, loss: float) -> int:
    """Slow or lossy links get a smaller network, so that the demo stays short."""
    rates = [host.rate for host in topology.hosts] + [link.rate for link in topology.links]
    bits_per_unit = 8 * _VALUE_BYTES * WEIGHTS_PER_UNIT
    affordable = [int(rate * _SECONDS_PER_GRADIENT / bits_per_unit) for rate in rates if rate]
    if loss * _MOST_UNITS > 1:
        affordable.append(int(1 / loss))
    return max(_FEWEST_UNITS, min([_MOST_UNITS, *affordable]))
