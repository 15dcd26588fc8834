"""Jobs that measure their own links, on a cabled fabric."""

import logging
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

import wiresum
from support.command import Command
from support.ranks import Ranks
from wiresum.testbed import FabricOptions, start_fabric

# Links this slow keep their rates on a busy machine.
UNEQUAL = """
switches: [middle]
hosts:
  - {name: a, switch: middle, rate: 16mbit}
  - {name: b, switch: middle, rate: 4mbit}
  - {name: c, switch: middle, rate: 16mbit}
"""


@pytest.fixture(scope="module")
def fabric(tmp_path_factory):
    file = tmp_path_factory.mktemp("topology") / "unequal.yaml"
    file.write_text(UNEQUAL)
    with start_fabric(FabricOptions(topology=file)) as fabric:
        yield fabric


def links_of(comm):
    return comm._settings.links and zlib.decompress(comm._settings.links.deflated)


@pytest.mark.slow
def test_one_rank_of_each_host_measures_and_subgroups_plan_by_it(fabric):
    def gather_in_subgroup(comm):
        with comm.split(0, key=-comm.rank) as group:
            parts = group.allgather(np.full(20_000, group.rank, np.int32))
            return links_of(group), parts.reshape(4, -1)[:, -1].tolist(), group.stats()

    with Ranks(fabric, 4, hosts=["a", "a", "b", "c"], links="measure", algorithm="plan") as job:
        assert job.total("bytes_sent") < 50_000
        files, parts, stats = zip(*job.each(gather_in_subgroup), strict=True)
        (text,) = {*files, *job.each(links_of)}
    graph = yaml.safe_load(text)
    rates = {link["to"]: float(link["rate"].removesuffix("mbit")) for link in graph["links"]}
    assert [rates[host] for host in graph["hosts"]] == pytest.approx([14.9, 3.7, 14.9], rel=0.25)
    assert parts == ([0, 1, 2, 3],) * 4
    assert [each.collectives_planned for each in stats] == [1] * 4


def test_one_host_has_nothing_to_measure(fabric):
    with Ranks(fabric, 2, hosts=["a", "a"], links="measure") as job:
        assert job.each(links_of) == [None, None]
        assert job.allreduce([np.ones(5000, "f4")] * 2)[-1] == 2


def test_a_job_without_time_to_measure_says_so_and_runs(fabric, monkeypatch, caplog):
    monkeypatch.setattr("wiresum._plans.measuring._MOST_SECONDS", 0.05)
    start = time.monotonic()
    with caplog.at_level(logging.WARNING), Ranks(fabric, 3, links="measure") as job:
        assert time.monotonic() < start + 10
        assert job.each(links_of) == [None] * 3
        assert job.allreduce([np.ones(5000, "f4")] * 3)[-1] == 3
    assert caplog.text.count("too few to measure the links of 3 hosts") == 1


def test_a_rank_that_does_not_measure_is_noticed(fabric):
    def start(rank):
        options = {"controller": fabric.controller, "job": "half", "timeout": 20}
        with wiresum.init(rank=rank, size=2, links="measure" if rank else None, **options) as comm:
            comm.barrier()

    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(start, rank) for rank in range(2)]
    assert 'some ranks gave links="measure"' in str(calls[1].exception())


def test_a_plan_from_a_file_cannot_go_with_measuring(tmp_path, monkeypatch):
    (tmp_path / "plan.json").write_text("{}")
    monkeypatch.setenv("WIRESUM_LINKS", "measure")
    with pytest.raises(wiresum.InputError, match="needs its file of links"):
        wiresum.init(rank=0, size=2, controller="unix:/nowhere", plan=tmp_path / "plan.json")


@pytest.mark.slow
def test_run_passes_the_word_on():
    program = (sys.executable, "-c", "import os; print(os.environ['WIRESUM_LINKS'])")
    with Command() as command:
        assert "] measure\n" in command.output(
            "run", "-n", "1", "--links", "measure", "--", *program
        )
