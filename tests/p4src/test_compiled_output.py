"""The committed compiler output, the P4 source, the Python constants and the recording agree."""

import json
import re
import shutil

import pytest

from support.transcript import Recording, Transcript
from wiresum import p4
from wiresum.p4 import compile as compiler

each_profile = pytest.mark.parametrize("profile", p4.PROFILES, ids=lambda profile: profile.name)
needs_p4c = pytest.mark.skipif(
    shutil.which(compiler.COMPILER) is None, reason=f"{compiler.COMPILER} is not installed"
)
STALE = "the compiled output is stale; run: python -m wiresum.p4.compile"


def constants(pattern):
    """The literal constants of the source files that match, in order."""
    text = "".join(path.read_text() for path in compiler.SOURCE.glob(pattern))
    return {name: int(value, 0) for name, value in re.findall(r"const \S+ (\w+) = (\w+);", text)}


def test_output_was_compiled_from_this_source():
    assert compiler.DIGEST_PATH.read_text().strip() == compiler.source_digest(), STALE


@needs_p4c
@pytest.mark.slow
def test_recompiling_gives_the_committed_output():
    config, p4info = compiler.compile_profile(p4.STANDARD)
    # Compared first, because pytest would take minutes to show how such long lines differ.
    same = (config, p4info) == (
        p4.STANDARD.json_path.read_text(),
        p4.STANDARD.p4info_path.read_text(),
    )
    assert same, f"{STALE} (or another version of p4c compiled it)"


@needs_p4c
def test_compiler_errors_name_the_program(tmp_path):
    (tmp_path / "broken.p4").write_text("control {")
    with pytest.raises(compiler.CompileError, match=r"(?s)refused broken\.p4.*syntax error"):
        compiler.compile_program(tmp_path / "broken.p4")


def test_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(compiler.CompileError, match="p4c-bm2-ss is not on PATH"):
        compiler.compile_profile(p4.STANDARD)


def test_python_constants_are_those_of_the_source():
    source = constants("*.p4")
    for name in ("SERVICE_PORT", "CPU_PORT", "JOBS", "TICKETS"):
        assert getattr(p4, name) == source[name], name
    assert source["ETHER_TYPE_PROBE"] == p4.PROBE_ETHER_TYPE
    assert constants("events.p4") == {name.upper(): i for i, name in enumerate(p4.EVENTS)}
    assert constants("inspection.p4") == {each.name: each.value for each in p4.Operation}


@each_profile
def test_sizes_are_those_of_the_compiled_program(profile):
    program = json.loads(profile.json_path.read_text())
    registers = {each["name"]: each for each in program["register_arrays"]}
    counters = {each["name"]: each["size"] for each in program["counter_arrays"]}
    layouts = {each["name"]: each["fields"] for each in program["header_types"]}

    def register_bytes(*prefixes):
        chosen = [each for name, each in registers.items() if name.startswith(prefixes)]
        return sum(each["size"] * -(-each["bitwidth"] // 8) for each in chosen)

    def header_bytes(*names):
        return sum(field[1] for name in names for field in layouts[name]) // 8

    assert registers["slot_epoch"]["size"] == profile.slots
    assert register_bytes("slot_", "free_stack") == profile.slots * profile.slot_bytes
    assert register_bytes("ticket_") == p4.TICKETS * p4.TICKET_BYTES
    assert counters["job_events"] == p4.JOBS * len(p4.EVENTS)
    assert header_bytes("payload_t") == profile.payload_bytes
    assert header_bytes("ipv4_t", "udp_t", "wiresum_t", "payload_t") == profile.least_mtu


@pytest.mark.parametrize(
    ("mtu", "name"), [(1500, "standard"), (8539, "standard"), (8540, "jumbo"), (9000, "jumbo")]
)
def test_mtu_picks_the_largest_profile_that_fits(mtu, name):
    assert p4.profile_for(mtu).name == name


def transcript_of(question, answer):
    transcript = Transcript()
    transcript.add(question, answer)
    return transcript


@pytest.mark.parametrize(
    ("program", "case", "exchange", "objection"),
    [
        ("new", "sum", (1, 2), "recorded from another compiled program; .*WIRESUM_RECORD=1"),
        ("old", "other", (1, 2), "lacks other"),
        ("old", "sum", (3, 2), "asks other things"),
        ("old", "sum", (1, 3), "answers differ"),
    ],
    ids=["program", "case", "question", "answer"],
)
def test_recording_says_what_changed(tmp_path, program, case, exchange, objection):
    answers, compiled = tmp_path / "answers.json", tmp_path / "program.json"
    compiled.write_text("old")
    Recording(answers, [compiled]).record("sum", transcript_of(1, 2))
    assert Recording(answers, [compiled]).objection("sum", transcript_of(1, 2)) is None
    compiled.write_text(program)
    found = Recording(answers, [compiled]).objection(case, transcript_of(*exchange))
    assert re.search(objection, found)
