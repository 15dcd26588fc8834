"""The P4Runtime RPCs of one switch. Everything runs on one event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, TypeAlias

import grpc
from finsy.proto import U128, p4r, p4r_grpc, rpc_code, rpc_status

from wiresum import Error, InputError
from wiresum.softswitch.datapath import Datapath
from wiresum.softswitch.entries import MissingError
from wiresum.softswitch.p4runtime.arbitration import Arbiter, Outbox
from wiresum.softswitch.p4runtime.pipeline import Pipeline
from wiresum.softswitch.p4runtime.status import RefusedError, code_of, unimplemented
from wiresum.softswitch.ports import MAX_FRAME_BYTES, Ports
from wiresum.softswitch.program import load_program

_API_VERSION = "1.3.0"
_MOST_WAITING_PACKET_INS = 16384
_PACKET_INS_PER_BATCH = 64
_ENTITIES_PER_RESPONSE = 1024
_GRPC_CODES = {code.value[0]: code for code in grpc.StatusCode}

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_Set = p4r.SetForwardingPipelineConfigRequest
_Get = p4r.GetForwardingPipelineConfigRequest


class Service:
    def __init__(self, device_id: int, ports: Ports, server: grpc.aio.Server) -> None:
        self.losses = {"packet_in": 0, "packet_out": 0}
        self._device_id = device_id
        self._ports = ports
        self._arbiter = Arbiter(device_id)
        self._clients: set[Outbox] = set()
        self._config = p4r.ForwardingPipelineConfig()
        self._pipeline: Pipeline | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(ports.cpu_socket, self._pass_packet_ins)
        # The stubs do not allow for streams that write through their context.
        p4r_grpc.add_P4RuntimeServicer_to_server(self, server)  # type: ignore[arg-type]

    def close(self) -> None:
        """End the streams, which would otherwise keep the server from stopping."""
        self.end_streams("the switch is stopping")
        self._loop.remove_reader(self._ports.cpu_socket)

    def end_streams(self, reason: str) -> None:
        for client in self._clients:
            client.put_nowait(RefusedError(rpc_code.UNAVAILABLE, reason))

    async def Capabilities(  # noqa: N802
        self, request: p4r.CapabilitiesRequest, context: _Context
    ) -> p4r.CapabilitiesResponse:
        return p4r.CapabilitiesResponse(p4runtime_api_version=_API_VERSION)

    async def SetForwardingPipelineConfig(  # noqa: N802
        self, request: _Set, context: _Context
    ) -> p4r.SetForwardingPipelineConfigResponse:
        async with _refusals(context):
            self._require_device(request.device_id)
            self._arbiter.require_primary(request)
            if request.action == _Set.RECONCILE_AND_COMMIT:
                raise unimplemented("RECONCILE_AND_COMMIT")
            if request.action in (_Set.VERIFY, _Set.VERIFY_AND_SAVE, _Set.VERIFY_AND_COMMIT):
                pipeline = await _build(request.config)
                if request.action != _Set.VERIFY:
                    # Another controller may have taken over while the program compiled.
                    self._arbiter.require_primary(request)
                    self._config, self._pipeline = request.config, pipeline
            elif request.action != _Set.COMMIT:
                raise InputError("the request has no action")
            if request.action in (_Set.COMMIT, _Set.VERIFY_AND_COMMIT):
                self._ports.run(self._require_pipeline().datapath.core)
        return p4r.SetForwardingPipelineConfigResponse()

    async def GetForwardingPipelineConfig(  # noqa: N802
        self, request: _Get, context: _Context
    ) -> p4r.GetForwardingPipelineConfigResponse:
        async with _refusals(context):
            self._require_device(request.device_id)
            self._require_pipeline()
        response = p4r.GetForwardingPipelineConfigResponse(config=self._config)
        if request.response_type not in (_Get.ALL, _Get.P4INFO_AND_COOKIE):
            response.config.ClearField("p4info")
        if request.response_type not in (_Get.ALL, _Get.DEVICE_CONFIG_AND_COOKIE):
            response.config.ClearField("p4_device_config")
        return response

    async def Write(self, request: p4r.WriteRequest, context: _Context) -> p4r.WriteResponse:  # noqa: N802
        async with _refusals(context):
            self._require_device(request.device_id)
            self._arbiter.require_primary(request)
            pipeline = self._require_pipeline()
            if request.atomicity != p4r.WriteRequest.CONTINUE_ON_ERROR:
                raise unimplemented("atomic writes")
        outcomes = [_apply(pipeline, update) for update in request.updates]
        if refused := [outcome for outcome in outcomes if outcome.canonical_code]:
            message = f"{len(refused)} of {len(outcomes)} updates failed: {refused[0].message}"
            status = rpc_status.Status(code=rpc_code.UNKNOWN, message=message)
            for outcome in outcomes:
                status.details.add().Pack(outcome)
            details = (("grpc-status-details-bin", status.SerializeToString()),)
            await context.abort(grpc.StatusCode.UNKNOWN, message, details)
        return p4r.WriteResponse()

    async def Read(  # noqa: N802
        self, request: p4r.ReadRequest, context: _Context
    ) -> None:
        async with _refusals(context):
            self._require_device(request.device_id)
            pipeline = self._require_pipeline()
            found = [entity for wanted in request.entities for entity in pipeline.read(wanted)]
        for start in range(0, len(found) or 1, _ENTITIES_PER_RESPONSE):
            entities = found[start : start + _ENTITIES_PER_RESPONSE]
            await context.write(p4r.ReadResponse(entities=entities))

    async def StreamChannel(  # noqa: N802
        self, requests: AsyncIterator[p4r.StreamMessageRequest], context: _Context
    ) -> None:
        client = Outbox()
        self._clients.add(client)
        reader = asyncio.create_task(self._read_stream(client, requests))
        try:
            async with _refusals(context):
                while isinstance(item := await client.get(), p4r.StreamMessageResponse):
                    await context.write(item)
                if item:
                    raise item
        finally:
            reader.cancel()
            self._clients.remove(client)
            self._arbiter.leave(client)

    async def _read_stream(
        self, client: Outbox, requests: AsyncIterator[p4r.StreamMessageRequest]
    ) -> None:
        try:
            async for request in requests:
                if request.HasField("arbitration"):
                    self._require_device(request.arbitration.device_id)
                    self._arbiter.bid(client, U128.decode(request.arbitration.election_id))
                elif request.HasField("packet") and not await self._inject(client, request.packet):
                    self.losses["packet_out"] += 1
        except InputError as error:
            client.put_nowait(error)
        finally:
            client.put_nowait(None)

    async def _inject(self, client: Outbox, packet: p4r.PacketOut) -> bool:
        if client is not self._arbiter.primary or self._pipeline is None:
            return False
        try:
            frame = self._pipeline.headers.to_frame(packet)
            await self._loop.sock_sendall(self._ports.cpu_socket, frame)
        except (InputError, OSError):
            return False
        return True

    def _pass_packet_ins(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(_PACKET_INS_PER_BATCH):
                frame = self._ports.cpu_socket.recv(MAX_FRAME_BYTES)
                self.losses["packet_in"] += not self._pass_packet_in(frame)

    def _pass_packet_in(self, frame: bytes) -> bool:
        primary = self._arbiter.primary
        if not primary or primary.qsize() >= _MOST_WAITING_PACKET_INS:
            return False
        try:
            packet = self._require_pipeline().headers.from_frame(frame)
        except InputError:
            return False
        primary.put_nowait(p4r.StreamMessageResponse(packet=packet))
        return True

    def _require_device(self, device_id: int) -> None:
        if device_id != self._device_id:
            raise MissingError(f"this switch is device {self._device_id}, not {device_id}")

    def _require_pipeline(self) -> Pipeline:
        if self._pipeline is None:
            # Clients recognise this case by the message.
            message = "no forwarding pipeline config has been set"
            raise RefusedError(rpc_code.FAILED_PRECONDITION, message)
        return self._pipeline


@contextlib.asynccontextmanager
async def _refusals(context: _Context) -> AsyncIterator[None]:
    try:
        yield
    except InputError as error:
        await context.abort(_GRPC_CODES[code_of(error)], str(error))
    except Error as error:
        await context.abort(grpc.StatusCode.INTERNAL, str(error))


async def _build(config: p4r.ForwardingPipelineConfig) -> Pipeline:
    # A program that has not been seen before takes seconds to compile.
    program = await asyncio.to_thread(load_program, config.p4_device_config)
    try:
        return Pipeline(config.p4info, Datapath(program))
    except MissingError as error:
        raise InputError(f"the P4Info is not this program's: {error}") from error


def _apply(pipeline: Pipeline, update: p4r.Update) -> p4r.Error:
    try:
        pipeline.write(update)
    except InputError as error:
        return p4r.Error(canonical_code=code_of(error), message=str(error))
    return p4r.Error()
