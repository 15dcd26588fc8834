"""A simulated switch: the embedded switch's datapath, with the controller's entries in it."""

from collections.abc import Iterator
from functools import cache, lru_cache

from wiresum import p4
from wiresum.controller.entries import Batch, Change, Entry, Group, Row
from wiresum.softswitch import entries
from wiresum.softswitch.datapath import Datapath
from wiresum.softswitch.program import Program, load_program
from wiresum.softswitch.table import Encoded
from wiresum.testbed.simulator.clock import Clock


@cache
def _program(profile: p4.Profile) -> Program:
    return load_program(profile.json_path.read_bytes())


@cache
def _blank(profile: p4.Profile) -> Datapath:
    return Datapath(_program(profile))


@cache
def _fields(profile: p4.Profile, header: str) -> list[tuple[str, int]]:
    """The names and lengths in bytes of a controller header's fields."""
    fields = _program(profile).model.headers[header].fields
    return [(name, field.width // 8) for name, field in fields.items()]


@lru_cache(maxsize=1 << 17)
def encode(profile: p4.Profile, row: Row) -> Encoded:
    """Checking and encoding an entry costs far more than storing it, so it is done once."""
    match = {
        name: entries.Prefix(*value) if isinstance(value, tuple) else value
        for name, value in row.match
    }
    action = entries.Action(row.action, dict(row.arguments))
    return _blank(profile).table(row.table).encode(match or None, action)


class Switch:
    def __init__(self, name: str, number: int, profile: p4.Profile, clock: Clock) -> None:
        self.name = name
        self.entries: set[Entry] = set()
        self.boots = 0
        self.is_up = False
        self._number = number
        self._profile = profile
        self._clock = clock
        self.boot()

    def boot(self) -> None:
        """Starts with no entries, and with zeroed registers and counters."""
        self._datapath = Datapath(_program(self._profile))
        self._booted_at = self._clock.network.now
        self._clock.network.set_core(self._number, self._datapath.core)
        self.entries = set()
        self.boots += 1
        self.is_up = True

    def halt(self) -> None:
        self._clock.network.set_core(self._number, None)
        self.is_up = False

    def write(self, batch: Batch) -> None:
        core = self._datapath.core
        if replaced := {entry.key for change, entry in batch if change is Change.MODIFY}:
            self.entries = {entry for entry in self.entries if entry.key not in replaced}
        for change, entry in batch:
            if change is Change.DELETE:
                self.entries.remove(entry)
                if isinstance(entry, Group):
                    self._datapath.delete_group(entry.group_id)
                else:
                    core.remove_entry(encode(self._profile, entry)[0])
            else:
                self.entries.add(entry)
                if isinstance(entry, Group):
                    self._datapath.set_group(entry.group_id, sorted(entry.replicas))
                else:
                    core.put_entry(*encode(self._profile, entry))

    def events(self, job_id: int) -> dict[str, int]:
        """What the switch has counted under a job id since it booted."""
        cells = self._datapath.read_counters("job_events", job_id * len(p4.EVENTS), len(p4.EVENTS))
        return {name: cell.packets for name, cell in zip(p4.EVENTS, cells, strict=True)}

    def slots_held(self, job_id: int) -> int:
        return self.ask(p4.Operation.READ_POOL, job=job_id)["held"]

    def slots_in_use(self) -> int:
        return self.ask(p4.Operation.READ_POOL)["in_use"]

    def free_slots(self, job_id: int) -> None:
        pool = self.ask(p4.Operation.READ_POOL, job=job_id)
        for index in range(pool["ever_used"] if pool["held"] else 0):
            if not self.ask(p4.Operation.FREE_SLOT, job=job_id, index=index)["held"]:
                return

    def ask(self, operation: p4.Operation, **request: int) -> dict[str, int]:
        """Sends a packet-out, and returns the fields of the reply."""
        request["operation"] = operation
        fields = _fields(self._profile, "packet_out")
        frame = b"".join(request.get(name, 0).to_bytes(length) for name, length in fields)
        uptime = self._clock.network.now - self._booted_at
        ((_, reply),) = self._datapath.process(p4.CPU_PORT, frame, uptime)
        return dict(self._unpack(reply))

    def _unpack(self, reply: bytes) -> Iterator[tuple[str, int]]:
        start = 0
        for name, length in _fields(self._profile, "packet_in"):
            yield name, int.from_bytes(reply[start : start + length])
            start += length
