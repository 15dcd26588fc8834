"""The calls that ranks have reported, for the timeline."""

from collections import deque
from collections.abc import Iterable

from wiresum.controller.core.jobs import ManagedJob
from wiresum.rpc import controller_pb2 as pb

BYTES_KEPT = 4 << 20  # Some 80,000 calls.


class CallLog:
    """Keeps them serialized, which takes least memory, and forgets the oldest."""

    def __init__(self) -> None:
        self._entries: deque[bytes] = deque()
        self._bytes = 0

    def add(self, job: ManagedJob, rank: int, spans: Iterable[pb.Span]) -> None:
        host, offset = job.placed.hosts[rank].name, job.members[rank].activity.clock_offset
        batch = pb.CallBatch(
            job=job.name, epoch=job.epoch, rank=rank, host=host, offset=offset, spans=spans
        )
        self._entries.append(pb.CallLog(batches=[batch]).SerializeToString())
        self._bytes += len(self._entries[-1])
        while self._bytes > BYTES_KEPT:
            self._bytes -= len(self._entries.popleft())

    def read(self) -> pb.CallLog:
        return pb.CallLog.FromString(b"".join(self._entries))  # Joining messages joins their lists.
