"""One server's sockets, its switch, and the jobs whose tunnels it has open."""

import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass

from wiresum import InputError
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.access import join_address
from wiresum.rpc.identity import make_identity, make_token
from wiresum.rpc.limits import PROTOCOL
from wiresum.rpc.peers import address_of, bind_datagrams
from wiresum.rpc.serving import Security
from wiresum.softswitch import daemon
from wiresum.softswitch.config import Gateway, Port, SwitchConfig

_GATEWAY_PORT = 1

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Pool:
    """A server's memory for aggregation, in bytes or in slots. By default the controller's."""

    memory: int | None = None
    slots: int | None = None


class Summer:
    """`request` offers it to the controller, whose updates go to `begin` and `apply`."""

    def __init__(
        self, controller: str, switch: daemon.RunningSwitch, request: pb.ServerRequest
    ) -> None:
        self.request = request
        self.address = join_address(request.peer.ip, request.peer.udp_port)
        self._controller = controller
        self._switch = switch
        self._number = 0
        self._job_ids: dict[int, int] = {}  # By epoch.

    @property
    def name(self) -> str:
        return self.request.name

    def begin(self, update: pb.ServerUpdate) -> None:
        """Takes a stream's first update, and forgets the jobs that it does not list."""
        # Asking for the same name next time keeps servers from swapping theirs.
        self.request.name, self._number = update.name, update.number
        for epoch in self._job_ids.keys() - {job.epoch for job in update.jobs}:
            self._close(epoch)
        self.apply(update)

    def apply(self, update: pb.ServerUpdate) -> None:
        for epoch in update.ended:
            self._close(epoch)
        for job in update.jobs:
            try:
                self._open(job)
            except (InputError, ValueError, OverflowError) as error:
                # Its ranks get no answer to their pings, and do without this server.
                _log.warning("server %s cannot take job %d: %s", self.name, job.job_id, error)

    def lose_controller(self) -> None:
        """Goes on summing, but keeps no session that could lock out the controller's successor."""
        self._switch.service.end_streams("the server has lost its controller")

    def drops(self) -> dict[str, int]:
        """What it refused or lost, by cause. docs/servers.md explains each."""
        port = self._switch.ports.counts()[str(_GATEWAY_PORT)]
        return {**port["refused"], "socket_full": port["ingress"]["losses"]["socket_full"]}

    def _open(self, job: pb.ServedJob) -> None:
        ranks = [address_of(peer, self._controller) for peer in job.directory.ranks]
        self._switch.ports.open_job(
            _GATEWAY_PORT, job.job_id, job.epoch, self._number, job.directory.key, ranks
        )
        self._job_ids[job.epoch] = job.job_id

    def _close(self, epoch: int) -> None:
        if epoch in self._job_ids:
            self._switch.ports.close_job(_GATEWAY_PORT, self._job_ids.pop(epoch), epoch)


@contextlib.asynccontextmanager
async def summing(controller: str, pool: Pool) -> AsyncIterator[Summer]:
    """A server that listens where `controller` and its workers can reach it, and has no jobs yet.

    Its certificate and token are new, and only the controller is ever told them.
    """
    identity, token = make_identity(), make_token()
    datagrams, peer = bind_datagrams(controller)
    config = SwitchConfig(
        name=peer.host,
        ports=(Port(_GATEWAY_PORT, Gateway(fd=datagrams.fileno())),),
        address=join_address(peer.ip, 0),
    )
    with datagrams:
        async with daemon.running([config], Security(identity=identity, token=token)) as switches:
            switch = switches[config.name]
            request = pb.ServerRequest(
                name=peer.host,
                peer=peer,
                p4runtime_port=int(switch.address.rpartition(":")[2]),
                certificate=identity[1],
                token=token,
                memory=pool.memory,
                slots=pool.slots,
                protocol=PROTOCOL,
            )
            yield Summer(controller, switch, request)
