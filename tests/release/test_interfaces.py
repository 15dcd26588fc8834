"""The commands' flags, the gRPC service and the entry points."""

import importlib
import re
from importlib import metadata

import pytest
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from release import calls, pins

SERVICE = "wiresum.v1.Controller"
SCOPE = ".wiresum.v1."


def help_entries(text, heading):
    """Each entry under the heading, as what to type and what is said about it."""
    section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    for entry in re.findall(r"(?m)^  (\S.*(?:\n   .*)*)", section):
        typed, *said = re.split(r"\s{2,}", entry)
        yield typed, " ".join(said)


def accepted(text):
    """What a command's help offers, in the notation of pinned/flags.txt."""
    forms = [
        (f"ARGUMENT{n}", said) for n, (_, said) in enumerate(help_entries(text, "Arguments"), 1)
    ]
    for typed, said in help_entries(text, "Options"):
        flags, value = re.fullmatch(r"((?:-[\w-]+(?:, | / )?)+) ?(.*)", typed).groups()
        choices = re.findall(r"[\w-]+", value) if "|" in value else ["VALUE"]
        for flag in re.findall(r"-[\w-]+", flags):
            forms += [(f"{flag}={each}" if value else flag, said) for each in choices]
    return [form if "required]" in said else f"[{form}]" for form, said in forms]


@pytest.mark.parametrize("command", pins.read("flags.txt"))
def test_a_command_keeps_its_flags_and_requires_no_more(command):
    forms = accepted(calls.output(*command.split()[1:], "--help"))
    # What was required may become optional, and a choice may become any value.
    pinned = pins.read("flags.txt")[command]
    freed = [form for form in pinned if re.sub(r"=[\w-]+", "=VALUE", form) in forms]
    pins.assert_kept("flags.txt", command, [*forms, *freed, *(f.strip("[]") for f in forms)])
    assert [form for form in forms if form[0] != "[" and form not in pinned] == []


def field_form(field):
    kind = (
        field.type_name or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    )
    many = "[]" if field.label == field.LABEL_REPEATED else "?" if field.proto3_optional else ""
    return f"{field.number}={field.name}:{kind.removeprefix(SCOPE)}{many}"


def method_form(method):
    request, reply = (
        "stream-" * streams + name.removeprefix(SCOPE)
        for streams, name in [
            (method.client_streaming, method.input_type),
            (method.server_streaming, method.output_type),
        ]
    )
    return f"{method.name}({request})->{reply}"


def definitions(scope, messages, enums):
    for enum in enums:
        yield f"enum {scope}{enum.name}", [f"{each.number}={each.name}" for each in enum.value]
    for message in messages:
        if message.field:
            yield f"message {scope}{message.name}", list(map(field_form, message.field))
        yield from definitions(f"{scope}{message.name}.", message.nested_type, message.enum_type)


def test_the_grpc_service_keeps_its_methods_and_fields():
    importlib.import_module("wiresum.controller.client")  # It registers the service.
    service = descriptor_pool.Default().FindServiceByName(SERVICE)
    offered = {}
    for source in (service.file, *service.file.dependencies):
        file = FileDescriptorProto.FromString(source.serialized_pb)
        offered |= definitions("", file.message_type, file.enum_type)
        for each in file.service:
            offered[f"service {file.package}.{each.name}"] = list(map(method_form, each.method))
    pins.assert_all_kept("protobuf.txt", offered)


def test_the_package_keeps_its_entry_points_and_extras():
    package = metadata.distribution("wiresum")
    offered = {"extras": package.metadata.get_all("Provides-Extra")}
    for entry_point in package.entry_points:
        assert callable(entry_point.load())
        offered.setdefault(entry_point.group, []).append(entry_point.name)
    pins.assert_all_kept("entry-points.txt", offered)
