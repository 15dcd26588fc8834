"""The controller of a routed network, whose hosts and servers are learned as they join."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from wiresum import InputError
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.core.receipts import Signer
from wiresum.controller.core.routed import REVIEW_SECONDS, RoutedPlane
from wiresum.controller.planning.questions import Question, pose_routed
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.controller.server import requests
from wiresum.controller.server.listening import listening
from wiresum.controller.server.routed_queries import RoutedQueries
from wiresum.controller.server.runtime import Runtime
from wiresum.controller.server.servers import Servers
from wiresum.controller.server.watcher import Watcher
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import Host
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.serving import Security

_IDLE_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class RoutedController:
    """A running controller. `address` has the port that it took."""

    address: str
    sources: tuple[RoutedQueries, Watcher]  # Of its metrics.
    _plane: RoutedPlane

    async def until_idle(self, seconds: float) -> None:
        """Returns once there has been no job, not even a forming one, for this long."""
        seen, since = self._plane.saved_fabric(), time.monotonic()
        while self._plane.jobs or time.monotonic() - since < seconds:
            await asyncio.sleep(_IDLE_POLL_SECONDS)
            # A job that came and went meanwhile has taken an epoch.
            if self._plane.jobs or seen != self._plane.saved_fabric():
                seen, since = self._plane.saved_fabric(), time.monotonic()


@contextlib.asynccontextmanager
async def routed_controller(
    listen: str,
    security: Security,
    *,
    state: Path | None = None,
    policy: str = DEFAULT_POLICY,
    max_priority: int | None = None,
) -> AsyncIterator[RoutedController]:
    """Runs a controller during the block. Its running jobs go on afterwards.

    The arguments are as for `daemon.serve`.
    """
    plane = RoutedPlane(wall_clock=time.time(), policy=policy, max_priority=max_priority)
    with contextlib.closing(StateFile(state)) as file:
        runtime = RoutedRuntime(plane, file, Signer(security.token))
        queries = RoutedQueries(plane, runtime.drivers)
        async with listening(runtime, queries, listen, security) as address:
            yield RoutedController(address, (queries, runtime.watcher), plane)


class RoutedRuntime(Runtime):
    _plane: RoutedPlane

    def __init__(self, plane: RoutedPlane, state: StateFile, signer: Signer) -> None:
        super().__init__(plane, state, signer)
        self._servers = Servers(plane, self.drivers, self._observer, self._publish_soon)
        self._directories: WeakKeyDictionary[ManagedJob, pb.Directory] = WeakKeyDictionary()

    def prepare_to_stop(self) -> None:
        super().prepare_to_stop()
        self._servers.prepare_to_stop()

    def report_paths(self, report: pb.PathReport) -> None:
        lease = report.lease
        job = self.renew(lease)
        self._plane.report_paths(job, lease.rank, report.ranks, report.servers, time.monotonic())
        self._publish_soon()

    def serve(self, request: pb.ServerRequest) -> AsyncGenerator[pb.ServerUpdate]:
        return self._servers.serve(request, self._tasks)

    def _begin(self) -> None:
        self._tasks.create_task(self._review())

    async def _review(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            if self._plane.is_waiting:
                self._plane.review(time.monotonic())
                self._publish()

    def _admit(self, request: pb.JoinRequest) -> ManagedJob:
        if not request.HasField("peer"):
            raise InputError(
                f"rank {request.rank} gave no address, which a controller without a topology "
                "needs: upgrade wiresum on the worker"
            )
        return self._plane.join(
            request.job,
            request.rank,
            requests.terms_of(request),
            peer=requests.peer_of(request.peer, request.host),
            now=time.monotonic(),
            key_digest=requests.digest(request.key),
            machine=request.machine,
        )

    def _install(self, job: ManagedJob) -> None:
        self._start(job)

    def _obstacle(self, job: ManagedJob) -> str:
        return ""

    def _describe_network(self, job: ManagedJob, update: pb.MemberUpdate) -> None:
        routes = self._plane.routes(job)
        update.routes.SetInParent()
        update.routes.sites = routes.sites
        for number, peer, key, site in routes.servers:
            update.routes.servers.add(number=number, peer=vars(peer), key=key, site=site)

    def _introduce(self, job: ManagedJob, update: pb.MemberUpdate) -> None:
        update.directory.CopyFrom(self._directory(job))
        update.directory.key = self._plane.key_of(job)

    def _add_destination(self, host: Host, admission: pb.Admission) -> None:
        pass

    def _question(self, job: ManagedJob, request: pb.PlanRequest) -> Question:
        return pose_routed(self._plane, job, request)

    def _directory(self, job: ManagedJob) -> pb.Directory:
        """Without a key."""
        if job not in self._directories:
            self._directories[job] = pb.Directory(ranks=[pb.Peer(**vars(p)) for p in job.peers])
        return self._directories[job]

    def _publish(self) -> None:
        super()._publish()
        notices = self._plane.take_notices()
        for server, job, key in notices.offers:
            if key is None:
                self._servers.withdraw(server, job)
            else:
                self._servers.offer(server, job, self._directory(job), key)
        for job, message in notices.failures:
            self._observer.announce("failure", message, job.name)
