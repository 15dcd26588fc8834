"""Runs one seed's scenario, and holds it to the protocol's promises."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wiresum import Communicator, Error, MismatchError, ParameterServer, p4, sansio
from wiresum.common.failures import Cause, members
from wiresum.controller.core.entries import Entry
from wiresum.controller.core.jobs import Layout
from wiresum.controller.core.tables import STALE_AFTER_MICROSECONDS
from wiresum.testbed.simulator.base import BaseSimulation
from wiresum.testbed.simulator.campaign.calls import Call, Invocation, Push, Reduction
from wiresum.testbed.simulator.campaign.mishaps import CabledSaboteur, Saboteur
from wiresum.testbed.simulator.campaign.scenario import (
    CabledScenario,
    Incident,
    JobPlan,
    Mishap,
    Scenario,
    Step,
    Weather,
)
from wiresum.testbed.simulator.campaign.verdict import Trial, Verdict
from wiresum.testbed.simulator.simulation import Simulation
from wiresum.testbed.simulator.wires import WireCounts
from wiresum.testbed.simulator.workers import Worker

_WIRE_FAULTS = ("queue_full", "lost", "duplicated", "reordered", "corrupted", "late")
_ENGINE_PATHS = (
    *("chunks_in_switch", "chunks_on_host", "chunks_marked", "chunks_repaired"),
    *("repair_requests", "repair_timeouts", "repairs_from_cache", "repairs_collected"),
    *("segments_resent", "segment_timeouts", "packets_damaged", "collectives_planned"),
    *("bytes_shared", "chunks_skipped"),
)
_CAUSES = (Cause.TIMED_OUT, Cause.PEER_CLOSED, Cause.PEER_DIED)
# What a campaign must see happen.
ACTIONS = (
    *(f"wire: {name}" for name in _WIRE_FAULTS),
    *(f"incident: {mishap}" for mishap in Mishap),
    *("job: striped", "job: one shared host", "job: several shared hosts", "job: lanes=16"),
    *("job: lanes=8", "job: lanes=8 with a residual"),
    *(f"switch: {event}" for event in p4.EVENTS),
    *(f"engine: {name}" for name in _ENGINE_PATHS),
    *(f"outcome: {end}" for end in ("done", "mismatch", *(each.name.lower() for each in _CAUSES))),
)
_HUNG_SECONDS = 300.0
_DRAIN_SECONDS = 5.0  # Longer than any frame is under way.
# Work that was under way when the job was doomed still counts as progress.
_GRACE_SECONDS, _GRACE_WITH_LOSS_SECONDS = 1.1, 5.0


@dataclass(frozen=True)
class _Doom:
    """A fatal mishap, which entitles a job to fail. Its errors should name the `culprits`."""

    at: float
    culprits: frozenset[int]
    can_be_named: bool = True


def run_seed(seed: int, *, traces: bool = False) -> Verdict:
    """Runs the seed's `Scenario`."""
    scenario = CabledScenario(seed)
    with Simulation(
        scenario.topology,
        seed=seed,
        slots=scenario.slots,
        rate=scenario.rate,
        delay=scenario.delay,
        queue=scenario.queue,
        host_queue=scenario.host_queue,
        write_time=scenario.write_time,
        timers=scenario.has_timers,
        traces=traces,
    ) as simulation:
        return JobsTrial(scenario, simulation, CabledSaboteur(simulation, scenario.faults)).run(
            traces
        )


class JobsTrial(Trial):
    """Runs a scenario's jobs, and judges each call."""

    def __init__(self, scenario: Scenario, simulation: BaseSimulation, saboteur: Saboteur) -> None:
        super().__init__(simulation)
        self._scenario = scenario
        self._saboteur = saboteur
        self._idle: dict[str, set[Entry]] = {}
        self._workers: dict[str, list[Worker]] = {}
        self._dooms: dict[str, _Doom] = {}
        self._failed_at: dict[tuple[str, bool], float] = {}  # By job, and whether in its subgroup.

    def run(self, traces: bool) -> Verdict:
        simulation = self._simulation
        simulation.set_sharing_loss(self._scenario.sharing_loss)
        simulation.run()
        self._idle = {name: set(switch.entries) for name, switch in simulation.switches.items()}
        for plan in self._scenario.jobs:
            simulation.after(plan.arrival, partial(self._start, plan))
        if simulation.run(_HUNG_SECONDS):
            for name, entries in self._idle_entries().items():
                switch = simulation.switches[name]
                if slots := switch.slots_in_use():
                    self._report(f"leak: {name} has {slots} slots taken after every job has left")
                if switch.entries != entries:
                    self._report(f"leak: {name} has other entries than before the jobs came")
        else:
            stuck = [w for workers in self._workers.values() for w in workers if not w.is_closed]
            why = "hang" if self._scenario.has_timers else "needs a timer without loss"
            self._report(f"{why}: {', '.join(map(str, stuck))} never closed")
        self._count()
        if traces:
            heading = str(self._scenario).splitlines()
            self._verdict.trace = [*heading, *map(str, simulation.take_trace())]
        return self._verdict

    def _idle_entries(self) -> dict[str, set[Entry]]:
        """What each switch should hold once every job has left."""
        return self._idle

    def _frees_its_slots(self, worker: Worker, layout: Layout | None) -> bool:
        """Whether every contribution of a job that began with this `layout` must have arrived."""
        return not (self._scenario.loses or worker.job.layout != layout or self._dooms)

    def _refused(self) -> int:
        """The datagrams that engines count as foreign, though they hold no misdelivered packet."""
        return 0

    def _start(self, plan: JobPlan) -> None:
        self._verdict.counts["job: lanes=16"] += plan.lanes == 16
        for call in (call for step in plan.steps for call in step.calls):
            if isinstance(call, Reduction) and call.lanes == 8:
                self._verdict.counts["job: lanes=8" + " with a residual" * call.has_residual] += 1
        self._workers[plan.name] = self._simulation.start_job(
            plan.name,
            plan.hosts,
            partial(self._program, plan),
            timeout=self._scenario.timeout,
            priority=plan.priority,
            quota=plan.quota,
            window=plan.window,
            algorithm=plan.algorithm,
            lanes=plan.lanes,
            isolated=plan.isolated,
        )

    def _program(self, plan: JobPlan, worker: Worker) -> None:
        comms = [worker.comm]  # Its subgroup comes second.
        layout = worker.job.layout
        for number, step in enumerate(plan.steps):
            if step.compute[worker.rank]:
                worker.sleep(step.compute[worker.rank])
            for incident in plan.incidents:
                if (incident.rank, incident.step) != (worker.rank, number):
                    continue
                if incident.mishap not in (Mishap.ABSENCE, Mishap.LATENESS, Mishap.DESERTION):
                    self._simulation.after(incident.delay, partial(self._strike, incident, worker))
                    continue
                self._strike(incident, worker)
                if incident.mishap is Mishap.DESERTION:
                    return
                worker.sleep(4 * self._scenario.timeout)
            self._simulation.note(f"{worker} begins step {number}")
            if not self._take_step(plan, worker, comms, step):
                return
            if plan.marks_steps:
                self._counted(worker.comm).mark_step()
        if worker.rank == 0:
            self._check_state(worker)
            if self._frees_its_slots(worker, layout):
                self._check_slots(plan, worker)
        for comm in reversed(comms):
            self._counted(comm).close()

    def _take_step(
        self, plan: JobPlan, worker: Worker, comms: list[Communicator], step: Step
    ) -> bool:
        """Makes the step's calls and judges them. False if one failed."""
        judge = partial(self._judge, plan, worker, comms)
        pending, went_well = [], True
        for call in step.calls:
            if call.in_subgroup and len(comms) == 1:
                continue
            comm = comms[call.in_subgroup]
            sansio.set_algorithm(comm, "ring" if comm.rank == call.ring_voter else plan.algorithm)
            callee = ParameterServer(comm, call.root) if isinstance(call, Push) else comm
            for each in call.invocations(comm.rank):
                is_blocking = step.is_blocking or not hasattr(callee, f"i{each.name}")
                method = getattr(self._counted(callee), "i" * (not is_blocking) + each.name)
                if is_blocking:
                    went_well &= judge(call, each, partial(method, **each.arguments))
                else:
                    pending.append((call, each, self._counted(method(**each.arguments))))
        for call, each, work in pending:
            went_well &= judge(call, each, work.wait)
            if not work.done():
                self._report(f"wrong outcome: {worker}'s i{each.name} is not done after its wait")
            is_received = went_well and each.sender is not None and not each.is_mismatch
            if is_received and not self._verdict.problems and work.source != each.sender:
                self._report(f"wrong result: {worker} was told of another sender")
        return went_well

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
            case Mishap.PAUSE:
                worker.pause(incident.duration)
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

    def _judge(
        self,
        plan: JobPlan,
        worker: Worker,
        comms: list[Communicator],
        call: Call,
        invocation: Invocation,
        finish: Callable[[], Any],
    ) -> bool:
        """Checks what `finish` returns or raises. False if the call failed."""
        began, result, outcome = worker.now, None, "done"
        try:
            result = finish()
        except MismatchError:
            outcome = "mismatch"
        except Error as error:
            self._judge_failure(plan, worker, call, error, began)
            return False
        self._verdict.counts[f"outcome: {outcome}"] += 1
        if (outcome == "mismatch") != invocation.is_mismatch:
            self._report(f"wrong outcome: {worker} got {outcome} from {invocation.name} in {call}")
        elif not invocation.is_right(result):
            self._report(f"wrong result: {worker} from {invocation.name} in {call}")
        if isinstance(result, Communicator):
            comms.append(result)
        return True

    def _judge_failure(
        self, plan: JobPlan, worker: Worker, call: Call, error: Error, began: float
    ) -> None:
        cause, witness, *sets = worker.memberships[call.in_subgroup].engine.failure()
        absent, late = (set(members(ranks)) for ranks in sets)
        account = f"{worker} failed: {error}"
        self._simulation.note(account)
        self._verdict.counts[f"outcome: {Cause(cause).name.lower()}"] += 1
        doom = self._dooms.get(plan.name)
        if doom is None:
            self._report(f"needless failure: {account}")
            return
        # A rank whose receive failed alone goes on to close, and so deserts the rest in turn.
        if cause == Cause.HEALTHY and not plan.has_subgroup:
            self._dooms[plan.name] = replace(doom, culprits=doom.culprits | {worker.rank})
        grace = _GRACE_WITH_LOSS_SECONDS if self._scenario.loses else _GRACE_SECONDS
        # A rank that was held up in the other communicator makes this call once that has failed,
        # which is progress.
        freed_at = self._failed_at.get((plan.name, not call.in_subgroup), 0)
        self._failed_at[plan.name, call.in_subgroup] = worker.now
        if worker.now > max(began, doom.at, freed_at) + self._scenario.timeout + grace:
            self._report(f"missed deadline: {account}")
        # A rank that is held up in one communicator is itself the late one in the other.
        if plan.has_subgroup or not doom.can_be_named or {worker.rank, witness} & doom.culprits:
            return
        is_named = any(f"rank {rank}" in str(error) for rank in doom.culprits)
        if cause != Cause.HEALTHY:  # A receive from a rank that has closed fails alone.
            is_named = bool(doom.culprits & (absent | late)) and absent <= doom.culprits
        if not is_named:
            self._report(f"wrong blame: {account}, not {set(doom.culprits)}")

    def _check_state(self, worker: Worker) -> None:
        """Holds what a communicator says of itself to what its engine and the controller see."""
        comm = self._counted(worker.comm)
        comm.set_remaining(_HUNG_SECONDS)
        remaining = round(worker.memberships[0].reporter().remaining)
        told = comm.rank, comm.size, comm.cores, remaining, dict(comm.stats())
        if told != (worker.rank, worker.size, None, _HUNG_SECONDS, worker.engine.statistics()):
            self._report(f"wrong state: {worker} gives {told}")

    def _check_slots(self, plan: JobPlan, worker: Worker) -> None:
        """Without loss a job frees its own slots, and only a higher priority evicts it."""
        assert worker.started is not None
        is_quick = worker.now - worker.started < STALE_AFTER_MICROSECONDS / 1e6
        is_top = all(plan.priority >= other.priority for other in self._scenario.jobs)
        worker.sleep(_DRAIN_SECONDS)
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
        memberships = [m for each in self._workers.values() for w in each for m in w.memberships]
        for job in {membership.job for membership in memberships}:
            if job.layout and not job.is_routed:
                counts["job: striped"] += len(job.layout.forest.trees) > 1
            if len(job.domain_ranks) < job.terms.size:
                counts[
                    "job: several shared hosts" if any(job.domains) else "job: one shared host"
                ] += 1
            for switch in simulation.switches.values():
                events.update(switch.events(job.job_id))
        for membership in memberships:
            if hasattr(membership, "engine"):
                engines.update(membership.engine.statistics())
        counts.update({f"switch: {name}": count for name, count in events.items()})
        counts.update({f"engine: {name}": engines[name] for name in _ENGINE_PATHS})
        # The checks in each packet turn a mixed-up sum into a loss, which repair would hide.
        # A switch that has just booted does not know the service address, so all is malformed.
        restarted = any(switch.boots > 1 for switch in simulation.switches.values())
        harm = {
            "malformed": 0 if restarted else events["dropped_malformed"],
            "damaged": engines["packets_damaged"],
            "misdelivered": engines["packets_foreign"] - self._refused() + simulation.misdelivered,
        }
        for name, packets in harm.items():
            if packets and not wires.corrupted:
                self._report(f"{name} packets: {packets}, though none was corrupted")
