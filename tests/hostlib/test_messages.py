"""The engine's reliable messages, through a fabric that loses, repeats and reorders packets."""

import numpy as np
import pytest

from support.ranks import Ranks
from support.sums import random_inputs
from wiresum._engine import ALL_PEERS
from wiresum.testbed import FabricOptions, start_fabric

DONE, MISMATCH = 1, 2


@pytest.fixture(scope="module")
def lossy():
    options = FabricOptions(topology="leafspine:1,2,2", loss=0.02, duplicate=0.05, reorder=0.05)
    with start_fabric(options) as fabric, Ranks(fabric, 4) as ranks:
        yield [comm._engine for comm in ranks.comms]


def outcomes(operations):
    assert all(operation.wait(60) for operation in operations)
    return [operation.result()[0] for operation in operations]


@pytest.mark.parametrize("length", [0, 1, 1409, 135_168, 400_001])
@pytest.mark.parametrize("peer", [3, ALL_PEERS])
def test_a_message_sent_before_it_is_expected_arrives_whole(lossy, peer, length):
    (data,) = random_inputs(1, length, np.uint8)
    receivers = lossy[1:] if peer == ALL_PEERS else [lossy[peer]]
    send = lossy[0].send(peer, (peer, length), data)
    send.wait(0.05)
    copies = [np.zeros_like(data) for _ in receivers]
    receives = [
        engine.expect(0, (peer, length), copy)
        for engine, copy in zip(receivers, copies, strict=True)
    ]
    assert set(outcomes([send, *receives])) == {DONE}
    assert all(np.array_equal(copy, data) for copy in copies)


def test_large_messages_may_be_received_in_another_order(lossy):
    messages = random_inputs(2, 200_000, np.uint8)
    sends = [lossy[2].send(1, (0, key), data) for key, data in enumerate(messages)]
    for key in (1, 0):
        copy = np.zeros(200_000, np.uint8)
        assert outcomes([lossy[1].expect(2, (0, key), copy)]) == [DONE]
        assert np.array_equal(copy, messages[key])
    assert outcomes(sends) == [DONE, DONE]


@pytest.mark.parametrize(("sent", "expected"), [(10, 200_000), (200_000, 10)])
def test_a_wrong_length_is_reported_and_writes_nothing(lossy, sent, expected):
    copy = np.zeros(expected, np.uint8)
    receive = lossy[0].expect(1, (1, sent), copy)
    send = lossy[1].send(0, (1, sent), np.ones(sent, np.uint8))
    assert outcomes([send, receive]) == [DONE, MISMATCH]
    assert receive.result()[2] == sent
    assert not copy.any()
