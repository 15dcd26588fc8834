"""What the controller can learn and do by packet-out."""

import time

import pytest
from scapy.layers.l2 import Ether

from support.bench import HOST_PORTS, UP, Job, Slot, mac_behind
from support.packets import SERVICE_MAC, rank_set
from wiresum.p4 import CPU_PORT, JOBS, PROBE_ETHER_TYPE, PROFILES, Operation

PROBE = bytes(Ether(src=mac_behind(UP), dst=SERVICE_MAC, type=PROBE_ETHER_TYPE) / b"from spine")


def nonzero(reply):
    return {name: value for name, value in reply.items() if value and name != "age"}


def test_pool_reply_repeats_the_request_and_counts_slots(bench):
    first, second = bench.install(Job(1)), bench.install(Job(2, ports=(1, 2, UP)))
    bench.absorb(first.chunk(0), first.chunk(0, 1), second.chunk(0), second.chunk(0, 1))
    bench.send(second.chunk(1))
    [reply] = bench.packet_out(Operation.READ_POOL, job=1, tag=2**32 - 1, index=1, payload=PROBE)
    assert (reply.port, reply.frame) == (CPU_PORT, PROBE)
    request = {"operation": Operation.READ_POOL, "tag": 2**32 - 1, "index": 1}
    assert nonzero(reply.metadata) == request | {"held": 2, "in_use": 3, "ever_used": 4}


def test_slot_reply_names_the_chunk(bench):
    job = bench.install(Job(7))
    bench.absorb(job.chunk(0, 2**55 + 5), job.chunk(2, 2**55 + 5))
    chunk = {"job": 7, "epoch": job.epoch, "sequence": 2**55 + 5, "ranks": rank_set(0, 2)}
    pool = {"operation": Operation.READ_SLOT, "in_use": 1, "ever_used": 1}
    assert nonzero(bench.ask(Operation.READ_SLOT)) == pool | chunk


def test_age_is_microseconds_since_the_last_merge(bench):
    job = bench.install(Job())
    bench.absorb(job.chunk(0))
    time.sleep(0.05)
    assert bench.ask(Operation.READ_SLOT)["age"] >= 49_000
    started = time.monotonic()
    bench.absorb(job.chunk(1))
    assert bench.ask(Operation.READ_SLOT)["age"] <= (time.monotonic() - started) * 1e6 + 1000


def test_slot_is_freed_once_and_only_for_its_holder(bench):
    job = bench.install(Job())
    bench.absorb(job.chunk(0, 0), job.chunk(0, 1))
    assert bench.ask(Operation.FREE_SLOT, index=0, job=2)["job"] == job.id
    for _ in range(2):
        reply = bench.ask(Operation.FREE_SLOT, index=0, job=job.id)
        assert (reply["epoch"], reply["held"], reply["in_use"]) == (0, 1, 1)
    assert bench.slots() == [Slot(job.id, 1, rank_set(0))]

    bench.absorb(job.chunk(1, 0))
    assert bench.send(job.chunk(2, 0)) == [(UP, job.sum([1, 2], 0))]


@pytest.mark.parametrize("profile", PROFILES, ids=lambda profile: profile.name)
def test_indexes_outside_the_pool_read_as_free(bench, profile):
    for index in (0, profile.slots - 1, profile.slots, 2**32 - 1):
        for job in (0, JOBS):
            reply = bench.ask(Operation.FREE_SLOT, index=index, job=job)
            assert nonzero(reply) == nonzero({"operation": Operation.FREE_SLOT, "index": index})


def test_unknown_operation_gets_no_reply(bench):
    assert bench.packet_out(0) == []
    assert bench.packet_out(max(Operation) + 1) == []


def test_frame_is_sent_as_it_is_and_only_to_a_real_port(bench):
    job = bench.install(Job())
    frame = bytes(job.packet(job.chunk(0)))
    assert bench.packet_out(Operation.SEND_FRAME, index=UP, payload=frame) == [(UP, frame, {})]
    for index in (CPU_PORT, 511, 512 + UP):
        assert bench.packet_out(Operation.SEND_FRAME, index=index, payload=frame) == []
    assert bench.events(job) == {}


def test_probe_comes_to_the_controller_whole_with_its_port(bench):
    [arrival] = bench.outputs_after(UP, PROBE)
    assert (arrival.port, arrival.frame) == (CPU_PORT, PROBE)
    assert nonzero(arrival.metadata) == {"operation": Operation.SEND_FRAME, "index": UP}


def test_probe_from_a_host_is_dropped_and_counted(bench):
    for port in HOST_PORTS:
        assert bench.outputs_after(port, PROBE) == []
    assert bench.events() == {"dropped_not_member": len(HOST_PORTS)}
