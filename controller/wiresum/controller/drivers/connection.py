"""One P4Runtime session with one switch, in terms of plain entries."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import finsy
import grpc
from finsy import p4entity
from finsy.proto import U128, p4r, rpc_code

from wiresum import ControllerError, InputError, p4
from wiresum.controller.core.entries import Batch, Change, Entry, MulticastGroup, TableEntry
from wiresum.controller.core.inspection import RefusedGroupsError, Reply
from wiresum.controller.drivers import election
from wiresum.controller.topology import Switch
from wiresum.rpc.channel import socket_path, tls_problem
from wiresum.rpc.credentials import token_metadata
from wiresum.rpc.limits import PROTOCOL

_NOT_PRIMARY = "another controller is its primary"
_HANDSHAKE_SECONDS = 10.0
_REPLY_SECONDS = 2.0
_PACKET_ATTEMPTS = 4
# BMv2 silently drops what does not fit a queue of 64 packets.
_PACKETS_IN_FLIGHT = 32
_UPDATES_PER_WRITE = 500
_PADDING = bytes(16)
_UPDATE_TYPES = {
    Change.INSERT: p4r.Update.INSERT,
    Change.MODIFY: p4r.Update.MODIFY,
    Change.DELETE: p4r.Update.DELETE,
}
# BMv2 gives no better reason than the first for a group that it has no room for.
_NO_ROOM = (finsy.GRPCStatusCode.UNKNOWN, finsy.GRPCStatusCode.RESOURCE_EXHAUSTED)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SwitchAccess(grpc.AuthMetadataPlugin):
    """With an `authority` to trust, switches at a HOST:PORT are reached by TLS, with `token`."""

    authority: bytes | None = None
    token: str | None = field(default=None, repr=False)
    certified_name: str = ""  # what the certificate is for, if not for the address
    tls_advice: str = ""  # replaces the advice about --switch-ca

    def __post_init__(self) -> None:
        if self.token and not self.authority:
            raise InputError("the switches' token is sent only over TLS: add --switch-ca")

    def __call__(
        self, context: grpc.AuthMetadataContext, callback: grpc.AuthMetadataPluginCallback
    ) -> None:
        callback(token_metadata(self.token) if self.token else (), None)

    def credentials(self, address: str) -> finsy.GRPCCredentialsTLS | None:
        if self.authority is None or socket_path(address):
            return None
        return finsy.GRPCCredentialsTLS(
            cacert=self.authority,
            cert=None,
            private_key=None,
            target_name_override=self.certified_name,
            call_credentials=self,
        )


class Connection:
    """A `SwitchConnection` to a real switch. Errors give the cause, but not the switch's name."""

    def __init__(self, switch: Switch, schema: finsy.P4Schema, access: SwitchAccess) -> None:
        assert switch.address is not None
        self._switch = switch
        self._schema = schema
        self._tls_advice = access.tls_advice
        # finsy.Switch hides why a connection failed and waits 10 s to retry; its client does not.
        self._client = finsy.P4Client(
            switch.address, access.credentials(switch.address), wait_for_ready=False
        )
        self._election_id = 0
        self._tags = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Reply]] = {}
        self._sending = asyncio.Lock()
        self._closed = False

    async def open(self, watch: election.PrimaryWatch, *, afresh: bool = False) -> None:
        """Becomes the switch's primary controller, and loads the pipeline unless it is there.

        It takes the switch from another only once `watch`, kept between attempts, finds it gone.
        With `afresh` it loads the pipeline in any case, which empties the tables and the slots.
        """
        await self._client.open(schema=self._schema)
        answer = await self._arbitrate(election.backup_id())
        highest = U128.decode(answer.election_id)
        if answer.status.code == rpc_code.ALREADY_EXISTS and highest >= election.LEAST_PRIMARY_ID:
            if not await self._has_vanished(highest, watch):
                raise ControllerError(_NOT_PRIMARY)
            _log.warning("taking switch %s from a controller that is silent", self._switch.name)
            highest += 1
        _require_primary(await self._arbitrate(max(highest, election.LEAST_PRIMARY_ID)))
        async with self._call():
            if (cookie := await self._cookie()) != self._schema.p4cookie:
                if cookie is not None:
                    message = "replacing the program of switch %s with ours, of protocol %d"
                    _log.warning(message, self._switch.name, PROTOCOL)
                await self._load_pipeline()
            elif afresh:
                await self._load_pipeline()

    async def close(self) -> None:
        self._closed = True
        await self._client.close()

    async def listen(self, on_frame: Callable[[int, bytes], None]) -> None:
        """Until the session fails, hands replies to `ask` and probes to `on_frame`."""
        async with self._call():
            while True:
                message = await self._client.receive()
                if message.HasField("arbitration"):
                    _require_primary(message.arbitration)
                elif message.HasField("packet"):
                    packet = finsy.P4PacketIn.decode(message, self._schema)
                    if packet["operation"] == p4.Operation.SEND_FRAME:
                        on_frame(packet["index"], packet.payload)
                    elif (reply := self._replies.get(packet["tag"])) and not reply.done():
                        reply.set_result(packet.metadata)

    async def send_frame(self, port: int, frame: bytes) -> None:
        await self._send(frame, operation=p4.Operation.SEND_FRAME, tag=0, index=port, job=0)

    async def ask(self, operation: p4.Operation, *, job: int = 0, index: int = 0) -> Reply:
        tag = next(self._tags) % (1 << 32)
        reply = self._replies[tag] = asyncio.Future[Reply]()
        try:
            for _ in range(_PACKET_ATTEMPTS):
                await self._send(_PADDING, tag=tag, operation=operation, job=job, index=index)
                await asyncio.wait([reply], timeout=_REPLY_SECONDS)
                if reply.done():
                    return reply.result()
        finally:
            del self._replies[tag]
        raise ControllerError("it does not answer packet-outs")

    async def ask_each(self, operation: p4.Operation, job: int, count: int) -> AsyncIterator[Reply]:
        for start in range(0, count, _PACKETS_IN_FLIGHT):
            indexes = range(start, min(start + _PACKETS_IN_FLIGHT, count))
            questions = (self.ask(operation, job=job, index=index) for index in indexes)
            for reply in await asyncio.gather(*questions):
                yield reply

    async def read_events(self, job_id: int) -> dict[str, int]:
        first = job_id * len(p4.EVENTS)
        cells = await self.read_counter("job_events", range(first, first + len(p4.EVENTS)))
        return {event: cells[index][0] for index, event in enumerate(p4.EVENTS, first)}

    async def read_entries(self) -> frozenset[Entry]:
        tables = [finsy.P4TableEntry(t.alias) for t in self._schema.tables if t.match_fields]
        return frozenset(map(_plain, await self._read([*tables, finsy.P4MulticastGroupEntry()])))

    async def read_counter(self, name: str, indexes: Iterable[int]) -> dict[int, tuple[int, int]]:
        """Packets and bytes by index."""
        cells = await self._read([finsy.P4CounterEntry(name, index=index) for index in indexes])
        return {cell.index: (cell.packet_count, cell.byte_count) for cell in cells}

    async def write(self, batch: Batch) -> None:
        refused: list[MulticastGroup] = []
        for start in range(0, len(batch), _UPDATES_PER_WRITE):
            part = batch[start : start + _UPDATES_PER_WRITE]
            request = p4r.WriteRequest(
                device_id=self._switch.device_id,
                election_id=U128.encode(self._election_id),
                updates=[
                    p4r.Update(type=_UPDATE_TYPES[change], entity=self._encode(change, entry))
                    for change, entry in part
                ],
            )
            async with self._call():
                try:
                    await self._client.request(request)
                except finsy.P4ClientError as error:
                    if not (groups := _groups_without_room(part, error)):
                        raise
                    refused += groups
        if refused:
            raise RefusedGroupsError(refused)

    async def _send(self, payload: bytes, /, **fields: int) -> None:
        message = finsy.P4PacketOut(payload, **fields).encode_update(self._schema)
        # gRPC ends the whole stream if a task is cancelled while it writes.
        writing = asyncio.create_task(self._write_packet(message))
        writing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(writing)

    async def _write_packet(self, message: p4r.StreamMessageRequest) -> None:
        async with self._sending, self._call(_HANDSHAKE_SECONDS):
            await self._client.send(message)

    async def _arbitrate(self, election_id: int) -> p4r.MasterArbitrationUpdate:
        self._election_id = election_id
        bid = p4r.MasterArbitrationUpdate(
            device_id=self._switch.device_id, election_id=U128.encode(election_id)
        )
        async with self._call(_HANDSHAKE_SECONDS):
            try:
                await self._client.send(p4r.StreamMessageRequest(arbitration=bid))
            except (finsy.P4ClientError, asyncio.InvalidStateError):
                # gRPC loses the cause if a stream is refused before its first write. A call has it.
                await self._client.request(p4r.CapabilitiesRequest())
                raise
            while not (message := await self._client.receive()).HasField("arbitration"):
                pass
        return message.arbitration

    async def _has_vanished(self, primary: int, watch: election.PrimaryWatch) -> bool:
        packet_outs = 0
        async with self._call():
            has_pipeline = await self._cookie() is not None
        if has_pipeline:
            try:
                counts = await self.read_counter("port_received", [p4.CPU_PORT])
            except ControllerError:
                return False  # It runs another program, whose controller is none of ours.
            packet_outs, _ = counts[p4.CPU_PORT]
        return watch.has_vanished(primary, packet_outs, time.monotonic())

    async def _cookie(self) -> int | None:
        request = p4r.GetForwardingPipelineConfigRequest(
            device_id=self._switch.device_id,
            response_type=p4r.GetForwardingPipelineConfigRequest.COOKIE_ONLY,
        )
        try:
            return (await self._client.request(request)).config.cookie.cookie
        except finsy.P4ClientError as error:
            if error.code != finsy.GRPCStatusCode.FAILED_PRECONDITION:
                raise
            return None

    async def _load_pipeline(self) -> None:
        # Under a new pipeline BMv2 forgets its groups but keeps their replicas, and would send
        # each copy twice. A switch with no pipeline refuses the read, and has no groups.
        with contextlib.suppress(ControllerError):
            groups = await self._read([finsy.P4MulticastGroupEntry()])
            await self.write([(Change.DELETE, _plain(group)) for group in groups])
        request = p4r.SetForwardingPipelineConfigRequest(
            device_id=self._switch.device_id,
            election_id=U128.encode(self._election_id),
            action=p4r.SetForwardingPipelineConfigRequest.VERIFY_AND_COMMIT,
            config=self._schema.get_pipeline_config(),
        )
        try:
            await self._client.request(request)
        except finsy.P4ClientError as error:
            if error.code == finsy.GRPCStatusCode.UNAVAILABLE:
                raise
            cause = self._describe(error)
            raise ControllerError(
                f"it refuses the program of protocol {PROTOCOL}: {cause}"
            ) from None

    async def _read(self, patterns: list[Any]) -> list[Any]:
        if not patterns:
            return []
        entities = [pattern.encode(self._schema) for pattern in patterns]
        request = p4r.ReadRequest(device_id=self._switch.device_id, entities=entities)
        async with self._call():
            return [
                p4entity.decode_entity(entity, self._schema)
                async for reply in self._client.request_iter(request)
                for entity in reply.entities
            ]

    def _encode(self, change: Change, entry: Entry) -> p4r.Entity:
        keep = change is not Change.DELETE
        if isinstance(entry, MulticastGroup):
            replicas = sorted(entry.replicas) if keep else []
            group = finsy.P4MulticastGroupEntry(entry.group_id, replicas=replicas)
            return group.encode(self._schema)
        return finsy.P4TableEntry(
            entry.table,
            match=finsy.P4TableMatch(entry.match),
            action=finsy.P4TableAction(entry.action, **dict(entry.arguments)) if keep else None,
            is_default_action=not entry.match,
        ).encode(self._schema)

    @contextlib.asynccontextmanager
    async def _call(self, seconds: float | None = None) -> AsyncIterator[None]:
        """Translates failures. finsy gives unary calls a deadline, so only streams need one."""
        closed = ControllerError(f"the connection to {self._switch.address} closed")
        if self._closed:
            raise closed
        try:
            async with asyncio.timeout(seconds):
                yield
        except asyncio.CancelledError:
            # gRPC cancels the calls of other tasks when the session closes.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise closed from None
        except TimeoutError:
            raise ControllerError(f"no answer from {self._switch.address}") from None
        except finsy.P4ClientError as error:
            raise ControllerError(self._describe(error)) from None
        except (RuntimeError, asyncio.InvalidStateError):
            # How finsy and gRPC report a stream that has ended.
            raise closed from None

    def _describe(self, error: finsy.P4ClientError) -> str:
        if error.code == finsy.GRPCStatusCode.UNAVAILABLE:
            problem = tls_problem(error.message, "--switch-ca")
            problem = problem and (self._tls_advice or problem)
            return problem or f"nothing answers at {self._switch.address}"
        if error.code == finsy.GRPCStatusCode.UNAUTHENTICATED:
            return "it refuses the controller's switch token"
        if error.is_election_id_used:
            return _NOT_PRIMARY
        details = next(iter(error.details.values()), error)
        return f"P4Runtime error {error.code.name}: {details.message}"


def _require_primary(update: p4r.MasterArbitrationUpdate) -> None:
    if update.status.code != rpc_code.OK:
        raise ControllerError(_NOT_PRIMARY)


def _groups_without_room(batch: Batch, error: finsy.P4ClientError) -> list[MulticastGroup]:
    """Empty if anything else went wrong."""
    groups = [
        entry
        for index, (change, entry) in enumerate(batch)
        if isinstance(entry, MulticastGroup) and change is not Change.DELETE
        if index in error.details and error.details[index].canonical_code in _NO_ROOM
    ]
    return groups if len(groups) == len(error.details) else []


def _plain(entity: Any) -> Entry:
    if isinstance(entity, finsy.P4MulticastGroupEntry):
        replicas: Iterable[Any] = entity.replicas
        pairs = ((r, 0) if isinstance(r, int) else (r.port, r.instance) for r in replicas)
        return MulticastGroup(entity.multicast_group_id, frozenset(pairs))
    # P4Runtime leaves out a prefix of length 0, and a row with no match is a default action.
    match = entity.match or {"destination": (0, 0)}
    return TableEntry.of(entity.table_id, match, entity.action.name, **entity.action.args)
