"""Runs both kinds of seed on a routed network, and holds the tunnels to their promises."""

import bisect
import math
from collections import Counter

from wiresum.controller.core.entries import Entry
from wiresum.controller.core.jobs import Layout
from wiresum.testbed.routed.layout import Machine, Trunk
from wiresum.testbed.simulator.campaign import survival
from wiresum.testbed.simulator.campaign.drawing import Dice
from wiresum.testbed.simulator.campaign.routed import mishaps
from wiresum.testbed.simulator.campaign.routed.mishaps import RoutedSaboteur
from wiresum.testbed.simulator.campaign.routed.scenario import RoutedScenario, draw_mtu
from wiresum.testbed.simulator.campaign.scenario import Weather
from wiresum.testbed.simulator.campaign.trial import JobsTrial
from wiresum.testbed.simulator.campaign.verdict import Verdict
from wiresum.testbed.simulator.routed.simulation import RoutedSimulation
from wiresum.testbed.simulator.wires import Faults
from wiresum.testbed.simulator.workers import Worker

_INTRUSIONS = (
    *("stray", "unsigned_packet", "guessed_key", "guessed_tag", "altered", "resized", "relabelled"),
    *("repeated", "replayed", "redirected", "reflected"),
    *("intrusions_on_ranks", "intrusions_on_servers"),
)
_BREACHES = {
    "intrusions_accepted": "intruder accepted",
    "intrusions_answered": "intruder answered",
    "to_strangers": "sent to an address that has not joined",
}
_JOBS = ("direct", "served", "several sites", "served at several sites", "planned", "shrunk")
ACTIONS = (
    *(f"routed job: {kind}" for kind in _JOBS),
    *(f"server: {event}" for event in ("completed", "sent_to_owner", "evictions_made")),
    *mishaps.ACTIONS,
    "wire: data too long",
    *(f"intruder: {kind}" for kind in _INTRUSIONS),
    "intruder: seed run again without",
)
# A tunnel doubts its MTU within 10 s, and then gives it up after a few pings, which only data
# prompts. So it sends too much at no more than so many moments that are this far apart.
_MOMENT_SECONDS, _MOST_OVERSIZE_MOMENTS = 0.25, 50


def run_jobs(seed: int, *, traces: bool = False) -> Verdict:
    """Runs the seed's `RoutedScenario`. Some seeds are run again without their intruder."""
    scenario = RoutedScenario(seed)
    verdict, digest = _run(scenario, seed, scenario.eagerness, traces)
    if scenario.has_twin:
        verdict.counts["intruder: seed run again without"] += 1
        if _run(scenario, seed, eagerness=0, traces=False)[1] != digest:
            verdict.problems.append("intruder noticed: without it, other datagrams were sent")
    return verdict


def run_survival(seed: int, *, traces: bool = False) -> Verdict:
    """Runs a job that shrinks, with up to two servers in up to two sites."""
    dice = Dice(f"{seed} routed")
    hosts, sites = [f"h{number + 1}" for number in range(8)], dice.randint(1, 2)
    servers = {f"s{number + 1}": 64 for number in range(dice.randint(0, 2))}
    with RoutedSimulation(
        [Machine(name, 10**9, dice.randrange(sites)) for name in (*hosts, *servers)],
        trunk=Trunk(delay=0.004),
        mtu=draw_mtu(dice),
        seed=seed,
        write_time=dice.choice((0, 1e-3, 0.02)),
        news_time=dice.choice((0, 1e-3, 0.02)),
        traces=traces,
    ) as simulation:
        saboteur = RoutedSaboteur(simulation, Faults(), servers)
        for name, slots in servers.items():
            simulation.start_server(name, slots=slots)
        simulation.intrude(dice.choice((0, 0.3)), seed)

        def restart_server() -> None:
            if servers:
                name, noticed_after = dice.choice(list(servers)), dice.choice((0, 1, None))
                saboteur.stop(name, noticed_after, survival.DOWN_SECONDS)

        verdict = _SurvivalTrial(simulation, dice, hosts, restart_server).run(traces)
        verdict.counts["routed job: shrunk"] += verdict.counts["survival: shrink"] > 0
        _judge_tunnels(simulation, saboteur, verdict)
    return verdict


def _run(
    scenario: RoutedScenario, seed: int, eagerness: float, traces: bool
) -> tuple[Verdict, int]:
    with scenario.simulation(traces) as simulation:
        saboteur = RoutedSaboteur(simulation, scenario.faults, scenario.servers)
        simulation.intrude(eagerness, seed)
        verdict = _JobsTrial(scenario, simulation, saboteur).run(traces)
        _judge_tunnels(simulation, saboteur, verdict)
        return verdict, simulation.counts()["digest"]


def _judge_tunnels(
    simulation: RoutedSimulation, saboteur: RoutedSaboteur, verdict: Verdict
) -> None:
    counts, oversize = simulation.counts(), simulation.oversize()
    verdict.counts.update({f"intruder: {kind}": counts[kind] for kind in _INTRUSIONS})
    verdict.counts.update({**saboteur.counts, "wire: data too long": len(oversize)})
    verdict.problems += [
        f"{breach}: {counts[name]} datagrams" for name, breach in _BREACHES.items() if counts[name]
    ]
    moments: Counter[object] = Counter()
    latest: dict[object, float] = {}
    for seconds, tunnel in oversize:
        changes = bisect.bisect(saboteur.mtu_changes, seconds)
        if seconds - latest.get((tunnel, changes), -math.inf) >= _MOMENT_SECONDS:
            latest[tunnel, changes] = seconds
            moments[tunnel, changes] += 1
        if not changes or moments[tunnel, changes] > _MOST_OVERSIZE_MOMENTS:
            since = "long after an" if changes else "though no"
            verdict.problems.append(f"oversize data: at {seconds:g} s, {since} MTU had changed")
            break


class _SurvivalTrial(survival.SurvivalTrial):
    _lengths = (1, 3000, 20_000)


class _JobsTrial(JobsTrial):
    _scenario: RoutedScenario
    _simulation: RoutedSimulation

    def _idle_entries(self) -> dict[str, set[Entry]]:
        plane, servers = self._simulation.plane, self._simulation.switches
        return {name: set(plane.entries(name)) for name in servers if servers[name].is_up}

    def _frees_its_slots(self, worker: Worker, layout: Layout | None) -> bool:
        """A datagram that comes very late is refused, and routes that differ split a sum."""
        scenario = self._scenario
        return scenario.weather is Weather.CALM and not scenario.news_time

    def _refused(self) -> int:
        return self._simulation.counts()["refused_by_ranks"]

    def _count(self) -> None:
        super()._count()
        counts, servers = self._verdict.counts, self._simulation.switches.values()
        for first, *_ in self._workers.values():
            events: Counter[str] = Counter()
            for server in servers:
                events.update(server.events(first.job.job_id))
            counts.update({f"server: {name}": count for name, count in events.items()})
            is_served, is_spread = events["merged"] > 0, any(first.job.sites)
            counts["routed job: direct"] += any(first.job.domains) and not servers
            counts["routed job: planned"] += counts["engine: collectives_planned"] > 0
            counts["routed job: served"] += is_served
            counts["routed job: several sites"] += is_spread
            counts["routed job: served at several sites"] += is_served and is_spread
