"""Runs one seed's scenario, and holds it to the protocol's promises."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from wiresum import p4
from wiresum.common.failures import Cause, Outcome, members
from wiresum.controller.core.tables import STALE_AFTER_MICROSECONDS
from wiresum.testbed.simulator.campaign.calls import Posted
from wiresum.testbed.simulator.campaign.mishaps import Saboteur
from wiresum.testbed.simulator.campaign.scenario import (
    Incident,
    JobPlan,
    Mishap,
    Scenario,
    Weather,
)
from wiresum.testbed.simulator.simulation import Simulation
from wiresum.testbed.simulator.wires import WireCounts
from wiresum.testbed.simulator.workers import Steps, Worker

_WIRE_FAULTS = ("queue_full", "lost", "duplicated", "reordered", "corrupted", "late")
_ENGINE_PATHS = (
    *("chunks_in_switch", "chunks_on_host", "chunks_marked", "chunks_repaired"),
    *("repair_requests", "repair_timeouts", "repairs_from_cache", "repairs_collected"),
    *("segments_resent", "segment_timeouts", "packets_damaged"),
)
_CAUSES = (Cause.TIMED_OUT, Cause.PEER_CLOSED, Cause.PEER_DIED)
# What a campaign must see happen.
ACTIONS = (
    *(f"wire: {name}" for name in _WIRE_FAULTS),
    *(f"incident: {mishap}" for mishap in Mishap),
    "job: striped",
    *(f"switch: {event}" for event in p4.EVENTS),
    *(f"engine: {name}" for name in _ENGINE_PATHS),
    *(f"outcome: {end.name.lower()}" for end in (Outcome.DONE, Outcome.MISMATCH, *_CAUSES)),
)
_HUNG_SECONDS = 300.0
_DRAIN_SECONDS = 5.0  # Longer than any frame is under way.
# Work that was under way when the job was doomed still counts as progress.
_GRACE_SECONDS, _GRACE_WITH_LOSS_SECONDS = 1.1, 5.0


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    trace: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Doom:
    """Why a job may fail."""

    at: float
    culprits: frozenset[int]
    can_be_named: bool = True


def run_seed(seed: int, *, traces: bool = False) -> Verdict:
    scenario = Scenario(seed)
    with Simulation(
        scenario.topology,
        seed=seed,
        slots=scenario.slots,
        rate=scenario.rate,
        delay=scenario.delay,
        queue=scenario.queue,
        write_time=scenario.write_time,
        timers=scenario.weather is not Weather.CALM,
        traces=traces,
    ) as simulation:
        verdict = _Trial(scenario, simulation).run()
        if traces:
            verdict.trace = [*str(scenario).splitlines(), *map(str, simulation.take_trace())]
    return verdict


class _Trial:
    def __init__(self, scenario: Scenario, simulation: Simulation) -> None:
        self._scenario = scenario
        self._simulation = simulation
        self._saboteur = Saboteur(simulation, scenario.faults)
        self._verdict = Verdict()
        self._workers: dict[str, list[Worker]] = {}
        self._dooms: dict[str, _Doom] = {}

    def run(self) -> Verdict:
        simulation = self._simulation
        simulation.run()
        idle = {name: set(switch.entries) for name, switch in simulation.switches.items()}
        for plan in self._scenario.jobs:
            simulation.after(plan.arrival, partial(self._start, plan))
        if simulation.run(_HUNG_SECONDS):
            for name, switch in simulation.switches.items():
                if slots := switch.slots_in_use():
                    self._report(f"leak: {name} has {slots} slots taken after every job has left")
                if switch.entries != idle[name]:
                    self._report(f"leak: {name} has other entries than before the jobs came")
        else:
            stuck = [w for workers in self._workers.values() for w in workers if not w.is_closed]
            why = "needs a timer without loss" if self._scenario.weather is Weather.CALM else "hang"
            self._report(f"{why}: {', '.join(map(str, stuck))} never closed")
        self._count()
        return self._verdict

    def _report(self, problem: str) -> None:
        self._simulation.note(f"PROBLEM {problem}")
        self._verdict.problems.append(problem)

    def _start(self, plan: JobPlan) -> None:
        self._workers[plan.name] = self._simulation.start_job(
            plan.name,
            plan.hosts,
            partial(self._program, plan),
            timeout=self._scenario.timeout,
            priority=plan.priority,
            quota=plan.quota,
            window=plan.window,
        )

    def _program(self, plan: JobPlan, worker: Worker) -> Steps:
        incidents = [incident for incident in plan.incidents if incident.rank == worker.rank]
        layout = worker.job.layout
        for number, step in enumerate(plan.steps):
            if step.compute[worker.rank]:
                yield step.compute[worker.rank]
            for incident in (incident for incident in incidents if incident.step == number):
                if incident.mishap not in (Mishap.ABSENCE, Mishap.LATENESS, Mishap.DESERTION):
                    self._simulation.after(incident.delay, partial(self._strike, incident, worker))
                    continue
                self._strike(incident, worker)
                if incident.mishap is Mishap.DESERTION:
                    return
                yield 4 * self._scenario.timeout
            self._simulation.note(f"{worker} posts step {number}")
            posted_at = worker.now
            posted = [each for call in step.calls for each in call.post(worker)]
            yield [each.operation for each in posted]
            judged = [self._judge(worker, number, each) for each in posted]
            if not all(judged):
                self._judge_failure(worker, posted_at)
                return
        has_lost = self._scenario.loses or worker.job.layout != layout
        if worker.rank == 0 and not has_lost and not self._dooms:
            yield from self._check_slots(plan, worker)

    def _strike(self, incident: Incident, worker: Worker) -> None:
        name, late = worker.job.name, 2 * self._scenario.timeout
        match incident.mishap:
            case Mishap.ISOLATION:
                self._isolate(worker, both_ways=incident.choice % 4 > 0)
            case Mishap.DEATH | Mishap.ABSENCE | Mishap.LATENESS | Mishap.DESERTION:
                self._dooms[name] = _Doom(worker.now, frozenset([worker.rank]))
                if incident.mishap is Mishap.ABSENCE:
                    worker.kill(late)
                elif incident.mishap is Mishap.DEATH:
                    worker.kill(late if incident.choice % 2 else incident.duration)
            case _:
                if not self._saboteur.strike(incident, worker):
                    return
        self._verdict.counts[f"incident: {incident.mishap}"] += 1

    def _isolate(self, worker: Worker, both_ways: bool) -> None:
        """A rank that can still be heard looks healthy, so only a full cut can be named."""
        plans = {plan.name: plan for plan in self._scenario.jobs}
        host = plans[worker.job.name].hosts[worker.rank]
        self._saboteur.isolate(host, both_ways)
        for name, plan in plans.items():
            if ranks := frozenset(rank for rank, at in enumerate(plan.hosts) if at == host):
                self._dooms[name] = _Doom(worker.now, ranks, both_ways)

    def _judge(self, worker: Worker, step: int, posted: Posted) -> bool:
        """False if the engine has failed."""
        outcome = Outcome(posted.operation.result()[0])
        if outcome is Outcome.FAILED:
            return False
        self._verdict.counts[f"outcome: {outcome.name.lower()}"] += 1
        if outcome is not posted.outcome:
            self._report(f"wrong outcome: {worker} got {outcome.name} in step {step}")
        elif not posted.is_right():
            self._report(f"wrong result: {worker} in step {step}")
        return True

    def _judge_failure(self, worker: Worker, posted_at: float) -> None:
        code, witness, *sets = worker.engine.failure()
        cause = Cause(code).name.lower()
        absent, late = (set(members(ranks)) for ranks in sets)
        account = f"{worker} failed ({cause}, rank {witness} saw absent {absent}, late {late})"
        self._simulation.note(account)
        self._verdict.counts[f"outcome: {cause}"] += 1
        doom = self._dooms.get(worker.job.name)
        if doom is None:
            self._report(f"needless failure: {account}")
            return
        grace = _GRACE_WITH_LOSS_SECONDS if self._scenario.loses else _GRACE_SECONDS
        if worker.now > max(posted_at, doom.at) + self._scenario.timeout + grace:
            self._report(f"missed deadline: {account}")
        names_culprit = doom.culprits & (absent | late) and absent <= doom.culprits
        if doom.can_be_named and not names_culprit and not {worker.rank, witness} & doom.culprits:
            self._report(f"wrong blame: {account}, not {set(doom.culprits)}")

    def _check_slots(self, plan: JobPlan, worker: Worker) -> Steps:
        """Without loss a job gives its slots back itself, and loses them only to its betters."""
        assert worker.started is not None
        is_quick = worker.now - worker.started < STALE_AFTER_MICROSECONDS / 1e6
        is_top = all(plan.priority >= other.priority for other in self._scenario.jobs)
        yield _DRAIN_SECONDS
        for name, switch in self._simulation.switches.items():
            if not self._dooms and (held := switch.slots_held(worker.job.job_id)):
                self._report(f"leak: {plan.name} is idle and holds {held} slots on {name}")
            is_safe = is_quick and is_top and self._scenario.weather is Weather.CALM
            if is_safe and switch.events(worker.job.job_id)["evictions_suffered"]:
                self._report(f"wrong eviction: no job outranks {plan.name}, yet {name} evicted it")

    def _count(self) -> None:
        simulation, counts = self._simulation, self._verdict.counts
        wires = WireCounts(*map(sum, zip(*(w.counts() for w in simulation.wires), strict=True)))
        counts.update({f"wire: {name}": getattr(wires, name) for name in ("frames", *_WIRE_FAULTS)})
        events: Counter[str] = Counter()
        engines: Counter[str] = Counter()
        for workers in self._workers.values():
            if layout := workers[0].job.layout:
                counts["job: striped"] += len(layout.forest.trees) > 1
            for switch in simulation.switches.values():
                events.update(switch.events(workers[0].job.job_id))
            for worker in workers:
                if worker.started is not None:
                    engines.update(worker.engine.statistics())
        counts.update({f"switch: {name}": count for name, count in events.items()})
        counts.update({f"engine: {name}": engines[name] for name in _ENGINE_PATHS})
        # The checks in each packet turn a mixed-up sum into a loss, which repair would hide.
        # A switch that has just booted does not know the service address, so all is malformed.
        restarted = any(switch.boots > 1 for switch in simulation.switches.values())
        harm = {
            "malformed": 0 if restarted else events["dropped_malformed"],
            "damaged": engines["packets_damaged"],
            "misdelivered": engines["packets_foreign"] + simulation.misdelivered,
        }
        for name, packets in harm.items():
            if packets and not wires.corrupted:
                self._report(f"{name} packets: {packets}, though none was corrupted")
