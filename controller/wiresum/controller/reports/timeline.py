"""Jobs, calls and events as a trace in Chrome's JSON format, which Perfetto opens.

Each job is a process. Its first thread shows its life and its events, and each other a rank.
"""

import functools
from collections.abc import Sequence
from typing import Any

from wiresum.controller.reports import Event, JobStatus
from wiresum.rpc import controller_pb2 as pb
from wiresum.sansio import describe_call

VERSION = 1
# As in an operating system, no two threads have the same id, even in different processes.
_THREADS_OF_A_JOB = 4096
_SHORTEST_WAIT = 1e-4

_Record = dict[str, Any]


def build(
    jobs: Sequence[JobStatus], events: Sequence[Event], log: pb.CallLog, now: float
) -> _Record:
    """`jobs` are the running ones. Times in the trace are microseconds from its `origin`."""
    offsets = _offsets(log)
    starts = [o + b.spans[0].began for b, o in zip(log.batches, offsets, strict=True)]
    origin = min([now, *starts, *(event.time for event in events)])
    trace = _Trace(origin)
    running = {job.name for job in jobs if job.state == "running"}
    trace.add_events(events, running, max([now, *(event.time for event in events)]))
    for batch, offset in zip(log.batches, offsets, strict=True):
        trace.add_calls(batch, offset)
    other = {"format": "wiresum timeline", "version": VERSION, "origin": origin}
    return {"traceEvents": trace.records, "displayTimeUnit": "ms", "otherData": other}


def _offsets(log: pb.CallLog) -> list[float]:
    """A report that was delayed gives too large an offset, which the rank's next may correct."""
    later: dict[tuple[int, int], float] = {}
    offsets = []
    for batch in reversed(log.batches):
        offsets.append(min(batch.offset, later.get((batch.epoch, batch.rank), batch.offset)))
        later[batch.epoch, batch.rank] = batch.offset
    return offsets[::-1]


class _Trace:
    def __init__(self, origin: float) -> None:
        self.records: list[_Record] = []
        self._origin = origin
        self._processes: dict[str | None, int] = {}
        self._busy_until: dict[int, int] = {}  # By thread.

    def add_events(self, events: Sequence[Event], running: set[str], now: float) -> None:
        """A job whose admission is no longer in the log has lived since the trace began."""
        began = dict.fromkeys(running, self._origin)
        for event in events:
            for job in dict.fromkeys([event.job, event.victim or event.job]):
                self.records.append(
                    self._thread(job)
                    | {"ph": "i", "s": "t", "ts": self._stamp(event.time), "cat": event.kind}
                    | {"name": event.kind, "args": {"message": event.message}}
                )
            if event.job and event.kind == "admission":
                began[event.job] = event.time
            elif event.job and event.kind == "departure":
                self._add_life(event.job, began.pop(event.job, self._origin), event.time)
        for job in sorted(began.keys() & running):
            self._add_life(job, began[job], now)

    def add_calls(self, batch: pb.CallBatch, offset: float) -> None:
        thread = self._thread(batch.job, batch.rank + 1, f"rank {batch.rank} on {batch.host}")
        for span in batch.spans:
            call = _describe(span.signature) if span.calls == 1 else f"{span.calls:,} calls"
            began, agreed, ended = (offset + t for t in (span.began, span.agreed, span.ended))
            whole = self._add_slice(thread, "call", call, began, ended)
            if span.calls == 1 and agreed - began >= _SHORTEST_WAIT and agreed < ended:
                wait = min(self._stamp(agreed) - whole["ts"], whole["dur"])
                part = {"cat": "wait", "name": "waiting for all ranks", "dur": max(wait, 0)}
                self.records.append(whole | part)

    def _add_life(self, job: str, began: float, ended: float) -> None:
        self._add_slice(self._thread(job), "job", job, began, ended)

    def _add_slice(
        self, thread: _Record, kind: str, name: str, began: float, ended: float
    ) -> _Record:
        """A thread's slices must not overlap, though a clock's offset changes between batches."""
        start = max(self._stamp(began), self._busy_until[thread["tid"]])
        end = self._busy_until[thread["tid"]] = max(self._stamp(ended), start + 1)
        record = thread | {"ph": "X", "cat": kind, "name": name, "ts": start, "dur": end - start}
        self.records.append(record)
        return record

    def _thread(self, job: str | None, number: int = 0, name: str = "events") -> _Record:
        if job not in self._processes:
            process = self._processes[job] = (len(self._processes) + 1) * _THREADS_OF_A_JOB
            self._name("process", {"pid": process}, "fabric" if job is None else f"job {job}")
        process = self._processes[job]
        thread = {"pid": process, "tid": process + number}
        if thread["tid"] not in self._busy_until:
            self._busy_until[thread["tid"]] = 0
            self._name("thread", thread, name)
        return thread

    def _name(self, what: str, ids: _Record, name: str) -> None:
        self.records.append(ids | {"ph": "M", "name": f"{what}_name", "args": {"name": name}})

    def _stamp(self, time: float) -> int:
        return round((time - self._origin) * 1e6)


_describe = functools.lru_cache(maxsize=1024)(describe_call)
