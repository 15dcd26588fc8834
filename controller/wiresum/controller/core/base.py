"""What every control plane does: joins, leases, priorities and slots. It has no I/O and no clock.

Its caller, the daemon or the simulator, repeats three steps:

1. Tell it what has happened, and when: `join`, `renew`, `depart`, `tick`, `set_faults` and so on.
2. Call `take_changes`, which schedules the slots and says which switches and jobs are affected.
3. Read the result with `entries`, `share`, `quota` and `fewest_slots`, and pass it on.

Reading changes nothing, so what is read before step 2 may be incomplete.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Hashable, Iterable
from dataclasses import asdict, dataclass, field
from ipaddress import IPv4Address

from wiresum import ControllerError, InputError, p4
from wiresum.common.algorithm import USEFUL_SLOTS
from wiresum.controller.core import admission, tables
from wiresum.controller.core.activity import RankReport
from wiresum.controller.core.domains import form_domains
from wiresum.controller.core.entries import Entry
from wiresum.controller.core.identifiers import Epochs, JobIds
from wiresum.controller.core.jobs import (
    IDLE_RENEWAL_SECONDS,
    LONGEST_SILENCE_SECONDS,
    JobState,
    ManagedJob,
    Member,
    RankState,
    Terms,
    name_choices,
    protocol_problem,
    watched,
)
from wiresum.controller.core.memory import SwitchMemory
from wiresum.controller.core.scheduler import Scheduler, describer, measure, rank_automatically
from wiresum.controller.core.snapshots import SavedFabric, SavedJob
from wiresum.controller.policies import Share, load_policy
from wiresum.controller.topology import Host, Link
from wiresum.controller.topology.network import Network
from wiresum.rpc.limits import (
    MAX_MACHINE_BYTES,
    MAX_PRIORITY,
    MAX_WINDOW,
    Priority,
    check_job_name,
    check_join,
)

TICK_SECONDS = 2.0
FINISHED_JOBS_KEPT = 64
_ONE_HOST_WINDOW = 64  # More would only leave the processor's cache.


@dataclass
class Changes:
    """What the plane's caller must pass on to switches, ranks and the store."""

    switches: set[str] = field(default_factory=set)  # whose entries changed
    jobs: set[ManagedJob] = field(default_factory=set)  # whose members have news
    records: set[ManagedJob] = field(default_factory=set)  # to be stored again, or forgotten
    routes: set[ManagedJob] = field(default_factory=set)  # whose sites or servers changed


class Plane(ABC):
    """The jobs on one network. A subclass says where their hosts and their switches are."""

    is_routed = False
    network: Network | None = None  # Only a cabled fabric's links are known.
    profile: p4.Profile
    largest_window: int

    def __init__(self, wall_clock: float, policy: str, max_priority: int | None) -> None:
        self.jobs: dict[int, ManagedJob] = {}  # by epoch, oldest first
        self.finished: deque[ManagedJob] = deque(maxlen=FINISHED_JOBS_KEPT)
        self.faults: dict[Link, str] = {}  # the links to avoid, and why
        self.learned: tuple[Host, ...] = ()  # the hosts that have been added to a topology
        self.memory: dict[str, SwitchMemory] = {}
        self.scheduler = Scheduler(load_policy(policy), self.memory)
        self._cap = MAX_PRIORITY if max_priority is None else max_priority
        self._epochs = Epochs(wall_clock)
        self._job_ids = JobIds(p4.JOBS - 1)
        self._changes = Changes()
        self._unscheduled: set[str] = set()
        self._job_entries: dict[str, dict[ManagedJob, frozenset[Entry]]] = {}

    def admit(self, name: str, rank: int, terms: Terms, member: Member, now: float) -> ManagedJob:
        """Adds a rank. The last one completes the job, which is then placed or refused."""
        check_join(job=name, rank=rank, **asdict(terms))
        if not 0 < member.udp_port < 1 << 16:
            raise InputError(f"rank {rank} cannot have UDP port {member.udp_port}")
        if len(member.machine) > MAX_MACHINE_BYTES:
            raise InputError(f"rank {rank} named its machine in over {MAX_MACHINE_BYTES} bytes")
        namesakes = [job for job in self.jobs.values() if job.name == name]
        job = admission.job_to_join(namesakes, rank, terms)
        if job is None:
            job = ManagedJob(name, terms, self._job_ids.take(), self._epochs.take(self.jobs), now)
            job.cap = self._cap
            self.jobs[job.epoch] = job
        job.members[rank] = member
        if len(job.members) == terms.size:
            self._complete(job, now)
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
            # An empty report, such as a new subgroup's, tells a policy nothing.
            if is_first and (report.communicating or report.remaining is not None):
                rank_automatically(job, now)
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
            raise InputError(f"no job {name!r} is running{name_choices(self.jobs.values())}")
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
        """Ages priorities, expires leases, and prompts running jobs to renew.

        Call it every TICK_SECONDS, with the `counters` of contending jobs freshly read. A longer
        gap between two calls counts against no lease.
        """
        running = [job for job in self.jobs.values() if job.state is JobState.RUNNING]
        for job in running:
            measure(job, self.memory, now)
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

    def saved_fabric(self) -> SavedFabric:
        faults = list(self.faults.items())
        return SavedFabric(self._epochs.count, faults, self._job_ids.latest, self.learned)

    def restore_fabric(self, saved: SavedFabric) -> None:
        if saved.epoch_count is not None:
            self._epochs.count = saved.epoch_count
        self._job_ids.latest = saved.latest_job_id
        self.postpone_job_ids(job_id for job_id in range(p4.JOBS) if job_id <= saved.latest_job_id)

    def postpone_job_ids(self, job_ids: Iterable[int]) -> None:
        """Has new jobs take these ids last, since forgotten jobs may yet be restored with them."""
        self._job_ids.postpone(job_ids)

    def restore_job(
        self, saved: SavedJob, *, now: float, wall_clock: float, epoch_count: int = 0
    ) -> ManagedJob:
        """Takes over a running job, with fresh leases, where it is if the topology allows.

        Later epochs come after `epoch_count`.
        """
        if saved.is_routed != self.is_routed:
            raise InputError(
                f"it ran on a {'routed network' if saved.is_routed else 'cabled fabric'}"
            )
        hosts = self._hosts_of(saved)
        domains = saved.domains
        self._job_ids.claim(saved.job_id)
        self._epochs.count = max(self._epochs.count, epoch_count)
        created = now - max(0, wall_clock - saved.created)
        job = ManagedJob(
            saved.name, saved.terms, saved.job_id, saved.epoch, created, JobState.RUNNING
        )
        job.override, job.protocol, job.cap = saved.override, saved.protocol, self._cap
        job.set_domains(domains)
        for rank, (host, old) in enumerate(zip(hosts, saved.members, strict=True)):
            state = RankState.LIVE if old.state is RankState.EXPIRED else old.state
            job.members[rank] = Member(
                host, old.udp_port, now, state, old.key_digest, False, peer=old.peer, site=old.site
            )
        self.jobs[job.epoch] = job
        self.finished = deque(
            (j for j in self.finished if j.epoch != job.epoch), FINISHED_JOBS_KEPT
        )
        self._restore(job, saved, now)
        self._changes.records.add(job)
        return job

    def schedule(self) -> None:
        """Divides the tickets and slots again on the switches where something has changed.

        It is a step of its own so that a batch of changes is judged as a whole: no job takes the
        tickets of one that is about to be restored, and a thousand departures cost one pass.
        """
        if not self._unscheduled:
            return
        describe = describer()
        while self._unscheduled:
            switch = self._unscheduled.pop()
            layouts = {job: job.layout for job in self._job_entries[switch]}
            for job in self.scheduler.schedule(switch, list(layouts), describe):
                self._job_entries[switch][job] = frozenset(self._entries_of(job, switch))
                self._changes.switches.add(switch)
                self._changes.jobs.add(job)
                if job.layout is not layouts[job]:
                    self._on_new_tickets(job)

    @property
    def has_changes(self) -> bool:
        return bool(self._unscheduled) or any(vars(self._changes).values())

    def take_changes(self) -> Changes:
        """Schedules, and hands over what has changed since the last call."""
        self.schedule()
        changes, self._changes = self._changes, Changes()
        return changes

    def entries(self, switch: str) -> frozenset[Entry]:
        """Everything that the switch should hold now."""
        assert switch not in self._unscheduled, "schedule first, or a job may lack its entries"
        return self._common_entries(switch).union(*self._job_entries[switch].values())

    def jobs_on(self, switch: str) -> list[ManagedJob]:
        return list(self._job_entries.get(switch, ()))

    def has_job(self, switch: str, job: ManagedJob) -> bool:
        return job in self._job_entries.get(switch, ())

    def share(self, job: ManagedJob, switch: str) -> Share:
        """What the switch enforces for the job, or did when the job ended."""
        return job.shares.get(switch, Share(job.priority))

    def quota(self, job: ManagedJob, switch: str) -> int:
        """The most slots that the job may hold on a switch."""
        quota = self.share(job, switch).quota
        if job.layout is None or switch not in job.layout.first_tickets:
            return 0
        slots = self.memory[switch].slots if switch in self.memory else 0
        return slots if quota is None else min(slots, quota)

    def blocks(self, job: ManagedJob) -> int:
        """The blocks in each of the job's packets. Memory has no MTU, so it takes the largest."""
        return (p4.JUMBO if job.stays_in_memory else self.profile).blocks

    def suits_raw_halves(self, job: ManagedJob) -> bool:
        """Whether 16-bit floats load its busiest link less as they are than in 32-bit lanes.

        Raw values cross a link once for each rank behind it, and a sum of lanes once for them all.
        """
        count, groups = len(job.domain_ranks), self._behind_trunks(job)
        is_summed_on_the_way = groups or self.fewest_slots(job) >= USEFUL_SLOTS
        in_lanes = 2 if is_summed_on_the_way else 4 * (count - 1) / count
        for group in (*groups, *([domain] for domain in range(count))):
            ranks, owned = (
                sum(len(job.domain_ranks[domain]) for domain in group),
                len(group) / count,
            )
            outward = ranks * (1 - owned) + owned
            inward = (job.terms.size - ranks) * owned + 1 - owned
            if max(outward, inward) >= in_lanes:
                return False
        return True

    @abstractmethod
    def _behind_trunks(self, job: ManagedJob) -> list[Collection[int]]:
        """Each set of the job's domains that reaches the others over a link that they share."""

    @abstractmethod
    def fewest_slots(self, job: ManagedJob) -> int:
        """The slots that the job can count on; 0 if nothing sums for it."""

    @abstractmethod
    def _find_machines(self, job: ManagedJob) -> list[Hashable | None]:
        """Settles the hosts of a complete job. Ranks that get equal answers can share memory."""

    @abstractmethod
    def _place(self, job: ManagedJob, wanted: int, now: float) -> None:
        """Gives a new job its layout, with a window of at most `wanted`."""

    @abstractmethod
    def _hosts_of(self, saved: SavedJob) -> list[Host]:
        """By rank. Raises InputError if the job cannot go on here."""

    @abstractmethod
    def _restore(self, job: ManagedJob, saved: SavedJob, now: float) -> None:
        """Gives a restored job its layout."""

    @abstractmethod
    def _common_entries(self, switch: str) -> frozenset[Entry]:
        """The entries that belong to no job."""

    @abstractmethod
    def _entries_of(self, job: ManagedJob, switch: str) -> Iterable[Entry]: ...

    @abstractmethod
    def _on_new_tickets(self, job: ManagedJob) -> None:
        """The scheduler has given the job tickets, or taken them."""

    @abstractmethod
    def _forget(self, job: ManagedJob) -> None:
        """A job that had a layout has ended."""

    def _settings(self, switch: str, service_ip: IPv4Address) -> Entry:
        evicts = self.scheduler.policy.evicts
        return tables.settings(service_ip, self.memory[switch].slots, evicts=evicts)

    def _complete(self, job: ManagedJob, now: float) -> None:
        try:
            job.set_domains(form_domains(self._find_machines(job)))
        except InputError as error:
            self.refuse(job, f"{job.name} was refused: {error}", now)
            return
        largest = _ONE_HOST_WINDOW if job.stays_in_memory else self.largest_window
        job.state = JobState.INSTALLING
        self._place(job, min(job.terms.window or MAX_WINDOW, largest), now)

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
        self._forget(job)
        for switch in job.layout.forest.switches:
            self._vacate(job, switch)

    def _vacate(self, job: ManagedJob, switch: str) -> None:
        if switch in job.placed.first_tickets:
            self.memory[switch].release(job.placed.first_tickets[switch])
        del self._job_entries[switch][job]
        self._unscheduled.add(switch)
        self._changes.switches.add(switch)
