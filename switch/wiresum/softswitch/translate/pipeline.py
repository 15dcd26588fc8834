"""Assembles a program's C file, with the steps that simple_switch takes around the P4."""

from collections.abc import Iterable

from .control import emit_control
from .definitions import Definitions
from .function import Function
from .hashes import update_checksums, verify_checksums
from .model import VECTOR_BITS, Field, Model, limb_count, reading_json
from .parser import emit_deparser, emit_parser, header_bytes
from .primitives import DROP_PORT
from .values import binary, choose, constant, stored

_REPLICATED = 5  # the instance_type of a multicast copy

_SOURCE = """\
/* Generated from a compiled P4 program. */
#include "bytes.h"
#include "crc.h"
#include "program.h"

/* A P4 program is free to ignore what it is given, and to test what is always true. */
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-label"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"

typedef struct {{
{registers}
}} Registers;

typedef struct {{
{fields}
}} Fields;

{definitions}

static void ingress(const State *state, void *storage, uint16_t port, const uint8_t *rest,
                    size_t arrival_length, uint64_t now_ns, Verdict *verdict)
{{
    Registers *registers = state->registers;
    Fields *fields = storage;
    size_t rest_length = arrival_length;
    bool exited = false;
{ingress}
}}

static size_t egress(const State *state, const Replica *replica, const QueueVisit *visit,
                     uint8_t *frame, size_t capacity)
{{
    Registers *registers = state->registers;
    const Packet *packet = replica->packet;
    const Fields *fields = (const void *)packet->fields;
    const uint8_t *rest = packet->rest;
    size_t rest_length = packet->rest_length, arrival_length = packet->arrival_length;
    bool exited = false;
{egress}
}}

static const TableShape tables[] = {{{tables}}};

__attribute__((visibility("default"))) const Program wiresum_program = {{
    .register_bytes = sizeof(Registers),
    .counter_cells = {counter_cells},
    .field_bytes = sizeof(Fields),
    .table_count = {table_count},
    .tables = tables,
    .ingress = ingress,
    .egress = egress,
}};
"""


def translate(model: Model) -> str:
    """The C source of a library that exports the program."""
    definitions = Definitions()
    with reading_json():
        # A first pass finds the fields that egress only reads. Replicas share those.
        draft, egress = _egress(Function(model, definitions)), Function(model, definitions)
        shared = [field for field in draft.used if field not in draft.written]
        egress.shared = {field: f"fields->{field.variable}" for field in shared}
        _egress(egress)
        ingress = _ingress(Function(model, definitions), egress.used)
    carried = sorted(egress.used, key=lambda field: -field.width)
    return _SOURCE.format(
        registers=_indented(_register_rows(model)),
        fields=_indented(map(_variable, carried)),
        ingress="\n".join([_indented(_ingress_variables(ingress, egress)), *ingress.lines]),
        egress="\n".join([_indented(_egress_variables(egress)), *egress.lines]),
        definitions=definitions,
        tables=", ".join(_table_shapes(model)),
        counter_cells=model.counter_cells,
        table_count=len(model.tables),
    )


def _indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _declaration(name: str, width: int) -> str:
    if width > 64:
        return f"uint64_t {name}[{limb_count(width)}];"
    return f"uint{next(bits for bits in (8, 16, 32, 64) if width <= bits)}_t {name};"


def _variable(field: Field) -> str:
    """A vector that straddles two cache lines takes twice as long to store."""
    return "_Alignas(64) " * (field.width >= VECTOR_BITS) + _declaration(
        field.variable, field.width
    )


def _register_rows(model: Model) -> Iterable[str]:
    widest_first = sorted(model.registers.values(), key=lambda register: -register.width)
    for array, size in dict.fromkeys((one.array, one.size) for one in widest_first):
        cells = [_declaration(one.member, one.width) for one in widest_first if one.array == array]
        yield f"_Alignas(64) struct {{ {' '.join(cells)} }} {array}[{size}];"


def _table_shapes(model: Model) -> Iterable[str]:
    for table in model.tables.values():
        sizes = [sum(map(limb_count, action.parameters.values())) for action in table.actions]
        yield f"{{{table.key_words}, {max(sizes, default=0)}, {table.hashed:d}}}"


def _ingress_variables(ingress: Function, egress: Function) -> Iterable[str]:
    """Wide fields that egress needs live in the packet from the start, and are never moved."""
    headers = ingress.model.headers.values()
    metadata = {field for header in headers if not header.valid for field in header.fields.values()}
    for field in ingress.used | egress.used:
        name = field.variable
        if field.width <= 64:
            yield f"uint64_t {name} = 0;"
        elif field not in egress.used:
            yield _variable(field)
            yield ingress.arithmetic.assign(stored(name, field.width), constant(0))
        else:
            yield f"uint64_t *{name} = fields->{name};"
            if field in metadata:
                yield f"memset({name}, 0, sizeof fields->{name});"


def _egress_variables(egress: Function) -> Iterable[str]:
    for field in egress.written:
        name = field.variable
        if field.width <= 64:
            yield f"uint64_t {name} = fields->{name};"
        else:
            yield _variable(field)
            yield f"memcpy({name}, fields->{name}, sizeof {name});"


def _set_standard(function: Function, **expressions: str) -> None:
    for name, text in expressions.items():
        function.assign(function.model.standard(name), stored(f"({text})", 64))


def _ingress(function: Function, carried: Iterable[Field]) -> Function:
    model, word = function.model, function.arithmetic.word
    _set_standard(
        function,
        ingress_port="port",
        packet_length="arrival_length",
        ingress_global_timestamp="now_ns / 1000",
    )
    function.assign(model.tracked_length, stored("arrival_length", 32))
    emit_parser(function)
    verify_checksums(function)
    emit_control(function, model.document["pipelines"][0])
    port, group, priority = (
        function.bits(model.standard(name)) for name in ("egress_spec", "mcast_grp", "priority")
    )
    # By default a port of simple_switch has one queue, and it drops a packet that asks for another.
    with function.block(
        f"if ({word(priority)} || ({word(port)} == {DROP_PORT} && !{word(group)}))"
    ):
        function.emit("*verdict = (Verdict){.port = DATAPATH_DROP_PORT};")
        function.emit("return;")
    is_multicast = binary("!=", group, constant(0))
    instance_type = choose(is_multicast, constant(_REPLICATED), constant(0))
    function.assign(model.standard("instance_type"), instance_type)
    for field in carried:
        if field.width <= 64:
            function.emit(f"fields->{field.variable} = {field.variable};")
    sizes = f"arrival_length - rest_length, {header_bytes(function)}"
    ranking = ", ".join(
        word(function.bits(own)) if (own := model.metadata(name)) else "0"
        for name in ("queue_flow", "queue_rank")
    )
    function.emit(f"*verdict = (Verdict){{{sizes}, {word(port)}, {word(group)}, {{{ranking}}}}};")
    return function


def _egress(function: Function) -> Function:
    model, word = function.model, function.arithmetic.word
    with function.block(f"if ({word(function.bits(model.standard('mcast_grp')))})"):
        _set_standard(function, egress_rid="replica->replica_id")
    _set_standard(
        function,
        egress_port="replica->port",
        egress_spec="0",
        packet_length=word(function.bits(model.tracked_length)),
        enq_timestamp="visit->enqueued_ns / 1000",
        enq_qdepth="visit->enqueue_depth",
        deq_timedelta="visit->dequeued_ns / 1000 - visit->enqueued_ns / 1000",
        deq_qdepth="visit->dequeue_depth",
        egress_global_timestamp="visit->dequeued_ns / 1000",
    )
    emit_control(function, model.document["pipelines"][1])
    port = word(function.bits(model.standard("egress_spec")))
    function.emit(f"if ({port} == {DROP_PORT}) return 0;")
    update_checksums(function)
    emit_deparser(function)
    return function
