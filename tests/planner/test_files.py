import pytest

from wiresum import InputError
from wiresum.planner import Edge, Flow, Node
from wiresum.planner.files import load_graph, load_jobs

GRAPH = """\
version: 1
hosts: [a, {name: b, buffer: 4MB}]
switches: [{name: s, mode: sum}]
links:
  - {a: a, b: s, rate: 1gbit}
  - {from: s, to: b, rate: 10mbit, delay: 40ms}
"""
JOBS = """\
version: 1
jobs:
  - {name: train, collective: Reduce-Scatter, size: 1MB, weight: 2.5}
  - hosts: [a, b]
    matrix: [[0, 1kB], [2kB, 0]]
  - demands: [{from: a, to: [b, c], size: 5}]
"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file.yaml").write_text(text)
        return tmp_path / "file.yaml"

    return save


def test_a_graph_file(saved):
    graph = load_graph(str(saved(GRAPH)))
    assert graph.nodes == (Node("a"), Node("b", buffer=4 * 10**6), Node("s", "sum"))
    assert graph.edges == (Edge("a", "s", 1e9), Edge("s", "a", 1e9), Edge("s", "b", 1e7, 0.04))


def test_a_switch_that_does_not_aggregate_never_sums(saved):
    fabric = "switches: [s, {name: t, aggregate: false}]\nlinks: [{a: s, b: t}]\n"
    path = saved(fabric + "hosts: [{name: a, switch: s}]")
    graph = load_graph(str(path), rate=1000, mode="sum")
    assert [node.mode for node in graph.nodes] == [None, "sum", "forward"]


def test_a_jobs_file(saved):
    train, matrix, listed = load_jobs(saved(JOBS))
    assert (train.collective, train.size, train.weight) == ("reduce_scatter", 10**6, 2.5)
    assert {Flow("a", ("b",), 1000), Flow("b", ("a",), 2000)} < set(matrix.demands)
    assert (listed.name, listed.demands) == ("job3", (Flow("a", ("b", "c"), 5),))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1gbit", "0gbit", r":5: links\[0\].rate: '0gbit' is not a rate"),
        ("1gbit", "-1gbit", "'-1gbit' is not a rate"),
        (", rate: 1gbit", "", "has no rate"),
        ("to: b", "to: bb", ":6: .*unknown host or switch 'bb'; did you mean 'b'"),
        ("to: b", "to: a", "a second link from s to a"),
        ("to: b", "to: s", "to itself"),
        ("to: b", "b: b", "'a' and 'b' for both ways"),
        ("from:", "form:", "did you mean 'from'"),
        ("mode: sum", "mode: add", "unknown mode 'add'"),
        ("name: s", "name: a", "a is used twice"),
        ("version: 1", "version: 2", "upgrade wiresum"),
    ],
)
def test_a_bad_graph_names_its_fault(saved, old, new, cause):
    with pytest.raises(InputError, match=cause):
        load_graph(str(saved(GRAPH.replace(old, new))))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Reduce-Scatter", "allgater", "did you mean 'allgather'"),
        ("2.5", "0", "weight: .*greater than 0"),
        ("[2kB, 0]", "[2kB]", "a row and a column for each"),
        ("collective: Reduce-Scatter,", "", "give either"),
    ],
)
def test_bad_jobs_name_their_fault(saved, old, new, cause):
    with pytest.raises(InputError, match=cause):
        load_jobs(saved(JOBS.replace(old, new)))


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("name: null", "null"),
        ("name: 'null'", "null"),
        ("name: ~", "job1"),
        ('"name": null', "job1"),
        ("name: Gr\xf6\xdfe (fp16)", "Gr\xf6\xdfe (fp16)"),
        ('name: "a // b"', "a // b"),
    ],
)
def test_a_job_keeps_its_name(saved, written, name):
    assert load_jobs(str(saved(JOBS.replace("name: train", written))))[0].name == name


def test_dumped_nulls_are_keys_left_out(saved):
    job = "- {name: null, collective: broadcast, size: 1MB, root: null, hosts: null}\n"
    jobs = load_jobs(saved("jobs:\n" + 2 * job))
    assert [(job.name, job.root) for job in jobs] == [("job1", None), ("job2", None)]


def test_a_host_may_be_named_null(saved):
    links = "links: [{a: null, b: x, from: null, to: null, rate: 1gbit, delay: null}]"
    graph = load_graph(saved(f"hosts: [null, x]\n{links}"))
    assert graph.edges == (Edge("null", "x", 1e9), Edge("x", "null", 1e9))
    (job,) = load_jobs(saved("jobs: [{collective: gather, size: 2, hosts: [x, null], root: null}]"))
    assert (job.hosts, job.root) == (("x", "null"), "null")


def test_a_matrix_needs_no_spaces(saved):
    tight = JOBS.replace("[[0, 1kB], [2kB, 0]]", "[[0,1kB],[2kB,0]]")
    assert load_jobs(saved(tight)) == load_jobs(saved(JOBS))
