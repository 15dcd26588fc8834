"""A simulated switch: the embedded switch's datapath, with the controller's entries in it."""

from functools import cache, lru_cache
from itertools import accumulate, pairwise

from wiresum import p4
from wiresum.controller.core.entries import Batch, Change, Entry, MulticastGroup, TableEntry
from wiresum.softswitch import entries
from wiresum.softswitch._switch import Core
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
def blank_entries(profile: p4.Profile) -> list[Encoded]:
    """What a switch holds when it boots: the default action of each table."""
    declared = _program(profile).model.tables
    tables = [_blank(profile).table(name) for name, table in declared.items() if not table.fixed]
    assert not any(table.entries() for table in tables)
    return [table.encode(None, table.default) for table in tables]


@cache
def _fields(profile: p4.Profile, header: str) -> list[tuple[str, int, int]]:
    """The names of a controller header's fields, and the bytes where they start and end."""
    fields = _program(profile).model.headers[header].fields
    bounds = accumulate((field.width // 8 for field in fields.values()), initial=0)
    return [(name, *pair) for name, pair in zip(fields, pairwise(bounds), strict=True)]


@lru_cache(maxsize=1 << 17)
def encode(profile: p4.Profile, row: TableEntry) -> Encoded:
    """An entry as the core stores it. Checking and encoding are slow, so they are cached."""
    match = {
        name: entries.Prefix(*value) if isinstance(value, tuple) else value
        for name, value in row.match
    }
    action = entries.Action(row.action, dict(row.arguments))
    return _blank(profile).table(row.table).encode(match or None, action)


class Switch:
    """One switch of a simulation. It runs the compiled P4, and takes no time over a packet."""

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
        self._core = Core(_program(self._profile).library)
        for encoded in blank_entries(self._profile):
            self._core.put_entry(*encoded)
        self._booted_at = self._clock.network.now
        self._clock.network.set_core(self._number, self._core)
        self.entries = set()
        self.boots += 1
        self.is_up = True

    def halt(self) -> None:
        """Drops what is queued, and every frame that arrives until `boot`."""
        self._clock.network.set_core(self._number, None)
        self.is_up = False

    def write(self, batch: Batch) -> None:
        """Applies a batch of the controller's changes to tables and multicast groups."""
        core = self._core
        if replaced := {entry.key for change, entry in batch if change is Change.MODIFY}:
            self.entries = {entry for entry in self.entries if entry.key not in replaced}
        for change, entry in batch:
            if change is Change.DELETE:
                self.entries.remove(entry)
                if isinstance(entry, MulticastGroup):
                    core.set_group(entry.group_id, ())
                else:
                    core.remove_entry(encode(self._profile, entry)[0])
            else:
                self.entries.add(entry)
                if isinstance(entry, MulticastGroup):
                    core.set_group(entry.group_id, tuple(sorted(entry.replicas)))
                else:
                    core.put_entry(*encode(self._profile, entry))

    def events(self, job_id: int) -> dict[str, int]:
        """The packets of a job since the switch booted, by their names in `wiresum.p4.EVENTS`."""
        first = _program(self._profile).model.counters["job_events"].first_cell
        cells = self._core.read_counts(first + job_id * len(p4.EVENTS), len(p4.EVENTS))
        packets = memoryview(cells).cast("Q")[::2]
        return dict(zip(p4.EVENTS, packets, strict=True))

    def slots_held(self, job_id: int) -> int:
        """The slots that hold a partial sum of the job now."""
        return self.ask(p4.Operation.READ_POOL, job=job_id)["held"]

    def slots_in_use(self) -> int:
        """The slots that all jobs together hold now."""
        return self.ask(p4.Operation.READ_POOL)["in_use"]

    def ask(self, operation: p4.Operation, **request: int) -> dict[str, int]:
        """Sends a packet-out, and returns the fields of the reply."""
        request["operation"] = operation
        fields = _fields(self._profile, "packet_out")
        frame = b"".join(request.get(name, 0).to_bytes(end - start) for name, start, end in fields)
        uptime = self._clock.network.now - self._booted_at
        ((_, reply),) = self._core.process(p4.CPU_PORT, frame, uptime)
        fields = _fields(self._profile, "packet_in")
        return {name: int.from_bytes(reply[start:end]) for name, start, end in fields}
