"""Writes BMv2 JSON directly, for constructs and operands that p4c would fold or never emit."""

import json

from support.unrelated_programs import SKETCH
from wiresum.softswitch.datapath import Datapath
from wiresum.softswitch.program import load_program


def field(name, header="data"):
    return {"type": "field", "value": [header, name]}


def number(value):
    return {"type": "hexstr", "value": hex(value)}


def operation(op, left, right, **more):
    return {"type": "expression", "value": {"op": op, "left": left, "right": right, **more}}


def call(op, *parameters):
    return {"op": op, "parameters": list(parameters)}


def bare_program(fields, ingress=(), egress=(), **sections):
    """A program that parses one header `data`, runs two lists of primitives and emits it."""
    standard = next(t for t in SKETCH.document()["header_types"] if "standard" in t["name"])
    start = {
        "name": "start",
        "parser_ops": [call("extract", {"type": "regular", "value": "data"})],
        "transition_key": [],
        "transitions": [],
    }
    stages = list(enumerate([("ingress", ingress), ("egress", egress)]))
    return {
        "__meta__": {"version": [2, 23]},
        "errors": SKETCH.document()["errors"],
        "header_types": [standard, {"name": "data", "fields": fields}],
        "headers": [
            {"name": name, "id": index, "header_type": name, "metadata": name != "data"}
            for index, name in enumerate(["standard_metadata", "data"])
        ],
        "parsers": [{"init_state": "start", "parse_states": [start]}],
        "deparsers": [{"order": ["data"]}],
        "actions": [
            {"name": name, "id": index, "runtime_data": [], "primitives": list(primitives)}
            for index, (name, primitives) in stages
        ],
        "pipelines": [
            {"name": name, "init_table": name, "conditionals": [], "tables": [_table(name, index)]}
            for index, (name, _) in stages
        ],
        **{
            name: [] for name in ("header_stacks", "counter_arrays", "register_arrays", "checksums")
        },
        **sections,
    }


def _table(name, action):
    return {
        "name": name,
        "type": "simple",
        "key": [],
        "support_timeout": False,
        "action_ids": [action],
        "next_tables": {name: None},
        "default_entry": {"action_id": action, "action_const": True, "action_data": []},
    }


def start(document):
    return Datapath(load_program(json.dumps(document)))
