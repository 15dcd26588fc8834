from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.layout import Layout
from wiresum.bench.measure import Samples
from wiresum.bench.results import summarise
from wiresum.bench.settings import Settings
from wiresum.bench.values import UFUNCS, Reduction
from wiresum.testbed import FabricOptions
from wiresum.testbed.simulator.campaign.reference import expected

RANKS = 8
MEBIBYTE = 1 << 20
# What a ring needs for a mebibyte at 100 Mbit/s, with 1,448 bytes in each frame of 1,514.
RING_SECONDS = 1.75 * MEBIBYTE * 8 / 1e8 * 1514 / 1448


def reduced(datatype, op, call):
    tensors = np.empty((RANKS, 40_000), datatype)
    for rank, tensor in enumerate(tensors):
        Reduction(rank, RANKS, datatype, op).fill(tensor, call)
    total = UFUNCS[op].reduce(tensors, dtype=tensors.dtype)
    return total / tensors.dtype.type(RANKS) if op == "avg" else total


@pytest.mark.parametrize("op", ["sum", "min", "max", "prod"])
@pytest.mark.parametrize("datatype", ["int8", "uint64", bfloat16, "float16", "float32"])
def test_a_right_result_passes_and_a_stale_one_does_not(datatype, op):
    workload = Reduction(0, RANKS, datatype, op)
    result = reduced(datatype, op, call=3)
    assert workload.count_wrong(result, 3) == 0
    assert workload.count_wrong(result, 4) > 1000


@pytest.mark.parametrize("error", [1e-4, -1e-4, np.nan, np.inf])
@pytest.mark.parametrize("op", ["sum", "avg"])
def test_one_wrong_element_is_counted(op, error):
    result = reduced("float32", op, call=0)
    result[-1] += error
    assert Reduction(0, RANKS, "float32", op).count_wrong(result, 0) == 1


@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize("datatype", [bfloat16, "float16", "float32"])
def test_16_bit_lanes_are_held_to_their_own_bound(datatype, op):
    workloads = [Reduction(rank, RANKS, datatype, op, narrow=True) for rank in range(RANKS)]
    tensors = np.empty((RANKS, 40_000), datatype)
    for workload, tensor in zip(workloads, tensors, strict=True):
        workload.fill(tensor, 0)
    result = expected(tensors, op, exact=False, lanes=16)
    assert workloads[0].count_wrong(result, 0) == 0
    result[np.abs(result).argmin()] += 0.004 / (RANKS if op == "avg" else 1)
    assert workloads[0].count_wrong(result, 0) == 1


def test_16_bit_lanes_halve_our_limit_and_nobody_elses(monkeypatch):
    def shares():
        return [judge(MEBIBYTE, library=name).share_of_limit for name in ("wiresum", "gloo")]

    ours, gloo = shares()
    monkeypatch.setenv("WIRESUM_LANES", "16")
    assert shares() == pytest.approx([ours / 2, gloo])


@pytest.mark.parametrize(
    ("datatype", "op", "tensors"),
    [
        ("int32", "sum", 1),
        ("bfloat16", "sum", 1.75),
        ("int64", "sum", 1.75),
        ("float32", "max", 1.75),
    ],
)
def test_our_limit_is_a_ring_s_where_the_hosts_reduce(datatype, op, tensors):
    result = judge(MEBIBYTE, library="wiresum", datatype=datatype, op=op)
    assert result.share_of_limit == pytest.approx(tensors * MEBIBYTE * 8 / 1e8 * 1514 / 1408 / 0.1)


def judge(size, layout="12345678", library="gloo", datatype="float32", op="sum", **changes):
    """`layout` has the number of each rank's host."""
    topology = FabricOptions(topology="star:8", rate=10**8).resolve()
    hosts = [topology.host_by_name[f"h{number}"] for number in layout]
    traffic = {host.name: 3 * 2 * size for host in hosts}
    ours = Samples([0.1, 0.09, 0.2], [0.01], 3, sent_by_host=traffic, received_by_host=traffic)
    samples = {"wiresum": ours, "gloo": replace(ours, **changes)}
    settings = Settings(min_bytes=size, max_bytes=size, datatype=datatype, op=op)
    (count,) = settings.counts()
    return summarise(samples, settings, hosts, topology.mtu, count).results[library]


def test_a_peer_at_its_limit_gives_a_ratio_of_medians():
    result = judge(MEBIBYTE, seconds=[RING_SECONDS])
    assert result.share_of_limit == pytest.approx(1)
    assert result.ratio == pytest.approx(RING_SECONDS / 0.1)
    assert result.busbw == pytest.approx(1.75 * MEBIBYTE / RING_SECONDS)


@pytest.mark.parametrize(
    ("size", "share", "is_void"),
    [(MEBIBYTE, 0.86, False), (MEBIBYTE, 0.84, True), (MEBIBYTE // 2, 0.2, False)],
)
def test_a_slow_peer_voids_its_ratio_from_a_mebibyte(size, share, is_void):
    assert bool(judge(size, seconds=[RING_SECONDS / share]).void) == is_void


def test_a_peer_that_bypassed_the_links_voids_its_ratio():
    assert "cross the links" in judge(1024, received_by_host={"h1": 500}).void


def test_only_what_must_cross_between_hosts_is_asked_of_a_peer():
    once = dict.fromkeys(["h1", "h2"], 3 * 1024)
    assert not judge(1024, "11112222", received_by_host=once).void
    assert judge(1024, "11112222", received_by_host=once | {"h2": 0}).void
    alone = judge(MEBIBYTE, "1111", seconds=[60], received_by_host={"h1": 0})
    assert (alone.void, alone.share_of_limit) == (None, None)


def test_the_busiest_link_is_reported_in_each_direction():
    traffic = {"sent_by_host": {"h1": 900, "h2": 300}, "received_by_host": {"h1": 300, "h2": 600}}
    result = judge(100, "112", **traffic)
    assert (result.most_sent, result.most_received, result.link_traffic) == (3, 2, 1.5)


@pytest.mark.parametrize(
    ("name", "layout", "ours", "gloo", "mpi"),
    [
        ("allreduce", "12345678", 1, 1.75, 1.75),
        ("allreduce", "11112222", 1, 1.75, 1),
        ("allreduce", "11123344", 1, 1.75, 1.5),
        ("allreduce", "12341234", 1, 3.5, 1.5),
        ("reduce", "1234", 1, 1.5, 1),
        ("reduce_scatter", "1122", 0.5, 1.5, 0.5),
        ("broadcast", "12345", 1, 3, 1),
        ("broadcast", "11112222", 1, 4, 1),
        ("allgather", "1122", 0.5, 0.75, 0.5),
        ("alltoall", "1122", 1, 1, 1),
        ("gather", "1112", 0.25, 0.25, 0.25),
        ("sendrecv", "1212", 2, 2, 2),
        *((name, "111", 0, 0, 0) for name in COLLECTIVES),
    ],
)
def test_a_library_s_limit_follows_the_layout(name, layout, ours, gloo, mpi):
    loads = COLLECTIVES[name].busiest_link
    found = [loads[library](Layout(layout)) for library in ("wiresum", "gloo", "mpi-shm")]
    assert found == pytest.approx([ours, gloo, mpi])


@pytest.mark.parametrize("name", COLLECTIVES)
def test_a_collective_that_does_nothing_is_found_out(name):
    tensor, wrong = np.empty(1600, np.float32), 0
    for rank in range(RANKS):
        workload = COLLECTIVES[name].workload(rank, RANKS, "float32", "sum")
        workload.fill(tensor, 0)
        wrong += workload.count_wrong(tensor, 0)
    assert wrong >= 1400
