"""Regenerates classes_pb2.py from controller.proto and its comments. Needs the `dev` extra."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from wiresum.controller.reports import methods
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.generate import SOURCE_ROOT

OUTPUT = Path(__file__).with_name("classes_pb2.py")
# Each comes after those that it holds.
_REPORTS = (
    *("SwitchStatus", "HostStatus", "LinkFault", "Fabric", "RankStatus", "Choice", "JobStatus"),
    *("TreeNode", "TreeLink", "Site", "Tree", "Usage", "JobCounters", "Pool", "LiveSlot"),
    *("LinkLoad", "Event", "RankLoss", "Finding", "Explanation"),
)
# A program that makes a report without a later release's fields must keep working.
_DEFAULTS = {
    "Fabric.faults": " = ()",
    "Fabric.routed": " = False",
    "Fabric.learns_at": ' = ""',
    "JobStatus.choices": " = ()",
    "JobStatus.sites": " = 0",
    "Tree.links": " = ()",
    "LinkLoad.rate": " = None",
    "Finding.ranks": " = ()",
    "Finding.hosts": " = ()",
    "Finding.links": " = ()",
}
_SCALARS = {
    FieldDescriptor.TYPE_STRING: "str",
    FieldDescriptor.TYPE_BOOL: "bool",
    FieldDescriptor.TYPE_DOUBLE: "float",
    FieldDescriptor.TYPE_UINT32: "int",
    FieldDescriptor.TYPE_UINT64: "int",
}
_HEADER = '''"""Generated from controller.proto by generate.py. Do not edit."""

from dataclasses import dataclass

from wiresum.controller.reports import methods
'''


def generate() -> str:
    comments = _comments()
    lines = [_HEADER, "__all__ = [", *(f'    "{name}",' for name in _REPORTS), "]"]
    for name in _REPORTS:
        lines += ["", "", *_dataclass(name, comments)]
    return "\n".join(lines) + "\n"


def _dataclass(name: str, comments: dict[str, str]) -> Iterator[str]:
    fields = pb.DESCRIPTOR.message_types_by_name[name].fields
    yield "@dataclass(frozen=True)"
    yield f"class {name}(methods.{name}):" if hasattr(methods, name) else f"class {name}:"
    yield f'    """{comments[name]}\n'
    yield from (f"    {field.name}: {comments[f'{name}.{field.name}']}" for field in fields)
    yield '    """\n'
    for field in fields:
        is_last_list = field is fields[-1] and field.is_repeated
        default = _DEFAULTS.get(f"{name}.{field.name}", " = ()" if is_last_list else "")
        yield f"    {field.name}: {_annotation(field)}{default}"


def _annotation(field: FieldDescriptor) -> str:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return f"dict[{', '.join(map(_annotation, field.message_type.fields))}]"
    kind = field.message_type.name if field.message_type else _SCALARS[field.type]
    if field.is_repeated:
        return f"tuple[{kind}, ...]"
    return f"{kind} | None" if field.has_presence else kind


def _comments() -> dict[str, str]:
    """By `Message` or `Message.field`. The compiled descriptors have none, so it asks protoc."""
    with tempfile.NamedTemporaryFile() as output:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{SOURCE_ROOT}", f"-o{output.name}"]
        arguments = ["--include_source_info", pb.DESCRIPTOR.name]
        subprocess.run([*protoc, *arguments], check=True, timeout=120)
        (file,) = FileDescriptorSet.FromString(output.read()).file
    comments = {}
    for place in file.source_code_info.location:
        text = (place.leading_comments + place.trailing_comments).strip().replace("\n", "\n   ")
        # A path alternates the numbers of descriptor.proto's fields with indexes into them.
        match list(place.path):
            case [4, message]:
                comments[file.message_type[message].name] = text
            case [4, message, 2, field]:
                parent = file.message_type[message]
                comments[f"{parent.name}.{parent.field[field].name}"] = text
    return comments


if __name__ == "__main__":
    OUTPUT.write_text(generate())
