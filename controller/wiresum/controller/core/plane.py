"""The control plane of a cabled fabric: its hosts, its links and the trees of its jobs."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from wiresum import InputError, p4
from wiresum.controller.core import admission, learning, tables
from wiresum.controller.core.base import FINISHED_JOBS_KEPT, Plane
from wiresum.controller.core.entries import Entry
from wiresum.controller.core.jobs import Layout, ManagedJob, Member, Terms, occupied_hosts
from wiresum.controller.core.memory import SwitchMemory, reserve_tickets
from wiresum.controller.core.placer import Placer
from wiresum.controller.core.reloading import check_jobs_survive
from wiresum.controller.core.snapshots import SavedFabric, SavedJob
from wiresum.controller.placement.trees import Forest
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.controller.topology import Host, Link, Topology
from wiresum.controller.topology.model import LearningTopology
from wiresum.controller.topology.network import Network, ends_of, name_host
from wiresum.rpc.limits import MAX_WINDOW

_JUMBO_WINDOW = 256
_UNPROBED = "unusable: it is new, and no probe has crossed it yet"


class ControlPlane(Plane):
    """The jobs on one fabric, with their trees, tickets and shares of slots."""

    network: Network

    def __init__(
        self,
        topology: Topology,
        *,
        wall_clock: float,
        memory: int | None = None,
        slots: int | None = None,
        policy: str = DEFAULT_POLICY,
        max_priority: int | None = None,
    ) -> None:
        """`memory` in bytes, or `slots`, limits each switch. `wall_clock` seeds the epochs."""
        if memory is not None and slots is not None:
            raise InputError("give a switch's memory or its slots, not both")
        if memory is not None and memory < 0:
            raise InputError(f"a switch's memory cannot be {memory} bytes")
        super().__init__(wall_clock, policy, max_priority)
        self._limits = memory, slots
        self.declared = topology  # without the hosts that have been learned
        self._take_topology(topology)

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
        """As `admit`. Ranks on one host with the same `machine`, other than none, share memory."""
        named = admission.named_host(self.topology, host)
        member = Member(named, udp_port, now, key_digest=key_digest, machine=machine)
        return self.admit(name, rank, terms, member, now)

    def tick(self, now: float) -> None:
        """Also rebalances the trees."""
        for moving, forest in self.placer.rebalance(now).items():
            self._move(moving, forest, detour=bool(self.faults))
        super().tick(now)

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

        Jobs keep whatever still fits of their trees and tickets. Learned hosts stay if they fit.
        """
        self._change_topology(topology, self.learned)

    def learn(self, seen: learning.Sighting) -> Host:
        """Adds or corrects a host, in place of any idle ones that had its port or its addresses."""
        if not isinstance(self.declared, LearningTopology):
            raise InputError("the topology lists every host, so none is learned")
        host = learning.identify(self.declared, self.learned, seen)
        if host not in self.learned:
            outdated = {old.name for old in self.learned if learning.clash(old, host)}
            for name, job in occupied_hosts(self.jobs.values()):
                if name in outdated:
                    old = self.topology.host_by_name[name]
                    raise InputError(
                        f"host {name_host(host)} clashes with host {name_host(old)}, "
                        f"on which job {job.name!r} runs"
                    )
            kept = [old for old in self.learned if old.name not in outdated]
            self._change_topology(self.declared, [*kept, host])
        return host

    def restore_fabric(self, saved: SavedFabric) -> None:
        super().restore_fabric(saved)
        self._recall(saved.learned)
        links = {ends_of(link): link for link in self.topology.links}
        self.set_faults({links[ends_of(k)]: why for k, why in saved.faults if ends_of(k) in links})

    def fewest_slots(self, job: ManagedJob) -> int:
        """The job's smallest quota among the switches where it merges; 0 if there are none."""
        return min((self.quota(job, s) for s in job.shares if job.merges_on(s)), default=0)

    def _behind_trunks(self, job: ManagedJob) -> list[Collection[int]]:
        return [node.below for node in job.placed.forest.nodes if node.parent is not None]

    def _hosts_of(self, saved: SavedJob) -> list[Host]:
        if saved.profile != self.profile.name:
            raise InputError("the MTU has changed")
        self._recall(saved.learned)
        return [admission.known_host(self.topology, member.host) for member in saved.members]

    def _recall(self, hosts: Sequence[Host]) -> None:
        """Takes in the hosts that an earlier controller learned, unless this one knows better."""
        if any(host.name not in self.topology.host_by_name for host in hosts):
            self._change_topology(self.declared, [*self.learned, *hosts])

    def _restore(self, job: ManagedJob, saved: SavedJob, now: float) -> None:
        self._take_over(job, saved)

    def _common_entries(self, switch: str) -> frozenset[Entry]:
        if switch not in self._fabric_entries:
            self._fabric_entries[switch] = frozenset(tables.fabric_entries(self.network, switch))
        return self._fabric_entries[switch] | {self._settings(switch, self.topology.service_ip)}

    def _entries_of(self, job: ManagedJob, switch: str) -> Iterable[Entry]:
        yield from tables.job_entries(job, job.placed, switch)
        yield from tables.link_entries(job, switch, evicts=self.scheduler.policy.evicts)

    def _on_new_tickets(self, job: ManagedJob) -> None:
        self.placer.record(job)
        self._changes.records.add(job)

    def _forget(self, job: ManagedJob) -> None:
        self.placer.forget(job)

    def _change_topology(self, declared: Topology, learned: Iterable[Host]) -> None:
        topology = learning.with_hosts(declared, learned)
        check_jobs_survive(self.jobs.values(), self.topology, topology)
        known = {ends_of(link): self.faults.get(link) for link in self.topology.links}
        self._take_topology(topology)
        self.declared, self.learned = declared, topology.hosts[len(declared.hosts) :]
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

    def _take_topology(self, topology: Topology) -> None:
        """Builds the network, the memory and the placer anew, with no job on any switch."""
        profile, (memory, slots) = p4.profile_for(topology.mtu), self._limits
        switches = topology.switches
        if not self.scheduler.policy.sums_above_racks:
            racks = {host.switch for host in topology.hosts}
            switches = tuple(
                s if s.name in racks else replace(s, aggregate=False) for s in switches
            )
        pools = {
            switch.name: SwitchMemory(switch, profile, memory=memory, slots=slots)
            for switch in switches
        }
        self.topology, self.profile = topology, profile
        self.largest_window = _JUMBO_WINDOW if profile is p4.JUMBO else MAX_WINDOW
        self.network = Network(topology)
        self.memory.clear()
        self.memory.update(pools)
        self.placer = Placer(self.network, self.memory)
        self._unscheduled.clear()
        self._fabric_entries: dict[str, frozenset[Entry]] = {}
        self._job_entries = {switch: {} for switch in self.memory}

    def _can_describe(self, job: ManagedJob) -> bool:
        """Whether the present topology has all that a finished job used."""
        hosts = job.placed.domain_hosts
        return (
            all(self.topology.host_by_name.get(host.name) == host for host in hosts)
            and job.counters.keys() <= self.memory.keys()
            and job.placed.forest.fits(self.network, hosts)
        )

    def _find_machines(self, job: ManagedJob) -> list[Hashable | None]:
        admission.assign_hosts(self.topology, job, self.jobs.values())
        return [(m.host, m.machine) if m.machine else None for _, m in sorted(job.members.items())]

    def _place(self, job: ManagedJob, wanted: int, now: float) -> None:
        forest = self.placer.place(job.domain_hosts, wanted, sums=job.sums)
        summing = sorted(forest.shared_switches) if job.sums else []
        wanted = self.scheduler.choose_window(job, wanted, {s: self.jobs_on(s) for s in summing})
        if wanted < len(forest.stripes):
            forest = self.placer.place(job.domain_hosts, wanted, sums=job.sums)
        window, first_tickets = reserve_tickets(
            {switch: self.memory[switch] for switch in forest.switches if job.sums},
            wanted,
        )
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
