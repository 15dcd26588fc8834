"""Every reader of a user's file has the same limits, encodings and rule for names."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.graphs import star
from wiresum import InputError
from wiresum.common import files
from wiresum.common.schedule import dump_schedule, parse_schedule, read_schedule
from wiresum.controller.topology import load_topology
from wiresum.planner import Job, plan
from wiresum.planner.files import load_graph, load_jobs
from wiresum.planner.teccl import check_output, read_settings
from wiresum.planner.timeline import draw_timeline
from wiresum.rpc.credentials import read_authority, read_identity, read_token
from wiresum.rpc.files import read_file
from wiresum.testbed.rate_plot import Rates, draw_rates
from wiresum.testbed.simulator.workload import load_workload

ROOT = Path(__file__).parents[1]
TECCL = ROOT / "examples/plans/ndv2.json"
SCHEDULE = dump_schedule(plan(star(3, "forward"), [Job("allreduce", 3000)]))
WORKLOAD = "topology: star:2\njobs:\n- name: NAME\n  workers: 2\n  tensors: 4kB\n"

# Each reader gives back what stands for NAME in its sample.
JOB_NAMES = {
    "jobs": (
        "jobs: [{name: NAME, collective: gather, size: 1MB}]",
        lambda path: load_jobs(path)[0].name,
    ),
    "workload": (WORKLOAD, lambda path: load_workload(path).file.jobs[0].name),
    "schedule": (
        SCHEDULE.replace('"name": "allreduce"', '"name": NAME'),
        lambda path: read_schedule(path).jobs[0].name,
    ),
}
SAMPLES = JOB_NAMES | {
    "topology": (
        "switches: [s]\nhosts: [{name: NAME, switch: s}]",
        lambda path: load_topology(path).hosts[0].name,
    ),
    "graph": (
        "hosts: [NAME, b]\nlinks: [{a: NAME, b: b, rate: 1gbit}]",
        lambda path: load_graph(path).hosts[0],
    ),
    "TE-CCL input": (
        TECCL.read_text().replace(
            '"InstanceParams": {', '"InstanceParams": {"schedule_output_file": NAME'
        ),
        lambda path: read_settings(path).output,
    ),
    "token": ("NAME\r\n", lambda path: read_token("TOKEN", path).strip('"')),
}
READERS = {kind: read for kind, (_, read) in SAMPLES.items()} | {
    "TE-CCL output": lambda path: check_output(read_settings(TECCL), path),
    "certificate": read_authority,
    "init": lambda path: read_file("plan", path),
}


@pytest.fixture
def named(tmp_path):
    def read(kind, name, encoding="utf-8", ensure_ascii=True):
        sample, reader = SAMPLES[kind]
        text = sample.replace("NAME", json.dumps(name, ensure_ascii=ensure_ascii))
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return reader(str(tmp_path / "file"))

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("kind", SAMPLES)
def test_unicode_in_any_encoding(named, kind, encoding):
    assert named(kind, "0123456789abcdef", encoding) == "0123456789abcdef"


@pytest.mark.parametrize("kind", READERS)
def test_a_huge_file_is_refused_unread(kind, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(3 * 10**9)
    with pytest.raises(InputError, match=r"is larger than the limit of [\d,]+ MiB"):
        READERS[kind](tmp_path / "huge")


@pytest.mark.parametrize("kind", READERS)
def test_an_endless_file_is_refused(kind, monkeypatch):
    monkeypatch.setattr(files, "available_memory", lambda: 0)
    with pytest.raises(InputError, match="is larger than the limit of 16 MiB"):
        READERS[kind](Path("/dev/zero"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("[" * 100_000, "nested deeper than the limit|maximum nesting depth"), ("\n", "is empty")],
    ids=["deep", "empty"],
)
@pytest.mark.parametrize("kind", sorted(READERS.keys() - {"token", "certificate", "init"}))
def test_a_deep_or_empty_file_is_refused(kind, content, cause, tmp_path):
    (tmp_path / "file").write_text(content)
    with pytest.raises(InputError, match=cause):
        READERS[kind](tmp_path / "file")


def test_a_plan_may_be_larger_than_a_typed_file(tmp_path):
    (tmp_path / "plan").write_text(" " * files.MAX_FILE_BYTES + SCHEDULE)
    assert read_schedule(tmp_path / "plan") == parse_schedule(SCHEDULE)


@pytest.mark.parametrize("name", ["\x1b[2J", "a\nb", "a\u202eb", "x" * 201])
@pytest.mark.parametrize("kind", [*JOB_NAMES, "topology", "graph"])
def test_a_bad_name_is_refused_and_not_echoed(named, kind, name):
    with pytest.raises(InputError, match="is not a name") as refusal:
        named(kind, name)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize("kind", JOB_NAMES)
def test_a_job_may_have_any_name_that_init_takes(named, kind):
    name = "_Gr\xf6\xdfe <b> & [red] $x$"
    assert named(kind, name, ensure_ascii=False) == name
    with pytest.raises(InputError, match="save the file as UTF-8"):
        named(kind, name, "latin-1", ensure_ascii=False)


@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize("kind", JOB_NAMES)
def test_a_name_may_hold_emoji(named, kind, escaped):
    name = "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{MICROSCOPE}"
    assert named(kind, name, ensure_ascii=escaped) == name


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_keys_and_certificates_as_windows_saves_them(tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=ours -keyout key -out crt"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True, timeout=60)
    key, certificate = tmp_path / "key", tmp_path / "crt"
    clean = key.read_bytes(), certificate.read_bytes()
    for path in (key, certificate):
        path.write_text(path.read_text(), encoding="utf-16", newline="\r\n")
    assert read_identity(certificate, key) == clean


@pytest.mark.parametrize(
    ("old", "place"),
    [
        ('"topology": "', "topology"),
        ('"solver": "', "solver"),
        ('"hosts": ["', "jobs.0"),
        ('"targets": ["', "chunks.0"),
        ('"path": ["', "transfers.0"),
    ],
)
def test_all_text_in_a_schedule_is_checked(old, place):
    with pytest.raises(InputError, match=rf"{place}: '\\x1b.* is not a name"):
        parse_schedule(SCHEDULE.replace(old, old + "\\u001b"))


def test_a_schedules_version_may_be_quoted():
    quoted = SCHEDULE.replace('"version": 1', '"version": "1"')
    assert parse_schedule(quoted) == parse_schedule(SCHEDULE)


def test_unknown_keys_of_teccl_are_spelt_out(tmp_path):
    (tmp_path / "in").write_text(TECCL.read_text().replace("{}", '{"\\u001b[2J": 1}', 1))
    assert read_settings(tmp_path / "in").ignored == (r"GurobiParams.\x1b[2J",)


def test_names_are_drawn_as_text(tmp_path):
    name, path = "_a <b> & $x$", tmp_path / "plot.svg"
    schedule = parse_schedule(JOB_NAMES["schedule"][0].replace("NAME", json.dumps(name)))
    draw_timeline(star(3, "forward"), schedule, path)
    assert name in "".join(ElementTree.parse(path).getroot().itertext())
    draw_rates([Rates("run", 1, {name: [1, 2]})], "", path)
    assert name in "".join(ElementTree.parse(path).getroot().itertext())


@pytest.fixture
def listed(tmp_path):
    def read(key, text):
        line = f"{key}: {text}"
        content = WORKLOAD.replace("tensors: 4kB", line) if "tensors" in key else WORKLOAD + line
        (tmp_path / "workload").write_text(content)
        file = load_workload(tmp_path / "workload").file
        return file.memory or file.slots or file.jobs[0].tensors

    return read


@pytest.mark.parametrize(
    ("key", "text", "doubt"),
    [
        ("tensors", "[12,5MB]", "12,5MB"),
        ("tensors", "[1MB, 1024,5 kB]", "1024,5 kB"),
        ("tensors", "[512, 1,024]", "1,024"),
        ("tensors", "[65,536]", "65,536"),
        ("tensors", "1,024", "1,024"),
        ("memory", "[0,5MB]", "0,5MB"),
        ("slots", "[1,024]", "1,024"),
        ("slots", "[500, 1,500]", "1,500"),
    ],
)
def test_a_comma_that_may_be_in_a_number_is_refused(listed, key, text, doubt):
    with pytest.raises(InputError, match=rf"workload:\d+: .*'{doubt}' is ambiguous"):
        listed(key, text)


@pytest.mark.parametrize(
    ("key", "text", "values"),
    [
        ("tensors", "[12, 5MB]", [12, 5 * 10**6]),
        ("tensors", "[1kB,2kB]", [1000, 2000]),
        ("tensors", "[512,4096,1MB]", [512, 4096, 10**6]),
        ('"tensors"', "[200,500]", [200, 500]),
        ("tensors", "[64,256,512]", [64, 256, 512]),
        ("slots", "[0,64,128,256]", [0, 64, 128, 256]),
    ],
)
def test_other_commas_part_values(listed, key, text, values):
    assert listed(key, text) == values


def test_the_shared_rules_need_no_other_package():
    code = (
        "import sys, wiresum.common.files; print({'yaml', 'pydantic', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"set()\n"
