"""One table of a datapath: checks entries, and encodes them as native/table.h wants them."""

import struct
from array import array
from collections.abc import Iterable, Iterator

from wiresum import InputError
from wiresum.softswitch._switch import Core
from wiresum.softswitch.entries import (
    Action,
    Between,
    ConstantError,
    Count,
    Entry,
    ExistsError,
    FullError,
    Masked,
    Match,
    MissingError,
    Prefix,
)
from wiresum.softswitch.translate import model
from wiresum.softswitch.translate.definitions import split_limbs

_EntryName = tuple[int, bytes, int]
Encoded = tuple[tuple[int, bytes | None, int], int, bytes]


def check_width(what: str, number: int, width: int) -> int:
    if not isinstance(number, int) or not 0 <= number < 1 << width:
        raise InputError(f"{what} must be an integer of {width} bits, not {number!r}")
    return number


def check_count(count: Count) -> Count:
    return Count(*(check_width("a count", number, 64) for number in count))


def unpack_counts(data: bytes) -> list[Count]:
    return [Count(*pair) for pair in struct.iter_unpack("QQ", data)]


def _check_names(what: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in sorted(set(given) - set(known)):
        raise InputError(f"{what} {name}")


def _bounds(key: model.Key, match: Match) -> tuple[int, int, int]:
    """The mask, low and high of one key."""
    width, wanted = key.field.width, match.get(key.name)
    everything = model.ones(width)
    match key.kind, wanted:
        case "exact", None:
            raise InputError(f"the exact key {key.name} needs a value")
        case "range", None:
            return everything, 0, everything
        case "range", Between(low, high):
            if check_width(key.name, low, width) > check_width(key.name, high, width):
                raise InputError(f"the range of {key.name} is empty: {low} to {high}")
            return everything, low, high
        case _, None:
            value, mask = 0, 0
        case _, int(value):
            mask = everything
        case "lpm", Prefix(value, length) if 0 <= length <= width:
            mask = everything ^ everything >> length
        case "ternary" | "optional", Masked(value, mask):
            check_width(f"the mask of {key.name}", mask, width)
        case _:
            raise InputError(f"{wanted!r} does not suit the {width}-bit {key.kind} key {key.name}")
    value = check_width(key.name, value, width) & mask & key.mask
    return mask, value, value


def _declared_match(item: model.Json) -> int | Prefix | Masked | Between:
    if item["match_type"] == "range":
        return Between(int(item["start"], 16), int(item["end"], 16))
    value = int(item["key"], 16)
    if item["match_type"] == "lpm":
        return Prefix(value, item["prefix_length"])
    return Masked(value, int(item["mask"], 16)) if "mask" in item else value


class Table:
    def __init__(self, core: Core, declared: model.Table) -> None:
        self._core = core
        self._declared = declared
        self._entries: dict[_EntryName, Entry] = {}
        self._put_default(self._declared_action(declared.document["default_entry"]))
        for entry in self._declared_entries():
            name = self._name(entry.match, entry.priority)
            if name not in self._entries:
                self._put(name, entry)

    def set_default(self, action: Action | None) -> None:
        """Choose the action for a miss. None restores the program's own."""
        if self._declared.constant_default:
            raise ConstantError(f"the default action of table {self._declared.name} is const")
        self._put_default(action or self._declared_action(self._declared.document["default_entry"]))

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def insert(self, entry: Entry) -> None:
        self._check_writable()
        name = self._name(entry.match, entry.priority)
        if name in self._entries:
            raise ExistsError(f"table {self._declared.name} already has {entry.match}")
        if len(self._entries) >= self._declared.document["max_size"]:
            raise FullError(f"table {self._declared.name} is full at {len(self._entries)} entries")
        self._put(name, entry)

    def modify(self, entry: Entry) -> None:
        self._check_writable()
        self._put(self._existing(entry.match, entry.priority), entry)

    def delete(self, match: Match, priority: int = 0) -> None:
        self._check_writable()
        name = self._existing(match, priority)
        self._core.remove_entry(name)
        del self._entries[name]

    def encode(self, match: Match | None, action: Action) -> Encoded:
        """The arguments of `Core.put_entry` in any datapath of the program. None is the default."""
        name = (self._declared.index, None, 0) if match is None else self._name(match, 0)
        return name, *self._encode(action)

    def read_counter(self, match: Match, priority: int = 0) -> Count:
        return unpack_counts(self._core.read_counts(self._counted(match, priority), 1))[0]

    def write_counter(self, match: Match, priority: int, count: Count) -> None:
        self._core.write_count(self._counted(match, priority), *check_count(count))

    def _check_writable(self) -> None:
        if self._declared.document.get("entries"):
            raise ConstantError(f"the entries of table {self._declared.name} are const")
        if not self._declared.keys:
            raise InputError(f"table {self._declared.name} has no key, so only a default action")

    def _declared_action(self, item: model.Json) -> Action:
        action, numbers = self._declared.call(item)
        return Action(action.name, dict(zip(action.parameters, numbers, strict=True)))

    def _declared_entries(self) -> Iterator[Entry]:
        items = self._declared.document.get("entries", [])
        # In the JSON the smaller priority wins.
        last = max((item.get("priority", 0) for item in items), default=0)
        for item in items:
            pairs = zip(self._declared.keys, item["match_key"], strict=True)
            match = {key.name: _declared_match(part) for key, part in pairs}
            priority = 0 if self._declared.hashed else last + 1 - item["priority"]
            yield Entry(match, self._declared_action(item["action_entry"]), priority)

    def _name(self, match: Match, priority: int) -> _EntryName:
        table = self._declared
        _check_names(f"table {table.name} has no key", match, (key.name for key in table.keys))
        if bool(check_width("a priority", priority, 31)) == table.hashed:
            needed = "no priority" if table.hashed else "a priority above 0"
            raise InputError(f"the entries of table {table.name} take {needed}")
        words = array("Q")
        for key in table.keys:
            bounds = _bounds(key, match)
            if table.hashed and key.kind == "lpm":
                priority = bounds[0].bit_count()
            limbs = model.limb_count(key.field.width)
            for triple in zip(*(split_limbs(bound, limbs) for bound in bounds), strict=True):
                words.extend(triple)
        return table.index, words.tobytes(), priority

    def _existing(self, match: Match, priority: int) -> _EntryName:
        name = self._name(match, priority)
        if name not in self._entries:
            raise MissingError(f"table {self._declared.name} has no entry for {match}")
        return name

    def _counted(self, match: Match, priority: int) -> _EntryName:
        if not self._declared.document["with_counters"]:
            raise MissingError(f"table {self._declared.name} has no direct counter")
        return self._existing(match, priority)

    def _encode(self, action: Action) -> tuple[int, bytes]:
        names = [choice.name for choice in self._declared.actions]
        _check_names(f"table {self._declared.name} has no action", [action.name], names)
        number = names.index(action.name)
        parameters = self._declared.actions[number].parameters
        _check_names(f"action {action.name} has no parameter", action.arguments, parameters)
        _check_names(f"action {action.name} needs the parameter", parameters, action.arguments)
        words = array("Q")
        for name, width in parameters.items():
            value = check_width(f"{name} of {action.name}", action.arguments[name], width)
            words.extend(split_limbs(value, model.limb_count(width)))
        return number, words.tobytes()

    def _put(self, name: _EntryName, entry: Entry) -> None:
        self._core.put_entry(name, *self._encode(entry.action))
        self._entries[name] = entry

    def _put_default(self, action: Action) -> None:
        self._core.put_entry(*self.encode(None, action))
        self.default = action
