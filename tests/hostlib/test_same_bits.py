"""A result depends on the inputs and the job's size, and on nothing about the fabric."""

import numpy as np
import pytest

from support.ranks import Ranks
from support.sums import BLOCK, assert_within_bound, random_inputs
from wiresum.controller.client import Client
from wiresum.testbed import FabricOptions, start_fabric

SIZE = 4
FAULTS = {"loss": 0.05, "duplicate": 0.05, "reorder": 0.05}
CONDITIONS = {
    "full-pool": {},
    "no-slots": {"slots": 0},
    "two-slots": {"slots": 2},
    "faults": FAULTS,
}
HOSTS = {"star:4": [1, 2, 3, 4], "leafspine:2,2,2": [1, 2, 3, 4], "fattree:4": [1, 2, 3, 16]}
CHUNKS = 750


@pytest.fixture(scope="module")
def inputs():
    values = random_inputs(SIZE, CHUNKS * BLOCK - 5)
    for rank in range(SIZE):
        values[rank] *= np.float32(10.0) ** (np.arange(len(values[rank])) % 9 - 4)
    return values


@pytest.fixture(scope="module")
def expected(fabric, inputs):
    with Ranks(fabric, SIZE) as ranks:
        result = ranks.allreduce(inputs)
    assert_within_bound(result, inputs)
    return result.tobytes()


def fabrics():
    """Each topology in each condition. The quick ones have each of both at least once."""
    quick = {"full-pool": "fattree:4", "no-slots": "star:4"}
    for topology, hosts in HOSTS.items():
        for name, options in CONDITIONS.items():
            marks = [] if topology == quick.get(name, "leafspine:2,2,2") else [pytest.mark.slow]
            yield pytest.param(topology, hosts, options, id=f"{topology}-{name}", marks=marks)


@pytest.mark.parametrize(("topology", "hosts", "options"), list(fabrics()))
def test_every_fabric_gives_the_same_bits(inputs, expected, topology, hosts, options):
    with (
        start_fabric(FabricOptions(topology=topology, **options)) as fabric,
        Ranks(fabric, SIZE, hosts=[f"h{host}" for host in hosts], algorithm="switch") as ranks,
        Client(fabric.controller) as client,
    ):
        assert ranks.allreduce(inputs).tobytes() == expected
        counters, stats = client.counters(ranks.name), ranks.comms[0].stats()
    assert stats.chunks_in_switch + stats.chunks_on_host == CHUNKS
    assert (counters.total("merged") > 0) == (options.get("slots") != 0)
    if not options:
        assert stats.chunks_in_switch >= 0.99 * CHUNKS
    elif options == FAULTS:
        assert counters.total("dropped_duplicate") > 0
        assert ranks.total("repairs_from_cache") > 0
        assert ranks.total("repairs_collected") > 0
        assert stats.chunks_repaired > 0
    else:
        assert counters.total("sent_to_owner") > 0
        assert stats.chunks_on_host > 0


@pytest.mark.parametrize("window", [1, 16, 1024])
@pytest.mark.parametrize("algorithm", ["switch", "ring"])
def test_the_algorithm_and_the_window_change_no_bit(fabric, inputs, expected, algorithm, window):
    with Ranks(fabric, SIZE, algorithm=algorithm, window=window) as ranks:
        assert ranks.allreduce(inputs).tobytes() == expected
        assert (ranks.total("chunks_in_switch") == 0) == (algorithm == "ring")


def test_jumbo_frames_change_no_bit_even_beside_a_non_finite_block(fabric, inputs, expected):
    damaged = [values.copy() for values in inputs]
    damaged[1][3 * BLOCK] = np.inf
    with Ranks(fabric, SIZE) as ranks:
        expected_damaged = ranks.allreduce(damaged).tobytes()
    with (
        start_fabric(FabricOptions(topology="star:4", mtu=9000)) as jumbo,
        Ranks(jumbo, SIZE) as ranks,
    ):
        assert ranks.allreduce(inputs).tobytes() == expected
        assert ranks.comms[0].stats().chunks_in_switch == CHUNKS // 6
        assert ranks.allreduce(damaged).tobytes() == expected_damaged


@pytest.mark.slow
def test_256_ranks_of_the_largest_mantissa_do_not_wrap(monkeypatch):
    # These ranks share one interpreter, so on a busy machine one may wait long for its turn.
    monkeypatch.setattr("wiresum._job.controller._FIRST_CALL_SECONDS", 200)
    largest = np.nextafter(np.float32(2), np.float32(0))
    inputs = [np.float32([largest, -largest] * BLOCK)] * 256
    with (
        start_fabric(FabricOptions(topology="leafspine:1,4,4")) as fabric,
        Ranks(fabric, 256, timeout=400, window=4) as ranks,
    ):
        assert_within_bound(ranks.allreduce(inputs), inputs)
