"""`wiresum simulate` with --sweep and --csv."""

import csv
from xml.etree import ElementTree

import pytest
import yaml

JOBS = [
    {"name": "small", "workers": 2, "tensors": "8kB"},
    {"name": "large", "workers": 2, "tensors": "40kB"},
]


@pytest.fixture
def workload(in_process):
    def write(jobs=JOBS, **content):
        text = yaml.safe_dump({"topology": "star:8", "jobs": jobs} | content)
        (in_process.folder / "w.yaml").write_text(text)
        return "w.yaml"

    return write


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def texts(path):
    return {node.text for node in ElementTree.parse(path).iterfind(".//{*}text")}


def test_one_command_draws_completion_time_against_jobs_for_all_policies(in_process, workload):
    arguments = ("--sweep", "jobs=1,3", "--policy", "all", "--plot", "j.svg", "--csv", "j.csv")
    results = in_process.json("simulate", workload(mean_gap="10us"), *arguments)["results"]
    policies = ["static", "fcfs", "preemptive", "atp", "switchml"]
    assert [len(result["first_trial"]["jobs"]) for result in results] == [1] * 5 + [3] * 5
    assert results[-1]["swept"] == {"jobs": {"text": "3", "number": 3}}
    table = rows(in_process.folder / "j.csv")
    assert [(r["jobs"], r["policy"]) for r in table] == [(n, p) for n in "13" for p in policies]
    for row, result in zip(table, results, strict=True):
        assert float(row["mean_completion_seconds"]) == result["mean_completion_seconds"]
        assert (row["completion_seconds:large"] == "") == (row["jobs"] == "1")
    assert {"jobs", "mean completion time (ms)", *policies} <= texts(in_process.folder / "j.svg")


def test_a_swept_value_gives_what_the_file_would_with_it(in_process, workload):
    sweeps = ("large.workers=4", "workers=2,3", "slots=4", "rate=1gbit,100mbit")
    arguments = [word for sweep in sweeps for word in ("--sweep", sweep)]
    file = workload(memory="1MB")
    swept = in_process.json("simulate", file, "--policy", "fcfs", *arguments)["results"]
    edited = workload([JOBS[0] | {"workers": 3}, JOBS[1] | {"workers": 4}], slots=4, rate="100mbit")
    [plain] = in_process.json("simulate", edited, "--policy", "fcfs")["results"]
    assert swept[-1] | {"swept": {}} == plain
    assert [result["swept"]["rate"]["number"] for result in swept] == [10**9, 10**8] * 2


def test_a_users_text_stays_text(in_process, workload):
    name = "@1+$x^$[b]"
    (in_process.folder / "@star.yaml").write_text(
        "switches: [s1]\nhosts: [{name: h1, switch: s1}, {name: h2, switch: s1}]"
    )
    file = workload([JOBS[0] | {"name": name}])
    key = f"{name}.tensors"
    sweeps = ("--sweep", f"{key}=[4kB, 4kB],8kB", "--sweep", "topology='@star.yaml',star:2")
    outputs = ("--csv", "t.csv", "--plot", "t.svg")
    assert key in in_process.output("simulate", file, "--policy", "fcfs", *sweeps, *outputs)
    table = rows(in_process.folder / "t.csv")
    assert [row[f"'{key}"] for row in table] == ["[4kB, 4kB]"] * 2 + ["8000"] * 2
    assert [row["topology"] for row in table] == ["'@star.yaml", "star:2"] * 2
    assert {key, "[4kB, 4kB]", "fcfs, topology=@star.yaml"} <= texts(in_process.folder / "t.svg")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--sweep jobs", "takes KEY=VALUE"),
        ("--sweep wokers=2", "did you mean 'workers'"),
        ("--sweep tiny.stall.x=2", "unknown key"),
        ("--sweep policy=fcfs", "give --policy a list"),
        ("--sweep jobs=2,1001", "from 1 to 1000"),
        ("--sweep jobs=1000 --sweep workers=8", "8,000 workers, and the limit is 4,096"),
        ("--sweep jobs=1000 --sweep tensors=4MB", "exceed 4 GiB"),
        ("--sweep workers=2,9", "with --sweep workers=9: w.yaml:"),
        ("--sweep tensors=1,5MB", "'1,5MB' is ambiguous"),
        ("--sweep jobs=2,2", "a value twice"),
        ("--sweep jobs=[2", "--sweep jobs"),
        ("--sweep jobs=2 --sweep job_count=3", "set the same thing"),
        ("--sweep slots=2 --sweep memory=1MB", "set the same thing"),
        ("--sweep slots=2 --slots 4", "cannot go with"),
        ("--sweep slots=2,99999", "cannot have 99999 slots"),
        ("--sweep queue=" + ",".join(map(str, range(1000, 1257))), "the limit is 256"),
        ("--csv missing/x.csv", "cannot write"),
        ("--csv w.yaml", "would overwrite the workload"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_sweep_is_refused_before_any_run(in_process, workload, monkeypatch, arguments, cause):
    monkeypatch.delattr("wiresum.testbed.simulator.workload.comparison.run_trial")
    assert cause in in_process.refusal("simulate", workload(), *arguments.split())
