"""A small synchronous P4Runtime client that builds entities from names and integers."""

import queue
import threading

import grpc
from finsy.proto import U128, p4i, p4r, p4r_grpc, rpc_status
from google.protobuf import text_format

from wiresum.softswitch.p4runtime.values import encode

DEVICE_ID = 1
TIMEOUT = 30


class Stream:
    """A two-way call whose responses, and at last its error if any, land in `inbox`."""

    def __init__(self, method, inbox):
        self._outbox = queue.SimpleQueue()
        self.send = self._outbox.put
        self._call = method(iter(self._outbox.get, None), wait_for_ready=True)
        self._reader = threading.Thread(target=self._read, args=[inbox], daemon=True)
        self._reader.start()

    def _read(self, inbox):
        try:
            for response in self._call:
                inbox.put(response)
        except grpc.RpcError as error:
            inbox.put(error)

    def close(self):
        self.send(None)
        self._call.cancel()
        self._reader.join(TIMEOUT)


def connect(address):
    options = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]
    return grpc.insecure_channel(address, [*options, ("grpc.max_receive_message_length", -1)])


def update_codes(error):
    """The status code of each update in a failed write."""
    details = dict(error.trailing_metadata())["grpc-status-details-bin"]
    outcomes = rpc_status.Status.FromString(details).details
    return [p4r.Error.FromString(outcome.value).canonical_code for outcome in outcomes]


def named(things, name):
    (thing,) = (t for t in things if name in (t.preamble.name, t.preamble.alias))
    return thing


class Client:
    def __init__(self, address, election_id=10):
        self.address = address
        self.channel = connect(address)
        self.stub = p4r_grpc.P4RuntimeStub(self.channel)
        self.inbox = queue.SimpleQueue()
        self.stream = Stream(self.stub.StreamChannel, self.inbox)
        self.credentials = {"device_id": DEVICE_ID, "election_id": U128.encode(election_id)}
        self.stream.send(p4r.StreamMessageRequest(arbitration=self.credentials))
        self.p4info = p4i.P4Info()

    def close(self):
        self.stream.close()
        self.channel.close()

    def receive(self):
        message = self.inbox.get(timeout=TIMEOUT)
        if isinstance(message, Exception):
            raise message
        return message

    def load(self, json_text, p4info_text, *, action="VERIFY_AND_COMMIT", cookie=0):
        """Install a program, with empty tables, groups and registers."""
        p4info = text_format.Parse(p4info_text, p4i.P4Info())
        config = {"p4info": p4info, "p4_device_config": json_text.encode()}
        request = p4r.SetForwardingPipelineConfigRequest(
            action=action, config={**config, "cookie": {"cookie": cookie}}, **self.credentials
        )
        self.stub.SetForwardingPipelineConfig(request, timeout=2 * TIMEOUT)
        self.p4info = p4info

    def write(self, kind, *entities):
        updates = [p4r.Update(type=kind, entity=entity) for entity in entities]
        self.stub.Write(p4r.WriteRequest(updates=updates, **self.credentials), timeout=TIMEOUT)

    def read(self, *entities):
        request = p4r.ReadRequest(device_id=DEVICE_ID, entities=entities)
        return [e for reply in self.stub.Read(request, timeout=TIMEOUT) for e in reply.entities]

    def entry(self, table, match=None, action=None, arguments=None, priority=0, **fields):
        """A key takes an int, (value, prefix length), (value, mask) or (low, high)."""
        info = named(self.p4info.tables, table)
        entry = p4r.TableEntry(table_id=info.preamble.id, priority=priority, **fields)
        keys = {key.name: key for key in info.match_fields}
        entry.match.extend(_field_match(keys[name], value) for name, value in (match or {}).items())
        if action:
            allowed = {reference.id for reference in info.action_refs}
            chosen = named((a for a in self.p4info.actions if a.preamble.id in allowed), action)
            ids = {param.name: param.id for param in chosen.params}
            entry.action.action.action_id = chosen.preamble.id
            for name, value in (arguments or {}).items():
                entry.action.action.params.add(param_id=ids[name], value=encode(value))
        return p4r.Entity(table_entry=entry)

    def insert(self, *args, **fields):
        self.write("INSERT", self.entry(*args, **fields))

    def modify(self, *args, **fields):
        self.write("MODIFY", self.entry(*args, **fields))

    def delete(self, table, match, priority=0):
        self.write("DELETE", self.entry(table, match, priority=priority))

    def set_default(self, table, action=None, arguments=None):
        self.modify(table, {}, action, arguments, is_default_action=True)

    def set_group(self, number, replicas):
        """Create or replace a multicast group of (port, replica id) pairs."""
        try:
            self.write("INSERT", group(number, replicas))
        except grpc.RpcError:
            self.write("MODIFY", group(number, replicas))

    def counter(self, name, index=None, **fields):
        entry = p4r.CounterEntry(counter_id=named(self.p4info.counters, name).preamble.id, **fields)
        if index is not None:
            entry.index.index = index
        return p4r.Entity(counter_entry=entry)

    def counters(self, name, indexes=(None,)):
        """(packets, bytes) of the given cells, or of all."""
        found = self.read(*(self.counter(name, index) for index in indexes))
        return [_count(entity.counter_entry.data) for entity in found]

    def direct_counter(self, table, match, priority=0):
        entry = self.entry(table, match, priority=priority).table_entry
        (found,) = self.read(p4r.Entity(direct_counter_entry={"table_entry": entry}))
        return _count(found.direct_counter_entry.data)

    def header_fields(self, name):
        headers = [h for h in self.p4info.controller_packet_metadata if h.preamble.name == name]
        return headers[0].metadata if headers else []

    def send_packet_out(self, payload, metadata=None):
        ids = {field.name: field.id for field in self.header_fields("packet_out")}
        packet = p4r.PacketOut(payload=payload)
        for name, value in (metadata or {}).items():
            packet.metadata.add(metadata_id=ids[name], value=encode(value))
        self.stream.send(p4r.StreamMessageRequest(packet=packet))


def group(number, replicas=()):
    listed = [{"egress_port": port, "instance": instance} for port, instance in replicas]
    entry = {"multicast_group_id": number, "replicas": listed}
    return p4r.Entity(packet_replication_engine_entry={"multicast_group_entry": entry})


def _count(data):
    return data.packet_count, data.byte_count


def _field_match(key, value):
    kind = p4i.MatchField.MatchType.Name(key.match_type).lower()
    if kind == "lpm":
        parts = {"value": encode(value[0]), "prefix_len": value[1]}
    elif kind == "ternary":
        parts = {"value": encode(value[0]), "mask": encode(value[1])}
    elif kind == "range":
        parts = {"low": encode(value[0]), "high": encode(value[1])}
    else:
        parts = {"value": encode(value)}
    return p4r.FieldMatch(field_id=key.id, **{kind: parts})
