"""Asks a running controller about its fabric and its jobs.

    with Client("unix:/tmp/wiresum.sock") as client:
        for job in client.jobs():
            print(job.name, job.state)

The answers are the dataclasses of `wiresum.controller.reports`.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from wiresum import DeadlineError
from wiresum.controller import reports
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import error_of, open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.rpc.limits import (
    AUTO,
    Priority,
    check_job_name,
    check_size,
    check_watch_seconds,
    parse_priority,
)

_POLL_SECONDS = 0.05

_Report = TypeVar("_Report")


class Client:
    """Asks the controller at `unix:PATH` or `HOST:PORT`; each call has `timeout` seconds.

    Raises ControllerError if no controller answers, and InputError for an unknown job. A job's
    name means the newest job of that name, which may be a recently finished one. The token and
    TLS come from the environment, as docs/security.md describes.
    """

    def __init__(self, address: str, *, timeout: float = 15.0) -> None:
        self.address = address
        self._timeout = timeout
        self._channel = open_channel(address)
        self._stub = ControllerStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. The controller and its jobs go on."""
        self._channel.close()

    def fabric(self) -> reports.Fabric:
        """The switches with their readiness, the hosts with their jobs, and the faulty links."""
        return _report(reports.Fabric, self._call(self._stub.GetFabric, pb.Empty()))

    def wait_ready(self, timeout: float) -> reports.Fabric:
        """Returns the fabric once every switch is programmed.

        After `timeout` seconds it raises DeadlineError, which names the switches that are not.
        """
        deadline = time.monotonic() + timeout
        while not (fabric := self.fabric()).ready:
            if time.monotonic() >= deadline:
                problems = [f"{s.name} ({s.problem})" for s in fabric.switches if not s.ready]
                raise DeadlineError(
                    f"switches not ready after {timeout:g} s: {', '.join(problems)}"
                )
            time.sleep(_POLL_SECONDS)
        return fabric

    def jobs(self, *, finished: bool = False) -> list[reports.JobStatus]:
        """The current jobs, oldest first, after the recently finished ones if asked for."""
        reply = self._call(self._stub.ListJobs, pb.JobsRequest(finished=finished))
        return [_report(reports.JobStatus, job) for job in reply.jobs]

    def set_priority(self, job: str, priority: Priority) -> None:
        """Gives a running job another priority: a number, or "auto".

        It returns once the job's switches have it, or after a second if one of them is slow.
        """
        check_job_name(job)
        priority = parse_priority("the priority", str(priority))
        request = pb.PriorityRequest(job=job, priority=None if priority == AUTO else priority)
        self._call(self._stub.SetPriority, request)

    def tree(self, job: str) -> reports.Tree:
        """The trees that sum a job, with each switch's ranks and quota.

        Raises ControllerError while some of the job's ranks have yet to join.
        """
        return _report(reports.Tree, self._call(self._stub.GetTree, _named(job)))

    def preview(self, size: int, hosts: Sequence[str] = ()) -> reports.Tree:
        """The trees that a new job of `size` ranks would get. It changes nothing.

        `hosts` names each rank's host. By default the ranks take the least busy ones.
        """
        check_size(size)
        request = pb.PreviewRequest(size=size, hosts=hosts)
        return _report(reports.Tree, self._call(self._stub.PreviewTree, request))

    def counters(self, job: str) -> reports.JobCounters:
        """What each of a job's switches has done with its packets, read from the switches."""
        reply = self._call(self._stub.ReadCounters, _named(job))
        return _report(reports.JobCounters, reply)

    def slots(self) -> list[reports.Pool]:
        """Each switch's pool of slots, with each job's share and counters there."""
        reply = self._call(self._stub.ReadSlots, pb.Empty())
        return [_report(reports.Pool, pool) for pool in reply.pools]

    def live_slots(self) -> list[reports.LiveSlot]:
        """Each slot that holds a partial sum, and the ranks that it waits for.

        Slots are read one by one, so this is no snapshot of a busy switch. Switches that are not
        ready are left out.
        """
        reply = self._call(self._stub.ReadLiveSlots, pb.Empty())
        return [_report(reports.LiveSlot, slot) for slot in reply.slots]

    def links(self) -> list[reports.LinkLoad]:
        """The bytes and packets that each link has carried each way, hosts' links included.

        These are totals, so subtract two readings to get a rate.
        """
        reply = self._call(self._stub.ReadLinks, pb.Empty())
        return [_report(reports.LinkLoad, link) for link in reply.links]

    def events(self, *, after: int = 0) -> list[reports.Event]:
        """The events whose numbers are above `after`, oldest first."""
        reply = self._call(self._stub.ListEvents, pb.EventsRequest(after=after))
        return [_report(reports.Event, event) for event in reply.events]

    def explain(self, job: str, *, seconds: float = 3.0) -> reports.Explanation:
        """Watches a running job for `seconds`, and says what limits its speed.

        Raises InputError if the job is not running, or ends meanwhile.
        """
        check_job_name(job)
        check_watch_seconds(seconds)
        request = pb.ExplainRequest(job=job, seconds=seconds)
        return _report(reports.Explanation, self._call(self._stub.Explain, request, seconds))

    def losses(self) -> list[reports.RankLoss]:
        """For each running rank, the share of packets that its host's link has lately lost."""
        reply = self._call(self._stub.ReadLosses, pb.Empty())
        return [_report(reports.RankLoss, rank) for rank in reply.ranks]

    def timeline(self) -> dict[str, Any]:
        """Recent jobs, calls and events. Written with `json.dump`, it opens in Perfetto."""
        from wiresum.controller.reports import timeline

        calls = self._call(self._stub.ReadCalls, pb.Empty())
        return timeline.build(self.jobs(), self.events(), calls, time.time())

    def _call(self, method: Callable[..., Any], request: Message, longer: float = 0.0) -> Any:
        try:
            return method(request, timeout=self._timeout + longer)
        except grpc.RpcError as failure:
            raise error_of(failure, self.address) from None


def _named(job: str) -> pb.JobName:
    check_job_name(job)
    return pb.JobName(job=job)


def _report(kind: type[_Report], message: Message) -> _Report:
    """Copies a message into the report class of the same shape."""
    values: dict[str, object] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type is None and field.is_repeated:
            value = tuple(value)
        elif field.message_type is None:
            value = None if field.has_presence and not message.HasField(field.name) else value
        elif field.message_type.GetOptions().map_entry:
            value = dict(sorted(value.items()))
        else:
            item_kind = getattr(reports, field.message_type.name)
            value = tuple(_report(item_kind, item) for item in value)
        values[field.name] = value
    return kind(**values)
