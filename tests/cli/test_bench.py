import importlib.util
import shutil

import pytest

from support.testbeds import needs_mininet

needs_peers = pytest.mark.skipif(
    not (shutil.which("mpirun") and all(map(importlib.util.find_spec, ["mpi4py", "torch"]))),
    reason="needs Open MPI, mpi4py and PyTorch",
)


def test_a_sweep_prints_the_columns_of_nccl_tests_and_draws_a_plot(wiresum):
    arguments = ["-b", "8", "-e", "80000", "-f", "100", "-n", "2", "-d", "half", "-o", "avg"]
    output = wiresum.output("bench", *arguments, "--workers", 2, "--plot", "sweep.svg")
    _, names, _, *lines, _ = map(str.split, output.splitlines())
    assert " ".join(names[1:9]) == "size count type redop time algbw busbw #wrong"
    assert [line[1:5] + line[8:9] for line in lines] == [
        [str(size), str(size // 2), "float16", "avg", "0"] for size in (8, 800, 80000)
    ]
    assert "wiresum</text>" in (wiresum.folder / "sweep.svg").read_text()
    assert not wiresum.files_left()


@needs_mininet
@needs_peers
@pytest.mark.slow
def test_every_peer_s_bytes_cross_the_links(wiresum):
    arguments = ["-b", "64K", "-e", "64K", "-n", "2", "-N", "2", "--topology", "leafspine:2,2,1"]
    report = wiresum.json("bench", *arguments, "--against", "gloo,mpi,ps")
    assert (report["switch"], report["fabric"], report["bridged"]) == ("embedded", "mininet", True)
    (row,) = report["rows"]
    assert list(row["results"]) == ["wiresum", "gloo", "mpi", "ps"]
    for result in row["results"].values():
        assert result["link_traffic"] >= 1
        assert (result["void"], result["samples"]["wrong"]) == (None, 0)
    assert row["results"]["mpi"]["samples"]["algorithm"]
    assert not wiresum.files_left()


@needs_mininet
@needs_peers
@pytest.mark.slow
def test_open_mpi_shares_memory_only_inside_a_host_and_is_timed_at_its_best(wiresum):
    arguments = ["-b", "256K", "-e", "256K", "-n", "2", "-N", "1", "--rate", "50mbit"]
    report = wiresum.json("bench", *arguments, "--hosts", "h1,h3,h1,h3,h1", "--against", "mpi-shm")
    result = report["rows"][0]["results"]["mpi-shm"]
    # In this order of ranks, every algorithm that ignores hosts sends two tensors or more.
    assert result["samples"]["algorithm"] in ("han", "ring of hosts")
    assert 1 <= result["most_sent"] < 1.5
    assert 1 <= result["most_received"] < 1.5
    assert (result["void"], result["samples"]["wrong"]) == (None, 0)
    assert not wiresum.files_left()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-b 1M -e 1K", "--maxbytes 1024 is below"),
        ("-b 2", "must hold one float32"),
        ("-d int32 -o avg", "needs a floating-point"),
        ("--against nccl", "one of gloo, mpi, mpi-shm, ps"),
        ("--hosts h1,h1 --workers 3", "names 2 hosts for 3 workers"),
        ("--hosts h1,h9 --topology star:2", "no host is named 'h9'"),
        ("--hosts h1,,h2", "no host is named ''"),
        ("--hosts h1", "two or more workers"),
        ("--against ps --fabric local", "needs --fabric mininet"),
        ("--workers 5 --topology star:4", "not 5 on 4"),
        ("-b 1000T", "more memory than this machine has"),
        ("--plot missing/sweep.svg", "cannot write"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(in_process, arguments, cause):
    assert cause in in_process.refusal("bench", *arguments.split())


def test_another_collective_is_cut_to_fit_the_ranks_on_shared_hosts(wiresum):
    arguments = ["-b", "4000", "-e", "4000", "-n", "2", "-N", "1", "--hosts", "h3,h1,h3"]
    report = wiresum.json("bench", "--collective", "alltoall", *arguments)
    (row,) = report["rows"]
    assert (report["op"], row["count"]) == ("none", 999)
    assert (report["topology"], report["hosts"]) == ("star:3", ["h3", "h1", "h3"])
    assert row["results"]["wiresum"]["samples"]["wrong"] == 0
    assert row["results"]["wiresum"]["cpu_seconds"] > 0


@pytest.mark.slow
def test_congestion_controls_are_compared_with_real_packets(wiresum):
    arguments = ("--congestion", "reno,mlcc", "-b", "100K", "-n", 11, "--plot", "turns.svg")
    report = wiresum.json("bench", *arguments)
    assert [result["congestion"] for result in report["results"]] == ["reno", "mlcc"]
    for result in report["results"]:
        assert [len(job) for job in result["iteration_seconds"]] == [11, 11]
        assert result["compute_seconds"] < result["mean_seconds"] <= result["p99_seconds"]
        # The default uplink needs 8.8 ms for this size, and saves up 2 ms while idle.
        assert result["compute_seconds"] > 0.006
    assert "job 2" in (wiresum.folder / "turns.svg").read_text()
    assert "need 6 hosts" in wiresum.refusal(
        "bench", *arguments, "--jobs", 3, "--topology", "star:4"
    )
