"""Converts a table entry's match between P4Runtime's form and the datapath's."""

from finsy.proto import p4i, p4r

from wiresum import InputError
from wiresum.softswitch.entries import Between, Masked, Match, Prefix
from wiresum.softswitch.p4runtime import values

_KINDS = {number: name.lower() for name, number in p4i.MatchField.MatchType.items() if number}


class MatchFormat:
    """The keys of one table."""

    def __init__(self, table: p4i.Table) -> None:
        self._name = table.preamble.name
        self._keys = {key.id: key for key in table.match_fields}
        kinds = {key.name: _KINDS.get(key.match_type) for key in table.match_fields}
        self._required = {name for name, kind in kinds.items() if kind == "exact"}
        self._needs_priority = not set(kinds.values()) <= {"exact", "lpm"}

    def decode(self, entry: p4r.TableEntry) -> Match:
        match = {}
        for field in entry.match:
            key = values.find(self._keys, field.field_id, f"key of table {self._name}")
            if key.name in match:
                raise InputError(f"key {key.name} is given twice")
            match[key.name] = _decode_field(key, field)
        if missing := self._required - match.keys():
            raise InputError(f"table {self._name} needs a value for {', '.join(sorted(missing))}")
        if entry.priority < 0 or (entry.priority > 0) != self._needs_priority:
            wanted = "a priority above 0" if self._needs_priority else "no priority"
            raise InputError(f"an entry of table {self._name} takes {wanted}")
        return match

    def encode(self, match: Match, entry: p4r.TableEntry) -> None:
        for key in self._keys.values():
            wanted = match.get(key.name)
            if wanted is None or _matches_all(key, wanted):
                continue
            field = entry.match.add(field_id=key.id)
            match wanted:
                case Masked(value) if key.match_type == p4i.MatchField.OPTIONAL:
                    field.optional.value = values.encode(value)
                case Prefix(value, length):
                    field.lpm.value, field.lpm.prefix_len = values.encode(value), length
                case Masked(value, mask):
                    field.ternary.value, field.ternary.mask = map(values.encode, (value, mask))
                case Between(low, high):
                    field.range.low, field.range.high = map(values.encode, (low, high))
                case int(value):
                    getattr(field, _KINDS[key.match_type]).value = values.encode(value)


def _matches_all(key: p4i.MatchField, wanted: int | Prefix | Masked | Between) -> bool:
    """A program's own entries spell out what P4Runtime leaves out."""
    return wanted in (Prefix(0, 0), Masked(0, 0), Between(0, (1 << key.bitwidth) - 1))


def _decode_field(key: p4i.MatchField, field: p4r.FieldMatch) -> int | Prefix | Masked | Between:
    def number(data: bytes) -> int:
        return values.decode(data, key.bitwidth, key.name)

    def require(condition: bool, rule: str) -> None:
        if not condition:
            raise InputError(f"key {key.name}: {rule}")

    kind = _KINDS.get(key.match_type, key.other_match_type)
    require(field.WhichOneof("field_match_type") == kind, f"its match kind is {kind}")
    omit = "to match everything, leave the key out"
    if kind == "lpm":
        value, length = number(field.lpm.value), field.lpm.prefix_len
        require(length != 0, omit)
        require(0 < length <= key.bitwidth, f"a prefix is 1 to {key.bitwidth} bits long")
        require(value % (1 << (key.bitwidth - length)) == 0, "bits after the prefix must be 0")
        return Prefix(value, length)
    if kind == "ternary":
        value, mask = number(field.ternary.value), number(field.ternary.mask)
        require(mask != 0, omit)
        require(value & mask == value, "bits outside the mask must be 0")
        return Masked(value, mask)
    if kind == "range":
        low, high = number(field.range.low), number(field.range.high)
        require((low, high) != (0, (1 << key.bitwidth) - 1), omit)
        require(low <= high, "the range ends before it starts")
        return Between(low, high)
    return number(field.exact.value if kind == "exact" else field.optional.value)
