"""The runtime of a cabled fabric, whose switches and hosts come from a topology."""

import time
from collections.abc import Awaitable, Callable

from wiresum import InputError, p4
from wiresum.controller.core.jobs import JobState, Layout, ManagedJob
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.receipts import Signer
from wiresum.controller.core.reconciler import OUT_OF_MULTICAST, obstacle
from wiresum.controller.core.reloading import describe_difference
from wiresum.controller.drivers.connection import SwitchAccess
from wiresum.controller.drivers.switches import Switches, check_addresses
from wiresum.controller.planning.questions import Question, pose
from wiresum.controller.server import requests
from wiresum.controller.server.locating import Locator
from wiresum.controller.server.runtime import Runtime, unless_slow
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import Host, Topology
from wiresum.controller.topology.model import LearningTopology
from wiresum.controller.topology.network import name_host, name_link
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import host_and_port


class CabledRuntime(Runtime):
    _plane: ControlPlane

    def __init__(
        self,
        plane: ControlPlane,
        state: StateFile,
        access: SwitchAccess,
        signer: Signer,
        next_topology: Callable[[], Awaitable[Topology]],
    ) -> None:
        """`next_topology` awaits a reload."""
        check_addresses(plane.topology)
        super().__init__(plane, state, signer)
        self._switches = Switches(plane, access, self._on_switch_change, self.drivers)
        self._locator = Locator(plane, self.drivers)
        self._next_topology = next_topology
        self._installing: set[ManagedJob] = set()

    async def join(self, request: pb.JoinRequest) -> ManagedJob:
        # The switches' entries may show forgotten jobs, whose ids a new job should not take.
        async with unless_slow():
            for driver in list(self.drivers.values()):
                await driver.entries_read.wait()
        return await super().join(request)

    async def locate(self, request: pb.LocateRequest) -> pb.Location:
        if not isinstance(self._plane.declared, LearningTopology):
            return await super().locate(request)
        for host in self._plane.declared.hosts:
            if request.host == host.name or request.peer.ip == str(host.ip):
                return pb.Location(host=request.host or host.name)
        if (seen := self._locator.sighting(request)) is None:
            return await self._locator.search(request)
        before = self._plane.learned
        if (host := self._plane.learn(seen)) not in before:
            self._observer.announce("reload", f"host {name_host(host)} was learned")
            self._on_switch_change()
            self._checkpointer.save()
        return pb.Location(host=host.name)

    def _begin(self) -> None:
        self._switches.start(self._tasks)
        self._tasks.create_task(self._reload())

    def _admit(self, request: pb.JoinRequest) -> ManagedJob:
        return self._plane.join(
            request.job,
            request.rank,
            requests.terms_of(request),
            host=request.host if request.HasField("host") else None,
            udp_port=request.udp_port,
            now=time.monotonic(),
            key_digest=requests.digest(request.key),
            machine=request.machine,
        )

    def _install(self, job: ManagedJob) -> None:
        self._installing.add(job)

    def _obstacle(self, job: ManagedJob) -> str:
        return obstacle(self._plane, self.drivers, job)

    def _describe_network(self, job: ManagedJob, update: pb.MemberUpdate) -> None:
        forest = job.placed.forest
        update.admission.unequal_links = _has_unequal_links(self._plane.topology, job.placed)
        update.admission.tree_stripes.extend(map(forest.stripes.index, range(len(forest.trees))))

    def _introduce(self, job: ManagedJob, update: pb.MemberUpdate) -> None:
        pass

    def _add_destination(self, host: Host, admission: pb.Admission) -> None:
        service = (str(self._plane.topology.service_ip), p4.SERVICE_PORT)
        peer = host_and_port(host.gateway) if host.gateway else service
        admission.peer_ip, admission.peer_port = peer

    def _question(self, job: ManagedJob, request: pb.PlanRequest) -> Question:
        return pose(self._plane, job, request)

    async def _reload(self) -> None:
        while True:
            try:
                old, topology = self._plane.topology, await self._next_topology()
                check_addresses(topology)
                self._plane.set_topology(topology)
            except InputError as error:
                self._observer.announce("failure", f"the topology was not reloaded: {error}")
            else:
                self._switches.follow_topology(self._tasks)
                self._observer.forget_removed(set(map(name_link, topology.links)))
                difference = describe_difference(old, self._plane.topology)
                self._observer.announce("reload", f"the topology was reloaded ({difference})")
            self._on_switch_change()

    def _on_switch_change(self) -> None:
        """Starts or refuses the jobs that were waiting for their switches."""
        self._observer.notice_switches()
        self._installing = {job for job in self._installing if job.state is JobState.INSTALLING}
        for job in self._installing:
            if full := [name for name, d in self.drivers.items() if job in d.crowded_out]:
                cause = f"{job.name} was refused: switch {full[0]} is {OUT_OF_MULTICAST}"
                self._observer.announce("failure", cause, job.name)
                self._plane.refuse(job, cause, time.monotonic())
            elif self._obstacle(job):
                self._wake_soon(job)
            else:
                self._start(job)
        self._publish()


def _has_unequal_links(topology: Topology, layout: Layout) -> bool:
    """Whether the job's hosts differ in rate, or a link between its switches is slower."""
    rate, *others = {host.rate for host in layout.domain_hosts}
    return bool(others) or any(
        link.rate and (rate is None or link.rate < rate)
        for link in topology.links
        if link.a in layout.switches and link.b in layout.switches
    )
