"""Which programs load, where their code comes from, and what the others are told."""

import json

import pytest

from support.bare_program import bare_program, call, field, number, operation, start
from support.unrelated_programs import FIREWALL, SKETCH
from wiresum import InputError
from wiresum.p4 import PROFILES
from wiresum.softswitch.program import load_program
from wiresum.softswitch.translate import SHIPPED, Model, build_library

BYTE = [["byte", 8, False]]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load_program.cache_clear()
    yield tmp_path
    load_program.cache_clear()


@pytest.mark.parametrize("profile", PROFILES, ids=lambda profile: profile.json_path.stem)
def test_shipped_program_needs_no_compiler_however_it_is_spaced(profile, monkeypatch):
    monkeypatch.setenv("CC", "/no/compiler")
    respaced = json.dumps(json.loads(profile.json_path.read_text()), indent=1)
    assert load_program(respaced).library.parent == SHIPPED


def test_other_program_is_compiled_once(cache, monkeypatch):
    document = bare_program(BYTE, [call("assign", field("byte"), number(7))])
    library = load_program(json.dumps(document)).library
    assert [path for path in cache.rglob("*") if path.is_file()] == [library]
    monkeypatch.setenv("CC", "/no/compiler")
    load_program.cache_clear()
    assert start(document).process(0, b"ab") == [(0, b"\x07b")]


@pytest.mark.parametrize(
    ("compiler", "cause"), [("/no/compiler", "needs a C compiler"), ("false", "false failed")]
)
def test_compiler_trouble_is_named_and_leaves_nothing(cache, monkeypatch, compiler, cause):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(InputError, match=cause):
        start(bare_program(BYTE))
    assert not list((cache / "wiresum/programs").iterdir())


def test_unusable_cache_is_named(cache):
    (cache / "wiresum").touch()
    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        start(bare_program(BYTE))


@pytest.mark.parametrize("case", [FIREWALL, SKETCH], ids=lambda case: case.name)
def test_generated_code_has_no_warnings(case, cache, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-Werror")
    build_library(Model(case.document()), cache / "program.so")
    assert (cache / "program.so").exists()


def test_names_never_become_code():
    name = "x; */ @ {0}\n#error"
    document = bare_program([[name, 8, False]], [call("assign", field(name), number(1))])
    assert start(document).process(0, b"a") == [(0, b"\x01")]


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", '{"__meta__": 3}', b"\xff\xfe\xfd"])
def test_not_a_program(text):
    with pytest.raises(InputError, match="is not JSON"):
        load_program(text)


def with_table(**changes):
    document = bare_program(BYTE)
    document["pipelines"][0]["tables"][0].update(changes)
    return document


def assigning(source):
    return bare_program(BYTE, [call("assign", field("byte"), source)])


REFUSED = {
    "meter rate": bare_program(BYTE, meter_arrays=[{"name": "rate"}]),
    "digest seen": bare_program(BYTE, learn_lists=[{"name": "seen"}]),
    "header union l3": bare_program(BYTE, header_unions=[{"name": "l3"}]),
    "value set ports": bare_program(BYTE, parse_vsets=[{"name": "ports"}]),
    "varbit field data.options": bare_program([["options", "*"]]),
    "primitive clone": bare_program(BYTE, [call("clone_ingress_pkt_to_egress")]),
    "primitive recirculate": bare_program(BYTE, egress=[call("recirculate")]),
    "primitive random": bare_program(BYTE, [call("modify_field_rng_uniform")]),
    "loop in an action": bare_program(BYTE, [call("_jump", number(0))]),
    "loop in ingress": with_table(next_tables={"ingress": "ingress"}),
    "selector of table ingress": with_table(type="indirect_ws"),
    "idle timeout of table ingress": with_table(support_timeout=True),
    "operator %": assigning(operation("%", field("byte"), number(3))),
    "stack index": assigning(operation("access_field", None, 0)),
    "any architecture but v1model": bare_program(BYTE, parsers=[{}, {}]),
    "version": bare_program(BYTE, __meta__={"version": [3, 0]}),
}


@pytest.mark.parametrize("construct", REFUSED)
def test_refused_by_name(construct):
    with pytest.raises(InputError, match=f"does not support.* {construct}"):
        start(REFUSED[construct])


def test_registers_beyond_any_memory():
    huge = [{"name": f"cells{i}", "size": 1 << 32, "bitwidth": 8192} for i in range(128)]
    with pytest.raises(InputError, match="do not fit in memory"):
        start(bare_program(BYTE, register_arrays=huge))
