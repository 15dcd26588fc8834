"""How finely to cut data and time."""

import math
from collections.abc import Sequence

from wiresum import InputError
from wiresum.common.schedule import TimeModel
from wiresum.planner.graph import Graph
from wiresum.planner.jobs import Job, blocks, deliveries, require_room

_DELIVERIES_WANTED = 1_024
_SMALLEST_CHUNK = 16_384
_MOST_CHUNKS = 64
_TOLERATED_WASTE = 1.03
_MOST_EPOCHS_PER_CHUNK = 32
_MOST_EPOCHS_PER_LINK = 2_000
_MOST_CHUNKS_GIVEN = 10**18
_EPOCHS = (1e-30, 1e30)  # What the checker accepts.


def choose_timing(
    graph: Graph, jobs: Sequence[Job], *, chunks: int | None, epoch: float | None, divisible: bool
) -> TimeModel:
    """`chunks` is the number in the largest block."""
    require_room(graph, sum(len(job.hosts) ** 2 for job in jobs if job.collective == "alltoall"))
    sizes = [block.size for job in jobs for block in blocks(job)]
    if not sizes:
        raise InputError("there is nothing to send: every demand ends where it starts")
    if chunks is not None and chunks < 1:
        raise InputError(f"the number of chunks must be positive, not {chunks}")
    if epoch is not None and not epoch > 0:
        raise InputError("the epoch must be longer than zero")
    if chunks is not None and chunks > _MOST_CHUNKS_GIVEN:
        raise InputError(f"the number of chunks must be at most {_MOST_CHUNKS_GIVEN:g}")
    if epoch is not None and not _EPOCHS[0] < epoch < _EPOCHS[1]:
        raise InputError(f"the epoch must be between {_EPOCHS[0]:g} and {_EPOCHS[1]:g} s")
    chunk_bytes = max(sizes) / (chunks or _chunk_count(jobs, sizes, divisible))
    return TimeModel(epoch or _epoch(graph, chunk_bytes, divisible), chunk_bytes, divisible)


def _chunk_count(jobs: Sequence[Job], sizes: list[float], divisible: bool) -> int:
    """Chunks in the largest block: enough to pipeline, few enough to search, little padding."""
    largest = max(sizes)
    most = min(
        _MOST_CHUNKS, _DELIVERIES_WANTED / deliveries(jobs, largest), largest / _SMALLEST_CHUNK
    )
    least = 1 if divisible else 1 << int(math.log2(max(1, most)))

    def waste(count: int) -> float:
        padded = sum(math.ceil(size * count / largest - 1e-6) for size in sizes) * largest / count
        return max(_TOLERATED_WASTE, padded / sum(sizes))

    return 1 if len(set(sizes)) == 1 == least else min(range(least, _MOST_CHUNKS + 1), key=waste)


def _epoch(graph: Graph, chunk_bytes: float, divisible: bool) -> float:
    """The longest epoch at which rounding to whole epochs costs every link little."""
    links = {(8 * chunk_bytes / edge.rate, edge.delay) for edge in graph.edges}
    quickest, slowest = min(links)[0], max(links)[0]
    shortest = max(map(sum, links)) / _MOST_EPOCHS_PER_LINK
    if divisible:
        return max(slowest, max(map(sum, links)) / _MOST_EPOCHS_PER_CHUNK)
    if quickest < shortest:
        return quickest * math.ceil(shortest / quickest)

    def waste(epoch: float) -> float:
        # Rounding up the sending time slows every chunk, but rounding up a delay costs only once.
        slots = max(math.ceil(sending / epoch - 1e-9) * epoch / sending for sending, _ in links)
        waits = max(math.ceil(sum(link) / epoch - 1e-9) * epoch / sum(link) for link in links)
        return max(_TOLERATED_WASTE, slots, 1 + (waits - 1) / 8)

    counts = range(1, min(_MOST_EPOCHS_PER_CHUNK, int(quickest / shortest)) + 1)
    return min((quickest / count for count in counts), key=waste)
