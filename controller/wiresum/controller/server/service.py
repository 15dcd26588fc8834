"""The gRPC face of the controller."""

# gRPC dictates the methods' names.
# ruff: noqa: N802

import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import asdict
from typing import Any, TypeAlias

import grpc

from wiresum import Error
from wiresum.controller.server.queries import Queries
from wiresum.controller.server.rate_limit import RateLimit, TooManyCallsError
from wiresum.controller.server.runtime import Runtime
from wiresum.controller.server.sessions import Sessions
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import status_of
from wiresum.rpc.controller_pb2_grpc import ControllerServicer

# What the workers' token opens. Every other method needs the operator's.
WORKER_METHODS = frozenset(
    {
        "Join",
        "Resume",
        "Renew",
        "Leave",
        "Attend",
        "RenewAll",
        "Shrink",
        "GetPlans",
        "GetFabric",
        "ReportPaths",
        "Locate",
    }
)

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"


class Service(ControllerServicer):
    def __init__(self, runtime: Runtime, queries: Queries) -> None:
        self._runtime = runtime
        self._queries = queries
        self._rate = RateLimit()
        self._sessions = Sessions(runtime)

    async def Join(self, request: pb.JoinRequest, context: _Context) -> None:  # type: ignore[override]
        async with self._serving(context):
            job = await self._runtime.join(request)
            await _stream(self._runtime.updates(job, request.rank, is_new=True), context)

    async def Resume(self, request: pb.Lease, context: _Context) -> None:  # type: ignore[override]
        async with self._serving(context):
            job = self._runtime.resume(request)
            await _stream(self._runtime.updates(job, request.rank), context)

    async def Renew(self, request: pb.Lease, context: _Context) -> pb.Empty:
        async with self._serving(context):
            self._runtime.renew(request)
            return pb.Empty()

    async def Leave(self, request: pb.Lease, context: _Context) -> pb.Empty:
        async with self._serving(context):
            try:
                await self._runtime.leave(request)
            finally:
                self._sessions.drop_if_left(request)
            return pb.Empty()

    async def Attend(self, request: pb.Empty, context: _Context) -> None:  # type: ignore[override]
        async with self._serving(context):
            await _stream(self._sessions.attend(), context)

    async def RenewAll(self, request: pb.Renewals, context: _Context) -> pb.Refusals:
        async with self._serving(context):
            return await self._sessions.renew(request)

    async def Shrink(self, request: pb.ShrinkRequest, context: _Context) -> None:  # type: ignore[override]
        async with self._serving(context):
            await _stream(self._runtime.shrink(request), context)

    async def GetPlans(self, request: pb.PlanRequest, context: _Context) -> pb.PlanList:
        async with self._serving(context):
            return await self._runtime.plans(request)

    async def Locate(self, request: pb.LocateRequest, context: _Context) -> pb.Location:
        async with self._serving(context):
            return await self._runtime.locate(request)

    async def ReportPaths(self, request: pb.PathReport, context: _Context) -> pb.Empty:
        async with self._serving(context):
            self._runtime.report_paths(request)
            return pb.Empty()

    async def Serve(self, request: pb.ServerRequest, context: _Context) -> None:  # type: ignore[override]
        async with self._serving(context):
            await _stream(self._runtime.serve(request), context)

    async def SetPriority(self, request: pb.PriorityRequest, context: _Context) -> pb.Empty:
        async with self._serving(context):
            await self._runtime.set_priority(request)
            return pb.Empty()

    async def GetFabric(self, request: pb.Empty, context: _Context) -> pb.Fabric:
        async with self._serving(context):
            return pb.Fabric(**asdict(self._queries.fabric()))

    async def ListJobs(self, request: pb.JobsRequest, context: _Context) -> pb.JobList:
        async with self._serving(context):
            jobs = self._queries.jobs(finished=request.finished, now=time.monotonic())
            return pb.JobList(jobs=[pb.JobStatus(**asdict(job)) for job in jobs])

    async def GetTree(self, request: pb.JobName, context: _Context) -> pb.Tree:
        async with self._serving(context):
            return pb.Tree(**asdict(self._queries.tree(request.job)))

    async def PreviewTree(self, request: pb.PreviewRequest, context: _Context) -> pb.Tree:
        async with self._serving(context):
            return pb.Tree(**asdict(self._queries.preview(request.size, request.hosts)))

    async def ReadCounters(self, request: pb.JobName, context: _Context) -> pb.JobCounters:
        async with self._serving(context):
            return pb.JobCounters(**asdict(await self._queries.counters(request.job)))

    async def ReadSlots(self, request: pb.Empty, context: _Context) -> pb.PoolList:
        async with self._serving(context):
            pools = await self._queries.pools()
            return pb.PoolList(pools=[pb.Pool(**asdict(pool)) for pool in pools])

    async def ReadLiveSlots(self, request: pb.Empty, context: _Context) -> pb.LiveSlotList:
        async with self._serving(context):
            slots = await self._queries.live_slots()
            return pb.LiveSlotList(slots=[pb.LiveSlot(**asdict(slot)) for slot in slots])

    async def ReadLinks(self, request: pb.Empty, context: _Context) -> pb.LinkLoadList:
        async with self._serving(context):
            links = await self._queries.links()
            return pb.LinkLoadList(links=[pb.LinkLoad(**asdict(link)) for link in links])

    async def ListEvents(self, request: pb.EventsRequest, context: _Context) -> pb.EventList:
        async with self._serving(context):
            events = await self._runtime.events(request.after)
            return pb.EventList(events=[pb.Event(**asdict(event)) for event in events])

    async def Explain(self, request: pb.ExplainRequest, context: _Context) -> pb.Explanation:
        async with self._serving(context):
            explanation = await self._runtime.watcher.explain(request.job, request.seconds)
            return pb.Explanation(**asdict(explanation))

    async def ReadLosses(self, request: pb.Empty, context: _Context) -> pb.RankLossList:
        async with self._serving(context):
            losses = await self._runtime.watcher.losses()
            return pb.RankLossList(ranks=[pb.RankLoss(**asdict(loss)) for loss in losses])

    async def ReadCalls(self, request: pb.Empty, context: _Context) -> pb.CallLog:
        async with self._serving(context):
            await self._runtime.watcher.refresh()
            return self._runtime.calls.read()

    @contextlib.asynccontextmanager
    async def _serving(self, context: _Context) -> AsyncIterator[None]:
        try:
            self._rate.admit(context.peer().rpartition(":")[0], time.monotonic())
            yield
        except TooManyCallsError as error:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
        except Error as error:
            await context.abort(status_of(error), str(error))


async def _stream(updates: AsyncGenerator[object], context: _Context) -> None:
    # Writing, unlike yielding, closes `updates` the moment that the call is cancelled.
    async with contextlib.aclosing(updates):
        async for update in updates:
            await context.write(update)
