"""Packets that must be dropped, counted, and leave no trace."""

import pytest
from scapy.layers.inet import IP, UDP

from support.bench import OTHER_UP, UP, Job, Slot, ip_behind
from support.packets import HOST_KIND, SERVICE_IP, Wiresum, rank_set
from wiresum.p4 import JOBS

JOB = Job()
NO_JOB = None
# It is newer than the chunk in progress, so it would reset the ticket if it got that far.
NEWER = JOB.chunk(1, JOB.window)
RESULT = JOB.host_result(1)


def frame(chunk=NEWER, layer=Wiresum, **changes):
    packet = JOB.packet(chunk)
    for name, value in changes.items():
        packet[layer].setfieldval(name, value)
    return bytes(packet)


def flipped(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


# The port, the frame, the event, and the job that it is counted for.
REFUSALS = {
    "port of no member": (OTHER_UP, frame(), "not_member", JOB),
    "result from no member": (OTHER_UP, frame(RESULT), "not_member", JOB),
    "message from no member": (OTHER_UP, frame(kind=HOST_KIND), "not_member", JOB),
    "contribution from the parent": (UP, frame(ranks=rank_set(3)), "not_member", JOB),
    "rank of another port": (1, frame(), "not_member", JOB),
    "own rank and rank 255": (2, frame(ranks=rank_set(1, 255)), "not_member", JOB),
    "service address as source": (
        2,
        frame(RESULT, IP, src=SERVICE_IP, dst=ip_behind(1)),
        "not_member",
        JOB,
    ),
    "unknown epoch": (2, frame(epoch=JOB.epoch + 1), "unknown_job", JOB),
    "unknown job": (2, frame(job=9), "unknown_job", Job(9)),
    "job beyond the limit": (2, frame(job=JOBS + JOB.id), "malformed", NO_JOB),
    "earlier version": (2, frame(version=1), "malformed", JOB),
    "later version": (2, frame(version=3), "malformed", JOB),
    "empty set": (2, frame(ranks=0), "malformed", JOB),
    "contribution with host flags": (2, frame(host_flags=16), "malformed", JOB),
    "contribution to all": (2, frame(to_all=1), "malformed", JOB),
    "contribution by a switch": (2, frame(by_switch=1), "malformed", JOB),
    "bad CRC": (2, flipped(frame(), 50), "malformed", JOB),
    "result with a bad CRC": (2, flipped(frame(RESULT), 105), "malformed", JOB),
    "bad IP checksum": (2, flipped(frame(), 25), "malformed", JOB),
    "short payload": (2, frame(NEWER.but(data=NEWER.data[:-4])), "malformed", JOB),
    "long payload": (2, frame(NEWER.but(data=NEWER.data + bytes(4))), "malformed", JOB),
    "trailing byte": (2, frame() + b"\0", "malformed", JOB),
    "wrong UDP length": (2, frame(layer=UDP, len=72), "malformed", JOB),
    "first fragment": (2, frame(layer=IP, flags="MF"), "malformed", JOB),
    "straight to a worker": (2, frame(layer=IP, dst=ip_behind(1)), "malformed", JOB),
    "result cut short": (2, frame(RESULT)[:-1], "malformed", JOB),
    "cut in the payload": (2, frame()[:-1], "malformed", JOB),
    "cut in our header": (2, frame()[:105], "malformed", NO_JOB),
    "cut in UDP": (2, frame()[:41], "malformed", NO_JOB),
    "cut in IP": (2, frame()[:33], "malformed", NO_JOB),
    "last hop spent": (2, frame(layer=IP, ttl=1), "no_route", JOB),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_refused_packet_changes_no_state(bench, refusal):
    port, refused, event, counted_for = REFUSALS[refusal]
    bench.install(JOB)
    bench.absorb(JOB.chunk(0))
    before = bench.events(counted_for)

    assert bench.send_frame(port, refused) == []

    assert bench.events(counted_for) == before | {f"dropped_{event}": 1}
    assert bench.slots() == [Slot(JOB.id, 0, rank_set(0))]
    bench.absorb(JOB.chunk(1))
    assert bench.send(JOB.chunk(2)) == [(UP, JOB.sum([0, 1, 2]))]


def test_crc_covers_every_byte_of_the_header(bench):
    bench.install(JOB)
    message = frame(kind=HOST_KIND)
    assert len(bench.send_frame(2, message)) == 1
    assert [i for i in range(42, 106) if bench.send_frame(2, flipped(message, i))] == []
