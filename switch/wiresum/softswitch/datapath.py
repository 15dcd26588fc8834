"""One switch's pipeline and state, without ports."""

from collections.abc import Iterable, Mapping

from wiresum import InputError
from wiresum.softswitch._switch import Core
from wiresum.softswitch.entries import Count, MissingError
from wiresum.softswitch.program import Program
from wiresum.softswitch.table import Table, check_count, check_width, unpack_counts
from wiresum.softswitch.translate.model import TranslationError, reading_json

Members = tuple[tuple[int, int], ...]
_PORT_BITS = 9


class Datapath:
    """One running P4 program, with its tables, counters and multicast groups, and no ports.

        datapath = Datapath(load_program(json_text))
        datapath.table("routes").insert(Entry(match, Action("to_switch", {"port": 2})))
        outputs = datapath.process(1, frame)

    `load_program` is in `softswitch.program`, and `Entry` and `Action` in `softswitch.entries`. It
    starts with zeroed registers and counters, and with the entries that the program declares. What
    it refuses raises an InputError. Use it from one Python thread at a time.
    """

    def __init__(self, program: Program) -> None:
        self._model = program.model
        self._groups: dict[int, Members] = {}
        try:
            self.core = Core(program.library)
            with reading_json():
                self._tables = {
                    name: Table(self.core, table)
                    for name, table in program.model.tables.items()
                    if not table.fixed
                }
        except (OSError, TranslationError) as error:
            raise InputError(f"cannot load the program: {error}") from error
        except MemoryError:
            raise InputError("the program's registers and counters do not fit in memory") from None

    def table(self, name: str) -> Table:
        """The table of this name in the JSON, whose entries can be changed and listed."""
        if name not in self._model.tables:
            raise MissingError(f"the program has no table {name}")
        if name not in self._tables:
            self._tables[name] = Table(self.core, self._model.tables[name])
        return self._tables[name]

    def read_counters(self, name: str, start: int = 0, count: int | None = None) -> list[Count]:
        """Read `count` cells of an indexed counter, or all from `start` on."""
        cells = self._cells(name, start, count)
        return unpack_counts(self.core.read_counts(cells.start, len(cells)))

    def write_counter(self, name: str, index: int, count: Count) -> None:
        """Set the packets and bytes of one cell of an indexed counter."""
        self.core.write_count(self._cells(name, index, 1).start, *check_count(count))

    @property
    def groups(self) -> Mapping[int, Members]:
        """The (port, replica id) pairs of each multicast group."""
        return self._groups

    def set_group(self, group: int, members: Iterable[tuple[int, int]]) -> None:
        """Create or replace a multicast group of (port, replica id) pairs."""
        if not check_width("a multicast group", group, 16):
            raise InputError("multicast group 0 means no multicast")
        checked = tuple(
            (check_width("a port", port, _PORT_BITS), check_width("a replica id", replica_id, 16))
            for port, replica_id in members
        )
        if len(set(checked)) < len(checked):
            raise InputError(f"multicast group {group} lists a replica twice")
        self.core.set_group(group, checked)
        self._groups[group] = checked

    def delete_group(self, group: int) -> None:
        """Delete a multicast group, which must exist."""
        if group not in self._groups:
            raise MissingError(f"there is no multicast group {group}")
        self.core.set_group(group, ())
        del self._groups[group]

    def process(self, port: int, frame: bytes, now_ns: int = 0) -> list[tuple[int, bytes]]:
        """Pass a frame through ingress, empty queues and egress. Returns (port, frame) pairs."""
        check_width("a port", port, _PORT_BITS)
        return self.core.process(port, frame, check_width("a time", now_ns, 64))

    def _cells(self, name: str, start: int, count: int | None) -> range:
        counter = self._model.counters.get(name)
        if counter is None:
            raise MissingError(f"the program has no indexed counter {name}")
        end = counter.size if count is None else start + count
        if not 0 <= start <= end <= counter.size:
            raise InputError(f"counter {name} has {counter.size} cells, not {start} to {end - 1}")
        return range(counter.first_cell + start, counter.first_cell + end)
