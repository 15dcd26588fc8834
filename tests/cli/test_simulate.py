from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/workloads"
VERSION_1 = Path(__file__).parents[1] / "release/stored/workload-v1.yaml"


def test_an_urgent_job_is_fastest_where_it_may_evict(in_process):
    results = in_process.json("simulate", EXAMPLES / "urgent.yaml", "--plot", "bars.svg")["results"]
    urgent = {result["setting"]["policy"]: result["jobs"][-1] for result in results}
    assert min(urgent, key=lambda name: urgent[name]["completion_seconds"]) == "preemptive"
    assert [result["evictions"] > 0 for result in results] == [False, False, True]
    assert "mean completion time" in (in_process.folder / "bars.svg").read_text()


def test_a_file_of_version_1_runs_and_repeats_exactly(in_process):
    arguments = ("simulate", VERSION_1, "--congestion", "reno,mlcc", "--plot", "rates.svg")
    text = in_process.output(*arguments)
    assert text.startswith("Simulated:")
    assert "99th percentile" in text
    again = in_process.in_child(*arguments)
    assert (again.returncode, again.stdout) == (0, text)
    assert "Mbit/s" in (in_process.folder / "rates.svg").read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version: 1", "version: 2", "version"),
        ("h1, h3", "h1, h9", "no host 'h9'"),
        ("name: second", "name: first", "two jobs are named"),
        ("compute: 2ms", "compute: 2", "compute"),
        ("queue:", "qeue:", "qeue"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(in_process, old, new, cause):
    (in_process.folder / "w.yaml").write_text(VERSION_1.read_text().replace(old, new))
    line = in_process.refusal("simulate", "w.yaml")
    assert "w.yaml:" in line
    assert cause in line


def test_an_unknown_control_is_refused(in_process):
    assert "not 'cubic'" in in_process.refusal("simulate", VERSION_1, "--congestion", "reno,cubic")


@pytest.mark.parametrize(
    ("locale", "shown"),
    [
        ({"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, r"caf\xe9"),
        ({"PYTHONIOENCODING": "ascii"}, r"caf\xe9"),
        ({"LC_ALL": "C.UTF-8"}, "café"),
    ],
)
def test_a_name_that_the_terminal_lacks_is_spelt_out(in_process, locale, shown):
    workload = VERSION_1.read_text().replace("name: second", "name: café")
    (in_process.folder / "w.yaml").write_text(workload, encoding="utf-8")
    result = in_process.in_child("simulate", "w.yaml", env=locale)
    assert result.returncode == 0, result.stderr
    assert shown in result.stdout
