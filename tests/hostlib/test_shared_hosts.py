"""Ranks on one host share memory, and get the same results as ranks that do not."""

import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import wiresum
from support.collective_cases import random_case
from support.descriptors import open_files
from support.polling import eventually
from support.ranks import Ranks

LAYOUTS = {
    "one host": "11111111",
    "even": "11112222",
    "interleaved": "13131313",
    "uneven": "11123344",
    "shuffled": "31411413",
}
INPUTS = list(np.random.default_rng(0).normal(size=(8, 150_001)).astype(np.float32))
CALLS = [{}, {"op": "avg"}, {"lanes": 16}, {"exact": True}]


def hosts_of(layout):
    return [f"h{number}" for number in layout]


def leftovers():
    """This process's descriptors and mappings of shared memory, and its mailboxes."""
    links = open_files()
    sockets = {link.rpartition("[")[2].rstrip("]") for link in links if "socket:" in link}
    table = [line.split() for line in Path("/proc/self/net/unix").read_text().splitlines()]
    return (
        sum("memfd:wiresum" in link for link in links),
        Path("/proc/self/maps").read_text().count("memfd:wiresum"),
        sum(row[-1].startswith("@wiresum-") and row[6] in sockets for row in table),
    )


@pytest.fixture(scope="module")
def unshared_bits(fabric):
    with Ranks(fabric, 8, hosts=hosts_of("12345678")) as ranks:
        results = [ranks.allreduce(INPUTS, **call).tobytes() for call in CALLS]
        assert ranks.total("bytes_shared") == 0  # Though all these hosts are on one machine.
    return results


@pytest.fixture(scope="module", params=LAYOUTS)
def ranks(request, fabric):
    with Ranks(fabric, 8, hosts=hosts_of(LAYOUTS[request.param]), window=64) as ranks:
        ranks.layout = LAYOUTS[request.param]
        yield ranks


def test_the_bits_are_those_of_ranks_that_share_nothing(ranks, unshared_bits):
    assert [ranks.allreduce(INPUTS, **call).tobytes() for call in CALLS] == unshared_bits


def test_each_host_sends_the_tensor_once(ranks):
    before = ranks.total("bytes_sent"), ranks.total("retransmits")
    ranks.allreduce(INPUTS)
    sent = ranks.total("bytes_sent") - before[0] - 1472 * (ranks.total("retransmits") - before[1])
    hosts = len(set(ranks.layout))
    assert sent <= (1.3 * hosts * INPUTS[0].nbytes if hosts > 1 else 0)


def test_every_collective_agrees_with_numpy(ranks):
    cases = [random_case(ranks.size, seed) for seed in range(30)]
    results = ranks.each(lambda comm: [[w.wait() for w in case.start(comm)] for case in cases])
    for rank, own in enumerate(results):
        for case, result in zip(cases, own, strict=True):
            case.check(rank, *result)


def test_subgroups_use_their_parents_memory(ranks):
    before = leftovers()

    def run(comm):
        with comm.split(comm.rank % 3, -comm.rank) as group:
            total = group.allreduce(np.full(50_000, 1 << comm.rank, np.int32))
            assert leftovers() == before
            return np.unique(total).item(), group.stats().bytes_shared > 0

    for rank, (total, has_shared) in enumerate(ranks.each(run)):
        group = range(rank % 3, 8, 3)
        assert total == sum(1 << member for member in group)
        assert has_shared == ([ranks.layout[each] for each in group].count(ranks.layout[rank]) > 1)


@pytest.mark.slow
def test_a_subgroup_of_a_crowded_host_shares_only_within_the_first_domains(fabric):
    def run(comm):
        if comm.rank not in (7, 8, 9):
            return None
        with comm.subgroup([9, 8, 7]) as group:
            assert (group.allreduce(np.ones(50_000, np.float32)) == 3).all()
            return group.stats().bytes_shared > 0

    with Ranks(fabric, 18, hosts=["h1"] * 18) as ranks:
        assert ranks.each(run)[7:10] == [True, True, False]


def test_a_subgroup_outlives_its_parent_and_then_nothing_is_left(fabric):
    before = leftovers()
    with Ranks(fabric, 2, hosts=["h1"] * 2) as ranks:
        groups = ranks.each(lambda comm: comm.subgroup([0, 1]))
        ranks.each(lambda comm: comm.close())
        assert np.subtract(leftovers(), before).tolist() == [2, 2, 0]
        totals = ranks.each(lambda comm: groups[comm.rank].allreduce(np.ones(9000, np.float32)))
        assert (np.array(totals) == 2).all()
        ranks.each(lambda comm: groups[comm.rank].close())
    assert leftovers() == before


def test_the_setting_must_be_one_or_zero(fabric, monkeypatch):
    monkeypatch.setenv("WIRESUM_SHARED_MEMORY", "some")
    with pytest.raises(wiresum.InputError, match="WIRESUM_SHARED_MEMORY must be 1 or 0"):
        wiresum.init(rank=0, size=2, controller=fabric.controller, job="never")


class Neighbourhood:
    """Four ranks on h1, h1, h1 and h2. One is a process, and the others are threads."""

    def __init__(self, fabric, rank, program, timeout, variables):
        job = f"test-{uuid.uuid4().hex[:8]}"
        place = {"RANK": str(rank), "WORLD_SIZE": "4", "WIRESUM_JOB": job, **variables}
        command = [sys.executable, "-uc", f"import os, numpy as np, wiresum\n{program}"]
        self.process = fabric.popen("h1", command, place, stdout=subprocess.PIPE, text=True)
        self.pool = ThreadPoolExecutor(3)
        options = {"size": 4, "job": job, "controller": fabric.controller, "timeout": timeout}
        self.joins = [
            self.pool.submit(wiresum.init, rank=each, host="h2" if each == 3 else "h1", **options)
            for each in range(4)
            if each != rank
        ]

    def each(self, function):
        return list(self.pool.map(lambda join: function(join.result()), self.joins))

    def close(self):
        with self.process, self.pool:
            self.process.kill()
            for join in self.joins:
                if not join.exception():
                    self.pool.submit(join.result().close)


@pytest.fixture
def start(fabric):
    started = []

    def start(rank, program, timeout=600, **variables):
        started.append(Neighbourhood(fabric, rank, program, timeout, variables))
        return started[-1]

    yield start
    for each in started:
        each.close()


SUM_ONCE = """
with wiresum.init() as comm:
    print(comm.allreduce(np.ones(300_000, "f4")).min(), comm.stats().bytes_shared)
"""
NO_MEMFD = """
from wiresum.common import memory_files
def forbidden(*arguments):
    raise PermissionError
memory_files.create = forbidden
"""


def add_ones(comm):
    return np.unique(comm.allreduce(np.ones(300_000, np.float32))).item()


@pytest.mark.parametrize(
    ("prologue", "variables"),
    [("", {"WIRESUM_SHARED_MEMORY": "0"}), (NO_MEMFD, {})],
    ids=["told not to", "forbidden"],
)
def test_a_rank_that_cannot_share_uses_the_network_and_the_others_still_share(
    start, prologue, variables
):
    job = start(0, prologue + SUM_ONCE, **variables)
    assert job.each(add_ones) == [4] * 3
    assert job.each(lambda comm: comm.stats().bytes_shared > 0) == [True, True, False]
    assert job.process.stdout.readline() == "4.0 0\n"


def test_a_forked_child_lets_go_of_the_memory(start):
    program = """
with wiresum.init() as comm:
    if not os.fork():
        paths = [os.path.realpath(each) for each in os.scandir("/proc/self/fd")]
        os._exit("memfd:wiresum" in str(paths) + open("/proc/self/maps").read())
    print(os.wait()[1], comm.allreduce(np.ones(300_000, "f4")).min())
"""
    job = start(0, program)
    assert job.each(add_ones) == [4] * 3
    assert job.process.stdout.readline() == "0 4.0\n"


def test_a_thread_with_the_smallest_stack_can_call(start):
    program = """
import sys, threading
threading.stack_size((32 if sys.version_info < (3, 14) else 64) << 10)
with wiresum.init() as comm:
    caller = threading.Thread(target=lambda: print(comm.allreduce(np.ones(300_000, "f4")).min()))
    caller.start()
    caller.join()
"""
    job = start(0, program)
    assert job.each(add_ones) == [4] * 3
    assert job.process.stdout.readline() == "4.0\n"


def name_the_dead_and_go_on(dead):
    def run(comm):
        with pytest.raises(wiresum.PeerError, match=f"rank {dead} died"):
            [add_ones(comm) for _ in range(100_000)]
        with comm.shrink() as rest:
            return rest.gone, add_ones(rest), rest.stats().bytes_shared > 0

    return run


@pytest.mark.parametrize("dead", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_neighbour_that_is_killed_in_a_call_is_named_and_the_rest_go_on_sharing(start, dead):
    program = """
comm = wiresum.init()
comm.allreduce(np.ones(300_000, "f4"))
comm.iallreduce(np.ones(300_000, "f4"))
os.kill(os.getpid(), 9)
"""
    results = start(dead, program).each(name_the_dead_and_go_on(dead))
    assert results == [((dead,), 3, True), ((dead,), 3, True), ((dead,), 3, False)]


def before_sharing(signal_name):
    return f"""
import signal
from wiresum._job.shared_memory import Mailbox
share = Mailbox.share
Mailbox.share = lambda *given: [os.kill(os.getpid(), signal.{signal_name}), share(*given)][1]
"""


@pytest.mark.slow
def test_a_first_rank_that_dies_before_it_shares_is_named(start):
    before = leftovers()
    for join in start(0, before_sharing("SIGKILL") + SUM_ONCE).joins[:2]:
        with pytest.raises(wiresum.PeerError, match="rank 0 died or left as the job started"):
            join.result()
    assert leftovers() == before


@pytest.mark.slow
def test_another_rank_that_dies_then_is_named_by_the_first_call(start):
    results = start(1, before_sharing("SIGKILL") + SUM_ONCE).each(name_the_dead_and_go_on(1))
    assert [total for _, total, _ in results] == [3] * 3


@pytest.mark.slow
def test_a_first_rank_that_is_stopped_before_it_shares_is_named(start):
    for join in start(0, before_sharing("SIGSTOP") + SUM_ONCE, timeout=15).joins[:2]:
        with pytest.raises(wiresum.DeadlineError, match="rank 0 did not share its memory"):
            join.result()


def is_stopped(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2][0] == "T"


STOPS = f"""
comm = wiresum.init()
comm.barrier()
os.kill(os.getpid(), {signal.SIGSTOP:d})
print(comm.allreduce(np.ones(300_000, "f4")).min())
comm.close()
"""


def test_a_stopped_neighbour_is_waited_for(start):
    job = start(2, STOPS)
    job.each(lambda comm: comm.barrier())
    works = job.each(lambda comm: comm.iallreduce(np.ones(300_000, np.float32)))
    eventually(lambda: is_stopped(job.process) and job.joins[0].result().stats().repair_timeouts)
    assert not any(work.done() for work in works)
    os.kill(job.process.pid, signal.SIGCONT)
    assert all((work.wait() == 4).all() for work in works)
    assert job.process.stdout.readline() == "4.0\n"


@pytest.mark.slow
def test_a_neighbour_that_stays_stopped_is_named(start):
    def run(comm):
        comm._set_timeout(2)
        with pytest.raises(wiresum.DeadlineError, match="rank 2 did not answer"):
            add_ones(comm)

    job = start(2, STOPS)
    job.each(lambda comm: comm.barrier())
    eventually(lambda: is_stopped(job.process))
    job.each(run)
