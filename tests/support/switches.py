"""Drives the embedded switch or BMv2 a frame at a time, without root and without sleeping.

`send` and `packet_out` return everything that the frame caused, ordered by port.
"""

import contextlib
import json
import shutil
import subprocess
import tempfile
from typing import NamedTuple

import grpc
import pytest
from finsy.proto import p4r
from google.protobuf import descriptor_pb2, message_factory

from support.p4client import DEVICE_ID, TIMEOUT, Client, Stream, connect, group
from support.polling import eventually
from wiresum.p4 import CPU_PORT
from wiresum.softswitch.config import Port, SwitchConfig, Tunnel
from wiresum.softswitch.launch import SwitchProcess, bind_udp

MTU = 9000
HAVE_BMV2 = shutil.which("simple_switch_grpc") is not None
needs_bmv2 = pytest.mark.skipif(not HAVE_BMV2, reason="simple_switch_grpc is not installed")
TARGETS = ["embedded", pytest.param("bmv2", marks=needs_bmv2)]


class Output(NamedTuple):
    """A frame, or on the CPU port a packet-in's payload and its metadata by name."""

    port: int
    frame: bytes
    metadata: dict


@contextlib.contextmanager
def start_switch(target, ports=range(1, 7)):
    """A switch with no program, and this client as its primary controller."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="wiresum-"))
        kind = {"embedded": _Embedded, "bmv2": _Bmv2}[target]
        yield kind(list(ports), folder, stack)


class _Switch(Client):
    def __init__(self, address, stack):
        super().__init__(address)
        stack.callback(self.close)
        assert self.receive().HasField("arbitration")

    def _next_output(self):
        """Arbitration messages are passed over."""
        while isinstance(message := self.receive(), p4r.StreamMessageResponse):
            if message.HasField("packet"):
                names = {field.id: field.name for field in self.header_fields("packet_in")}
                items = message.packet.metadata
                metadata = {names[item.metadata_id]: int.from_bytes(item.value) for item in items}
                return Output(CPU_PORT, message.packet.payload, metadata)
        return Output(message.port, message.packet, {})


class _Embedded(_Switch):
    """The switch's own counts say when a frame has passed, and how many it caused."""

    def __init__(self, ports, folder, stack):
        self._peers, wired = {}, []
        for number in ports:
            inner, peer = (stack.enter_context(bind_udp()) for _ in range(2))
            peer.connect(inner.getsockname())
            peer.settimeout(TIMEOUT)
            self._peers[number] = peer
            wired.append(Port(number, Tunnel(fd=inner.fileno(), peer_port=peer.getsockname()[1])))
        config = SwitchConfig(name="s", ports=tuple(wired), address=f"unix:{folder}/p4", mtu=MTU)
        self.process = stack.enter_context(SwitchProcess([config]))
        super().__init__(self.process.wait_ready()["s"], stack)
        self._counted = self._counts()

    def send(self, port, frame):
        self._peers[port].send(frame)
        return self._collect(port)

    def packet_out(self, payload, metadata=None):
        self.send_packet_out(payload, metadata)
        return self._collect(CPU_PORT)

    def _counts(self):
        return {int(port): both for port, both in self.process.counts()["s"]["ports"].items()}

    def _collect(self, source):
        before = self._counted

        def has_passed():
            self._counted = self._counts()
            return self._counted[source]["ingress"] != before[source]["ingress"]

        eventually(has_passed, TIMEOUT, interval=0.0005)
        return [
            self._next_output() if port == CPU_PORT else Output(port, self._read(port), {})
            for port, both in sorted(self._counted.items())
            for _ in range(both["egress"]["frames"] - before[port]["egress"]["frames"])
        ]

    def _read(self, port):
        return self._peers[port].recv(65535)


class _Bmv2(_Switch):
    """BMv2 keeps each port's frames in order, so a marker sent to all ports follows the last.

    The marker is longer than any real frame. A step added before each pipeline floods frames of
    that length and keeps them from the program.
    """

    _MARKER = bytes(MTU + 1000) + b"end of the outputs"
    _MARKER_GROUP = 32767

    def __init__(self, ports, folder, stack):
        self._ports = {*ports, CPU_PORT}
        command = ["simple_switch_grpc", "--no-p4", "--device-id", str(DEVICE_ID), "--"]
        command += ["--cpu-port", str(CPU_PORT), "--grpc-server-addr", f"unix:{folder}/p4"]
        command += ["--dp-grpc-server-addr", f"unix:{folder}/frames"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder)
        stack.enter_context(process)
        stack.callback(process.kill)
        super().__init__(f"unix:{folder}/p4", stack)
        method = stack.enter_context(connect(f"unix:{folder}/frames")).stream_stream(
            "/p4.bm.DataplaneInterface/PacketStream", _Frame.SerializeToString, _Frame.FromString
        )
        self._frames = None
        self._open_frames = lambda: Stream(method, self.inbox)

    def close(self):
        if self._frames:
            self._frames.close()
        super().close()

    def load(self, json_text, p4info_text, **options):
        # A new program makes BMv2 forget its multicast groups, yet their replicas live on.
        if self._frames:
            self.write("DELETE", *self.read(group(0)))
        super().load(self._with_marker_steps(json_text), p4info_text, **options)
        self.set_group(self._MARKER_GROUP, [(port, 0) for port in self._ports])
        if not self._frames:
            eventually(self._accepts_frames, TIMEOUT)

    def _accepts_frames(self):
        """BMv2 refuses the stream for a moment after its first program. A marker proves it open."""
        self._frames = self._open_frames()
        try:
            self.send(min(self._ports), b"")
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            self._frames.close()
            return False
        return True

    def send(self, port, frame):
        for packet in frame, self._MARKER:
            self._frames.send(_Frame(device_id=DEVICE_ID, port=port, packet=packet))
        return self._collect()

    def packet_out(self, payload, metadata=None):
        self.send_packet_out(payload, metadata)
        self.send_packet_out(self._MARKER)
        return self._collect()

    def _collect(self):
        outputs, unfinished = [], set(self._ports)
        while unfinished:
            output = self._next_output()
            if output.frame.endswith(self._MARKER[-32:]):
                unfinished.remove(output.port)
            elif output.port in self._ports:
                outputs.append(output)
        return sorted(outputs, key=lambda output: output.port)

    def _with_marker_steps(self, json_text):
        program = json.loads(json_text)
        unused_id = 1 << 20
        flood = [_field("mcast_grp"), {"type": "hexstr", "value": hex(self._MARKER_GROUP)}]
        primitives = [{"op": "assign", "parameters": flood}]
        action = {"name": "flood", "id": unused_id, "runtime_data": [], "primitives": primitives}
        program["actions"].append(action)
        pipelines = {pipeline["name"]: pipeline for pipeline in program["pipelines"]}
        default = {"action_id": unused_id, "action_const": True, "action_data": []}
        pipelines["ingress"]["tables"].append(
            {"name": "flood", "id": unused_id, "key": [], "match_type": "exact", "type": "simple"}
            | {"max_size": 1, "with_counters": False, "support_timeout": False}
            | {"direct_meters": None, "action_ids": [unused_id], "actions": ["flood"]}
            | {"base_default_next": None, "next_tables": {"flood": None}}
            | {"default_entry": {**default, "action_entry_const": True}}
        )
        length = {"type": "hexstr", "value": hex(len(self._MARKER))}
        is_marker = {"op": ">=", "left": _field("packet_length"), "right": length}
        for number, (name, step) in enumerate([("ingress", "flood"), ("egress", None)]):
            pipeline = pipelines[name]
            pipeline["conditionals"].append(
                {"name": f"marker_{name}", "id": unused_id + number}
                | {"expression": {"type": "expression", "value": is_marker}}
                | {"true_next": step, "false_next": pipeline["init_table"]}
            )
            pipeline["init_table"] = f"marker_{name}"
        return json.dumps(program)


def _field(name):
    return {"type": "field", "value": ["standard_metadata", name]}


def _frame_message():
    """What BMv2's data-plane service takes and returns in place of interfaces."""
    schema = descriptor_pb2.FileDescriptorProto(name="bmv2_frame.proto", syntax="proto3")
    message = schema.message_type.add(name="Frame")
    message.field.add(name="device_id", number=2, type="TYPE_UINT64")
    message.field.add(name="port", number=3, type="TYPE_UINT32")
    message.field.add(name="packet", number=4, type="TYPE_BYTES")
    return message_factory.GetMessages([schema])["Frame"]


_Frame = _frame_message()
