"""Table entries, default actions and direct counters."""

from collections.abc import Hashable, Iterator, Mapping

from finsy.proto import p4i, p4r, rpc_code

from wiresum import InputError
from wiresum.softswitch.datapath import Datapath
from wiresum.softswitch.entries import Action, ConstantError, Count, Entry, Match, MissingError
from wiresum.softswitch.p4runtime import values
from wiresum.softswitch.p4runtime.matches import MatchFormat
from wiresum.softswitch.p4runtime.status import RefusedError, unimplemented


class Table:
    """One table of a datapath, as P4Runtime sees it."""

    def __init__(
        self, info: p4i.Table, actions: Mapping[int, p4i.Action], datapath: Datapath
    ) -> None:
        self._info = info
        self._name = info.preamble.name
        self._table = datapath.table(self._name)
        self._matches = MatchFormat(info)
        self._scopes = {reference.id: reference.scope for reference in info.action_refs}
        self._actions = {number: values.find(actions, number, "action") for number in self._scopes}
        self._by_name = {action.preamble.name: action for action in self._actions.values()}
        self.has_counter = any(
            number >> 24 == p4i.P4Ids.DIRECT_COUNTER for number in info.direct_resource_ids
        )
        # What controllers store with an entry, to read back later.
        self._notes: dict[Hashable, tuple[bytes, int]] = {}

    def write(self, kind: p4r.Update.Type.ValueType, entry: p4r.TableEntry) -> None:
        if entry.HasField("meter_config"):
            raise InputError(f"table {self._name} has no meter")
        if entry.idle_timeout_ns or entry.HasField("time_since_last_hit"):
            raise InputError(f"table {self._name} has no idle timeout")
        if entry.is_default_action:
            self._write_default(kind, entry)
            return
        match = self._matches.decode(entry)
        identity = _identity(match, entry.priority)
        if kind == p4r.Update.DELETE:
            self._table.delete(match, entry.priority)
            self._notes.pop(identity, None)
            return
        if entry.HasField("counter_data"):
            self._require_counter()
            decode_count(entry.counter_data)  # A write that is refused must change nothing.
        action = self._decode_action(entry.action, barred=p4i.ActionRef.DEFAULT_ONLY)
        write = self._table.insert if kind == p4r.Update.INSERT else self._table.modify
        write(Entry(match, action, entry.priority))
        self._keep_notes(identity, entry)
        if entry.HasField("counter_data"):
            self.write_counter(entry, entry.counter_data)

    def read(self, wanted: p4r.TableEntry) -> Iterator[p4r.Entity]:
        if wanted.is_default_action:
            entity = p4r.Entity()
            entity.table_entry.is_default_action = True
            self._describe(entity.table_entry, self._table.default, None)
            yield entity
            return
        for found in self._select(wanted):
            entity = p4r.Entity()
            entry = entity.table_entry
            self._identify(entry, found)
            self._describe(entry, found.action, _identity(found.match, found.priority))
            if self.has_counter and wanted.HasField("counter_data"):
                self._fill_count(entry.counter_data, found)
            yield entity

    def write_counter(self, entry: p4r.TableEntry, data: p4r.CounterData) -> None:
        self._require_counter(entry)
        self._table.write_counter(self._matches.decode(entry), entry.priority, decode_count(data))

    def read_counters(self, wanted: p4r.TableEntry) -> Iterator[p4r.Entity]:
        self._require_counter(wanted)
        for found in self._select(wanted):
            entity = p4r.Entity()
            self._identify(entity.direct_counter_entry.table_entry, found)
            self._fill_count(entity.direct_counter_entry.data, found)
            yield entity

    def _write_default(self, kind: p4r.Update.Type.ValueType, entry: p4r.TableEntry) -> None:
        if kind != p4r.Update.MODIFY or entry.match or entry.priority:
            raise InputError("a default action is set by MODIFY, with no match and no priority")
        if self._info.const_default_action_id:
            raise ConstantError(f"the default action of table {self._name} is const")
        if entry.HasField("counter_data"):
            self._require_counter(entry)
        action = None
        if entry.HasField("action"):
            action = self._decode_action(entry.action, barred=p4i.ActionRef.TABLE_ONLY)
        self._table.set_default(action)
        self._keep_notes(None, entry)

    def _select(self, wanted: p4r.TableEntry) -> list[Entry]:
        entries = self._table.entries()
        if not wanted.match:
            return entries
        match = self._matches.decode(wanted)
        entries = [e for e in entries if e.match == match and e.priority == wanted.priority]
        if not entries:
            raise MissingError(f"table {self._name} has no such entry")
        return entries

    def _decode_action(self, given: p4r.TableAction, barred: int) -> Action:
        if given.WhichOneof("type") != "action":
            raise InputError(f"an entry of table {self._name} needs a direct action")
        info = values.find(self._actions, given.action.action_id, f"action of table {self._name}")
        name = info.preamble.name
        if self._scopes[info.preamble.id] == barred:
            scope = "the default" if barred == p4i.ActionRef.DEFAULT_ONLY else "entries"
            raise RefusedError(rpc_code.PERMISSION_DENIED, f"action {name} is only for {scope}")
        data = {param.param_id: param.value for param in given.action.params}
        if len(given.action.params) != len(info.params) or any(
            param.id not in data for param in info.params
        ):
            names = ", ".join(param.name for param in info.params) or "no parameters"
            raise InputError(f"action {name} takes {names}")
        arguments = {p.name: values.decode(data[p.id], p.bitwidth, p.name) for p in info.params}
        return Action(name, arguments)

    def _keep_notes(self, identity: Hashable, entry: p4r.TableEntry) -> None:
        if entry.metadata or entry.controller_metadata:
            self._notes[identity] = entry.metadata, entry.controller_metadata
        else:
            self._notes.pop(identity, None)

    def _identify(self, entry: p4r.TableEntry, found: Entry) -> None:
        entry.table_id = self._info.preamble.id
        entry.priority = found.priority
        self._matches.encode(found.match, entry)

    def _describe(self, entry: p4r.TableEntry, action: Action | None, identity: Hashable) -> None:
        entry.table_id = self._info.preamble.id
        entry.metadata, entry.controller_metadata = self._notes.get(identity, (b"", 0))
        if action and action.name in self._by_name:
            info = self._by_name[action.name]
            entry.action.action.action_id = info.preamble.id
            for param in info.params:
                value = values.encode(action.arguments[param.name])
                entry.action.action.params.add(param_id=param.id, value=value)

    def _fill_count(self, data: p4r.CounterData, found: Entry) -> None:
        data.packet_count, data.byte_count = self._table.read_counter(found.match, found.priority)

    def _require_counter(self, entry: p4r.TableEntry | None = None) -> None:
        if not self.has_counter:
            raise InputError(f"table {self._name} has no direct counter")
        if entry and entry.is_default_action:
            raise unimplemented("the direct counter of a default action")


def decode_count(data: p4r.CounterData) -> Count:
    if data.packet_count < 0 or data.byte_count < 0:
        raise InputError("a count cannot be negative")
    return Count(data.packet_count, data.byte_count)


def _identity(match: Match, priority: int) -> Hashable:
    return frozenset(match.items()), priority
