"""The control plane: every decision about jobs, trees and slots. It has no I/O and no clock.

Its caller, the daemon or the simulator, repeats three steps:

1. Tell it what has happened, and when: `join`, `renew`, `depart`, `tick`, `set_faults` and so on.
2. Call `take_changes`, which schedules the slots and says which switches and jobs are affected.
3. Read the result with `entries`, `share`, `quota` and `fewest_slots`, and pass it on.

Reading changes nothing, so what is read before step 2 may be incomplete.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field

from wiresum import ControllerError, InputError, p4
from wiresum.controller.core import admission, tables
from wiresum.controller.core.activity import RankReport
from wiresum.controller.core.domains import form_domains
from wiresum.controller.core.entries import Entry
from wiresum.controller.core.identifiers import Epochs, JobIds
from wiresum.controller.core.jobs import (
    IDLE_RENEWAL_SECONDS,
    LONGEST_SILENCE_SECONDS,
    JobState,
    Layout,
    ManagedJob,
    Member,
    RankState,
    Terms,
    protocol_problem,
    watched,
)
from wiresum.controller.core.memory import SwitchMemory, reserve_tickets
from wiresum.controller.core.placer import Placer
from wiresum.controller.core.reloading import check_jobs_survive
from wiresum.controller.core.scheduler import Scheduler, measure, rank_automatically
from wiresum.controller.core.snapshots import SavedFabric, SavedJob
from wiresum.controller.placement.trees import Forest
from wiresum.controller.policies import DEFAULT_POLICY, Share, load_policy
from wiresum.controller.topology import Link, Topology
from wiresum.controller.topology.network import Network, ends_of
from wiresum.rpc.limits import MAX_MACHINE_BYTES, MAX_WINDOW, Priority, check_job_name, check_join

TICK_SECONDS = 2.0
FINISHED_JOBS_KEPT = 64
_JUMBO_WINDOW = 256
_ONE_HOST_WINDOW = 64  # More would only leave the processor's cache.
_UNPROBED = "unusable: it is new, and no probe has crossed it yet"


@dataclass
class Changes:
    """What the plane's caller must pass on to switches, ranks and the store."""

    switches: set[str] = field(default_factory=set)  # whose entries changed
    jobs: set[ManagedJob] = field(default_factory=set)  # whose members have news
    records: set[ManagedJob] = field(default_factory=set)  # to be stored again, or forgotten


class ControlPlane:
    """The jobs on one fabric, with their trees, tickets and shares of slots."""

    def __init__(
        self,
        topology: Topology,
        *,
        wall_clock: float,
        memory: int | None = None,
        slots: int | None = None,
        policy: str = DEFAULT_POLICY,
    ) -> None:
        """`memory` in bytes, or `slots`, limits each switch. `wall_clock` seeds the epochs."""
        if memory is not None and slots is not None:
            raise InputError("give a switch's memory or its slots, not both")
        if memory is not None and memory < 0:
            raise InputError(f"a switch's memory cannot be {memory} bytes")
        self._limits = memory, slots
        self.jobs: dict[int, ManagedJob] = {}  # by epoch, oldest first
        self.finished: deque[ManagedJob] = deque(maxlen=FINISHED_JOBS_KEPT)
        self.faults: dict[Link, str] = {}  # the links to avoid, and why
        self.memory: dict[str, SwitchMemory] = {}
        self._take_topology(topology)
        self.scheduler = Scheduler(load_policy(policy), self.memory)
        self._epochs = Epochs(wall_clock)
        self._job_ids = JobIds(p4.JOBS - 1)
        self._changes = Changes()

    def join(
        self,
        name: str,
        rank: int,
        terms: Terms,
        *,
        host: str | None,
        udp_port: int,
        now: float,
        key_digest: str = "",
        machine: bytes = b"",
    ) -> ManagedJob:
        """Adds a rank. The last one completes the job, which is then placed or refused.

        Ranks on one host that give the same `machine`, other than none, can share memory.
        """
        check_join(job=name, rank=rank, **asdict(terms))
        if not 0 < udp_port < 1 << 16:
            raise InputError(f"rank {rank} cannot have UDP port {udp_port}")
        if len(machine) > MAX_MACHINE_BYTES:
            raise InputError(f"rank {rank} named its machine in over {MAX_MACHINE_BYTES} bytes")
        named = admission.named_host(self.topology, host)
        member = Member(named, udp_port, now, key_digest=key_digest, machine=machine)
        namesakes = [job for job in self.jobs.values() if job.name == name]
        job = admission.job_to_join(namesakes, rank, terms)
        if job is None:
            job = ManagedJob(name, terms, self._job_ids.take(), self._epochs.take(self.jobs), now)
            self.jobs[job.epoch] = job
        job.members[rank] = member
        if len(job.members) == terms.size:
            self._place(job, now)
        self._changes.jobs.add(job)
        return job

    def start(self, job: ManagedJob, now: float) -> None:
        """Says that the job's switches hold its entries. Its leases begin."""
        job.state = JobState.RUNNING
        for member in job.members.values():
            member.renew(now)
        self._changes.jobs.add(job)
        self._changes.records.add(job)

    def renew(
        self, epoch: int, rank: int, now: float, report: RankReport | None = None
    ) -> ManagedJob:
        """Renews a rank's lease, which also brings back a rank that was silent or thought lost."""
        job = self.jobs.get(epoch)
        member = job.members.get(rank) if job else None
        if job is None or member is None or member.state is RankState.LEFT:
            raise ControllerError(f"rank {rank} holds no lease in epoch {epoch}")
        if problem := protocol_problem(job.protocol):
            raise ControllerError(f"{job.name} cannot go on: {problem}")
        member.renew(now)
        member.connected = True
        if report is not None:
            is_first = member.activity.report is None
            member.activity.take(report)
            if is_first:
                rank_automatically(job)
                self._unscheduled.update(
                    s for s in job.shares if job.is_automatic or job.merges_on(s)
                )
        if member.state is not RankState.LIVE:
            member.state = RankState.LIVE
            self._changes.jobs.add(job)
            self._changes.records.add(job)
        return job

    def refuse(self, job: ManagedJob, cause: str, now: float) -> None:
        """Ends a job that has not started."""
        job.refusal = cause
        self._remove(job, now)

    def named(self, name: str) -> list[ManagedJob]:
        """The unfinished jobs of this name. Raises InputError if there is none."""
        check_job_name(name)
        if not (jobs := [job for job in self.jobs.values() if job.name == name]):
            raise InputError(f"no job {name!r} is running")
        return jobs

    def set_priority(self, name: str, priority: Priority) -> None:
        """Overrides the priority of every unfinished job of this name."""
        for job in self.named(name):
            job.override, job.lifted, job.starving_since = priority, 0, None
            self._unscheduled.update(job.shares)
            self._changes.records.add(job)

    def depart(self, epoch: int, rank: int, state: RankState, now: float) -> None:
        """Marks a rank as LEFT or GONE. The last one to go takes the job with it."""
        job = self.jobs.get(epoch)
        if job is None or rank not in job.members or job.members[rank].state is RankState.LEFT:
            return
        if job.state is JobState.FORMING:
            del job.members[rank]
        else:
            job.members[rank].state = state
            self._changes.records.add(job)
        if job.state is JobState.FORMING or state is RankState.GONE:
            self._changes.jobs.add(job)
        self._remove_if_abandoned(job, now)

    def disconnect(self, epoch: int, rank: int, now: float) -> None:
        """Says that a rank's connection has closed, which as a rule means that it is gone."""
        job = self.jobs.get(epoch)
        if job is None or (member := job.members.get(rank)) is None:
            return
        member.connected = False
        # After so long a silence the connection may have timed out, which proves no death.
        if job.state is not JobState.RUNNING or now - member.renewed < LONGEST_SILENCE_SECONDS:
            self.depart(epoch, rank, RankState.GONE, now)

    def tick(self, now: float) -> None:
        """Rebalances trees, ages priorities, expires leases, and prompts running jobs to renew.

        Call it every TICK_SECONDS, with the `counters` of contending jobs freshly read. A longer
        gap between two calls counts against no lease.
        """
        for moving, forest in self.placer.rebalance(now).items():
            self._move(moving, forest, detour=bool(self.faults))
        running = [job for job in self.jobs.values() if job.state is JobState.RUNNING]
        for job in running:
            measure(job, self.memory)
        for job in watched(running):
            self._changes.jobs.add(job)
            rivals = [j for s in job.shares for j in self._job_entries[s] if j is not job]
            self.scheduler.age(job, rivals, now)
        for job in running:
            self._unscheduled.update(job.shares)
            for member in job.members.values():
                member.check_lease(now)
                if member.present and member.silence >= IDLE_RENEWAL_SECONDS:
                    self._changes.jobs.add(job)
            self._remove_if_abandoned(job, now)

    def set_faults(self, faults: Mapping[Link, str]) -> None:
        """Moves routes and trees off these links, and back onto those that are not among them."""
        healed = bool(self.faults.keys() - faults.keys())
        self.faults = dict(faults)
        self.network.avoid(faults)
        self.placer.reconsider()
        self._fabric_entries.clear()
        self._changes.switches.update(self.memory)
        for job in self.jobs.values():
            if job.layout is not None:
                self._reconsider(job, may_return=healed and job.layout.detour)

    def faults_of(self, job: ManagedJob) -> list[Link]:
        """The faulty links in the job's tree, for which there was no alternative."""
        return self.placer.faults_in(job.layout.forest) if job.layout else []

    def set_topology(self, topology: Topology) -> None:
        """Changes to another topology. An InputError changes nothing.

        Jobs keep whatever still fits of their trees and tickets.
        """
        check_jobs_survive(self.jobs.values(), self.topology, topology)
        known = {ends_of(link): self.faults.get(link) for link in self.topology.links}
        self._take_topology(topology)
        self.faults = {k: why for k in topology.links if (why := known.get(ends_of(k), _UNPROBED))}
        self.network.avoid(self.faults)
        self._changes.switches = set(self.memory)
        for job in self.jobs.values():
            for member in job.members.values():
                member.host = member.host and topology.host_by_name[member.host.name]
            job.counters = {s: counts for s, counts in job.counters.items() if s in self.memory}
            if job.layout is not None:
                self._take_over(job, job.layout)
                self._changes.jobs.add(job)
                self._changes.records.add(job)
        self.finished = deque(filter(self._can_describe, self.finished), FINISHED_JOBS_KEPT)

    def saved_fabric(self) -> SavedFabric:
        return SavedFabric(self._epochs.count, list(self.faults.items()), self._job_ids.latest)

    def restore_fabric(self, saved: SavedFabric) -> None:
        if saved.epoch_count is not None:
            self._epochs.count = saved.epoch_count
        self._job_ids.latest = saved.latest_job_id
        self.postpone_job_ids(job_id for job_id in range(p4.JOBS) if job_id <= saved.latest_job_id)
        links = {ends_of(link): link for link in self.topology.links}
        self.set_faults({links[ends_of(k)]: why for k, why in saved.faults if ends_of(k) in links})

    def postpone_job_ids(self, job_ids: Iterable[int]) -> None:
        """Has new jobs take these ids last, since forgotten jobs may yet be restored with them."""
        self._job_ids.postpone(job_ids)

    def restore_job(
        self, saved: SavedJob, *, now: float, wall_clock: float, epoch_count: int = 0
    ) -> ManagedJob:
        """Takes over a running job, with fresh leases, where it is if the topology allows.

        Later epochs come after `epoch_count`.
        """
        if saved.profile != self.profile.name:
            raise InputError("the MTU has changed")
        hosts = tuple(admission.known_host(self.topology, member.host) for member in saved.members)
        domains = saved.domains
        self._job_ids.claim(saved.job_id)
        self._epochs.count = max(self._epochs.count, epoch_count)
        created = now - max(0, wall_clock - saved.created)
        job = ManagedJob(
            saved.name, saved.terms, saved.job_id, saved.epoch, created, JobState.RUNNING
        )
        job.override, job.protocol = saved.override, saved.protocol
        job.set_domains(domains)
        for rank, (host, old) in enumerate(zip(hosts, saved.members, strict=True)):
            state = RankState.LIVE if old.state is RankState.EXPIRED else old.state
            job.members[rank] = Member(host, old.udp_port, now, state, old.key_digest, False)
        self.jobs[job.epoch] = job
        self.finished = deque(
            (j for j in self.finished if j.epoch != job.epoch), FINISHED_JOBS_KEPT
        )
        self._take_over(job, saved)
        self._changes.records.add(job)
        return job

    def schedule(self) -> None:
        """Divides the tickets and slots again on the switches where something has changed.

        It is a step of its own so that a batch of changes is judged as a whole: no job takes the
        tickets of one that is about to be restored, and a thousand departures cost one pass.
        """
        while self._unscheduled:
            switch = self._unscheduled.pop()
            layouts = {job: job.layout for job in self._job_entries[switch]}
            for job in self.scheduler.schedule(switch, list(layouts)):
                entries = frozenset(tables.job_entries(job, job.placed, switch))
                self._job_entries[switch][job] = entries
                self._changes.switches.add(switch)
                self._changes.jobs.add(job)
                if job.layout is not layouts[job]:
                    self.placer.record(job)
                    self._changes.records.add(job)

    def take_changes(self) -> Changes:
        """Schedules, and hands over what has changed since the last call."""
        self.schedule()
        changes, self._changes = self._changes, Changes()
        return changes

    def entries(self, switch: str) -> frozenset[Entry]:
        """Everything that the switch should hold now."""
        assert switch not in self._unscheduled, "schedule first, or a job may lack its entries"
        if switch not in self._fabric_entries:
            self._fabric_entries[switch] = frozenset(tables.fabric_entries(self.network, switch))
        settings = tables.settings(
            self.topology, self.memory[switch].slots, evicts=self.scheduler.policy.evicts
        )
        return self._fabric_entries[switch].union([settings], *self._job_entries[switch].values())

    def jobs_on(self, switch: str) -> list[ManagedJob]:
        return list(self._job_entries.get(switch, ()))

    def share(self, job: ManagedJob, switch: str) -> Share:
        """What the switch enforces for the job, or did when the job ended."""
        return job.shares.get(switch, Share(job.priority))

    def quota(self, job: ManagedJob, switch: str) -> int:
        """The most slots that the job may hold on a switch."""
        quota = self.share(job, switch).quota
        if job.layout is None or switch not in job.layout.first_tickets:
            return 0
        slots = self.memory[switch].slots
        return slots if quota is None else min(slots, quota)

    def fewest_slots(self, job: ManagedJob) -> int:
        """The job's smallest quota among the switches where it merges; 0 if there are none."""
        return min((self.quota(job, s) for s in job.shares if job.merges_on(s)), default=0)

    def blocks(self, job: ManagedJob) -> int:
        """The blocks in each of the job's packets. Memory has no MTU, so it takes the largest."""
        return (p4.JUMBO if job.stays_in_memory else self.profile).blocks

    def _take_topology(self, topology: Topology) -> None:
        """Builds the network, the memory and the placer anew, with no job on any switch."""
        profile, (memory, slots) = p4.profile_for(topology.mtu), self._limits
        pools = {
            switch.name: SwitchMemory(switch, profile, memory=memory, slots=slots)
            for switch in topology.switches
        }
        self.topology, self.profile = topology, profile
        self.largest_window = _JUMBO_WINDOW if profile is p4.JUMBO else MAX_WINDOW
        self.network = Network(topology)
        self.memory.clear()
        self.memory.update(pools)
        self.placer = Placer(self.network, self.memory)
        self._unscheduled: set[str] = set()
        self._fabric_entries: dict[str, frozenset[Entry]] = {}
        self._job_entries: dict[str, dict[ManagedJob, frozenset[Entry]]] = {
            s: {} for s in self.memory
        }

    def _can_describe(self, job: ManagedJob) -> bool:
        """Whether the present topology has all that a finished job used."""
        hosts = job.placed.domain_hosts
        return (
            all(self.topology.host_by_name.get(host.name) == host for host in hosts)
            and job.counters.keys() <= self.memory.keys()
            and job.placed.forest.fits(self.network, hosts)
        )

    def _place(self, job: ManagedJob, now: float) -> None:
        admission.assign_hosts(self.topology, job, self.jobs.values())
        members = (job.members[rank] for rank in range(job.terms.size))
        machines = [(m.host, m.machine) if m.machine else None for m in members]
        try:
            job.set_domains(form_domains(machines))
        except InputError as error:
            self.refuse(job, f"{job.name} was refused: {error}", now)
            return
        largest = _ONE_HOST_WINDOW if job.stays_in_memory else self.largest_window
        wanted = min(job.terms.window or MAX_WINDOW, largest)
        forest = self.placer.place(job.domain_hosts, wanted, sums=job.sums)
        window, first_tickets = reserve_tickets(
            {switch: self.memory[switch] for switch in forest.switches if job.sums},
            wanted,
        )
        job.state = JobState.INSTALLING
        self._lay_out(job, forest, window, first_tickets, detour=bool(self.faults))

    def _take_over(self, job: ManagedJob, old: Layout | SavedJob) -> None:
        """Lays out a job that was placed under another controller or topology."""
        forest, window, detour = old.forest, old.window, old.detour
        if forest is None or not forest.fits(self.network, job.domain_hosts):
            forest = self.placer.place(job.domain_hosts, window, sums=job.sums)
            detour = bool(self.faults)
        kept = {
            switch: first
            for switch, first in old.first_tickets.items()
            if switch in forest.switches and self.memory[switch].claim(first, window)
        }
        self._lay_out(job, forest, window, kept, detour=detour)

    def _reconsider(self, job: ManagedJob, *, may_return: bool) -> None:
        """Moves a job if new trees cross fewer faults, or no more where it `may_return`."""
        forest, detour = job.placed.forest, job.placed.detour
        if (faults := len(self.placer.faults_in(forest))) or may_return:
            candidate = self.placer.place_again(job)
            if len(self.placer.faults_in(candidate)) < faults + may_return:
                forest, detour = candidate, bool(self.faults)
        self._move(job, forest, detour=detour)

    def _move(self, job: ManagedJob, forest: Forest, *, detour: bool) -> None:
        """A job keeps its epoch and window when it moves, so its ranks see only loss."""
        old, switches = job.placed, set(forest.switches)
        first_tickets = {s: first for s, first in old.first_tickets.items() if s in switches}
        for switch in set(old.forest.switches) - switches:
            self._vacate(job, switch)
        for switch in switches - first_tickets.keys():
            if job.sums and self.memory[switch].has_room(old.window):
                first_tickets[switch] = self.memory[switch].reserve(old.window)
        self._lay_out(job, forest, old.window, first_tickets, detour=detour)
        self._changes.jobs.add(job)
        self._changes.records.add(job)

    def _lay_out(
        self,
        job: ManagedJob,
        forest: Forest,
        window: int,
        first_tickets: dict[str, int],
        *,
        detour: bool,
    ) -> None:
        senders = {node.switch for node in forest.nodes if node.ranks or node.parent is None}
        hosts = job.domain_hosts
        switches = frozenset(forest.switches) | self.network.switches_on_routes(senders, hosts)
        job.layout = Layout(job.hosts, hosts, forest, window, first_tickets, switches, detour)
        self.placer.record(job)
        job.shares = {}
        for switch in forest.switches:
            self._job_entries[switch][job] = frozenset()  # until it is scheduled
        self._unscheduled.update(forest.switches)
        self._changes.switches.update(forest.switches)

    def _remove_if_abandoned(self, job: ManagedJob, now: float) -> None:
        if not any(member.keeps_job_alive for member in job.members.values()):
            self._remove(job, now)

    def _remove(self, job: ManagedJob, now: float) -> None:
        del self.jobs[job.epoch]
        self._job_ids.release(job.job_id)
        job.state, job.ended = JobState.FINISHED, now
        self._changes.jobs.add(job)
        if job.layout is None:
            return
        if not job.refusal:
            self.finished.append(job)
        self._changes.records.add(job)
        self.placer.forget(job)
        for switch in job.layout.forest.switches:
            self._vacate(job, switch)

    def _vacate(self, job: ManagedJob, switch: str) -> None:
        if switch in job.placed.first_tickets:
            self.memory[switch].release(job.placed.first_tickets[switch])
        del self._job_entries[switch][job]
        self._unscheduled.add(switch)
        self._changes.switches.add(switch)
