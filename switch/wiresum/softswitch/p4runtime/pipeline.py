"""Applies P4Runtime entities to a datapath. It has no I/O."""

from collections.abc import Iterator

from finsy.proto import p4i, p4r, rpc_code

from wiresum import InputError
from wiresum.softswitch.datapath import Datapath
from wiresum.softswitch.p4runtime import values
from wiresum.softswitch.p4runtime.groups import Groups
from wiresum.softswitch.p4runtime.packets import ControllerHeaders
from wiresum.softswitch.p4runtime.status import RefusedError, unimplemented
from wiresum.softswitch.p4runtime.tables import Table, decode_count


class Pipeline:
    """A datapath as P4Runtime sees it, by the ids in the program's P4Info, without a server.

    It reads and writes table entries, default actions, counters and multicast groups. What it
    refuses raises an `InputError`, for which `status.code_of` gives P4Runtime's status code.
    """

    def __init__(self, p4info: p4i.P4Info, datapath: Datapath) -> None:
        self.datapath = datapath
        self.headers = ControllerHeaders(p4info)
        actions = {action.preamble.id: action for action in p4info.actions}
        self._tables = {info.preamble.id: Table(info, actions, datapath) for info in p4info.tables}
        self._counters = {info.preamble.id: info for info in p4info.counters}
        self._groups = Groups(datapath)

    def write(self, update: p4r.Update) -> None:
        """Apply one INSERT, MODIFY or DELETE of a WriteRequest."""
        kind, entity = update.type, update.entity
        if kind not in (p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE):
            raise InputError("an update is an INSERT, a MODIFY or a DELETE")
        match _kind_of(entity):
            case "table_entry":
                self._table(entity.table_entry).write(kind, entity.table_entry)
            case "multicast_group_entry":
                group = entity.packet_replication_engine_entry.multicast_group_entry
                self._groups.write(kind, group)
            case "counter_entry" | "direct_counter_entry" if kind != p4r.Update.MODIFY:
                raise InputError("a counter can only be modified")
            case "counter_entry":
                self._write_counter(entity.counter_entry)
            case "direct_counter_entry":
                counter = entity.direct_counter_entry
                self._table(counter.table_entry).write_counter(counter.table_entry, counter.data)
            case other:
                raise unimplemented(f"writing a {other}")

    def read(self, wanted: p4r.Entity) -> Iterator[p4r.Entity]:
        """Yield the entities that match one entity of a ReadRequest, in which id 0 means all."""
        match _kind_of(wanted):
            case "table_entry":
                for table in values.select(self._tables, wanted.table_entry.table_id, "table"):
                    yield from table.read(wanted.table_entry)
            case "multicast_group_entry":
                group = wanted.packet_replication_engine_entry.multicast_group_entry
                yield from self._groups.read(group)
            case "counter_entry":
                entry = wanted.counter_entry
                for info in values.select(self._counters, entry.counter_id, "counter"):
                    yield from self._read_counter(info, entry)
            case "direct_counter_entry":
                key = wanted.direct_counter_entry.table_entry
                for table in values.select(self._tables, key.table_id, "table"):
                    if key.table_id or table.has_counter:
                        yield from table.read_counters(key)
            case other:
                raise unimplemented(f"reading a {other}")

    def _table(self, entry: p4r.TableEntry) -> Table:
        return values.find(self._tables, entry.table_id, "table")

    def _write_counter(self, entry: p4r.CounterEntry) -> None:
        info = values.find(self._counters, entry.counter_id, "counter")
        count = decode_count(entry.data)
        for index in _indexes(info, entry):
            self.datapath.write_counter(info.preamble.name, index, count)

    def _read_counter(self, info: p4i.Counter, wanted: p4r.CounterEntry) -> Iterator[p4r.Entity]:
        indexes, counter_id = _indexes(info, wanted), info.preamble.id
        counts = self.datapath.read_counters(info.preamble.name, indexes.start, len(indexes))
        for index, count in zip(indexes, counts, strict=True):
            entity = p4r.Entity()
            entry = entity.counter_entry
            entry.counter_id, entry.index.index = counter_id, index
            entry.data.packet_count, entry.data.byte_count = count
            yield entity


def _kind_of(entity: p4r.Entity) -> str:
    kind: str | None = entity.WhichOneof("entity")
    if kind == "packet_replication_engine_entry":
        kind = entity.packet_replication_engine_entry.WhichOneof("type")
    if kind is None:
        raise InputError("the entity is empty")
    return kind


def _indexes(info: p4i.Counter, entry: p4r.CounterEntry) -> range:
    if not entry.HasField("index"):
        return range(info.size)
    index = entry.index.index
    if not 0 <= index < info.size:
        code = rpc_code.INVALID_ARGUMENT if index < 0 else rpc_code.OUT_OF_RANGE
        raise RefusedError(code, f"counter {info.preamble.name} has no index {index}")
    return range(index, index + 1)
