"""Makes Wireshark's dissector: `dissector.lua`, after the tables that it needs from `layout`."""

import json
from collections.abc import Mapping
from pathlib import Path

from wiresum import p4
from wiresum.testbed.packets import layout

_HEADING = "-- Wireshark's dissector for wiresum. `wiresum capture --dissector` wrote this file.\n"


def dissector() -> str:
    tables = {
        "SERVICE_PORT": p4.SERVICE_PORT,
        "HEADER_BYTES": p4.HEADER_BYTES,
        "KINDS": [_kind(name) for name in layout.KINDS.values()],
        "GARBAGE": _kind("garbage"),
        "DATAGRAM_HEADER_BYTES": layout.DATAGRAM_HEADER_BYTES,
        "DATAGRAM_TYPES": list(layout.DATAGRAM_TYPES.values()),
        "DATAGRAM": _fields(layout.DATAGRAM),
    }
    lines = [f"local {name} = {_lua(value)}\n" for name, value in tables.items()]
    return "".join([_HEADING, *lines, "\n", Path(__file__).with_suffix(".lua").read_text()])


def _kind(name: str) -> dict[str, object]:
    return {
        "name": name,
        "is_sum": layout.is_sum(name),
        "has_lanes": layout.has_lanes(name),
        "flags": layout.flags_of(name),
        "fields": _fields(layout.fields_of(name)),
    }


def _fields(fields: Mapping[str, layout.Field]) -> list[dict[str, object]]:
    return [
        {
            "name": name,
            "at": field.span.start,
            "bytes": field.span.stop - field.span.start,
            "bits": field.bits,
            "shift": field.shift,
        }
        for name, field in fields.items()
    ]


def _lua(value: object, indent: str = "\n") -> str:
    if isinstance(value, dict):
        pairs = (f"{key} = {_lua(item, indent)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        inner = f"{indent}    " if isinstance(value[0], dict) else ""
        return f"{{{(',' if inner else ', ').join(inner + _lua(item, inner) for item in value)}}}"
    return json.dumps(value)
