"""Carries the news of all of one process's ranks on one stream.

Each rank still has its own stream of updates from the runtime, and the end of that still says that
the rank is gone. A session only reads those streams, and closes them all when it ends.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from wiresum import ControllerError, Error
from wiresum.controller.core.base import TICK_SECONDS
from wiresum.controller.core.jobs import Member, RankState
from wiresum.controller.server.runtime import Runtime
from wiresum.rpc import controller_pb2 as pb

_KEY_BYTES = 16

_RankId = tuple[int, int]  # an epoch and a rank


@dataclass(eq=False)
class _Session:
    followers: dict[_RankId, asyncio.Task[None]] = field(default_factory=dict)
    unsent: pb.SessionUpdate = field(default_factory=pb.SessionUpdate)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def tell(self, epoch: int, update: pb.MemberUpdate) -> None:
        """Queues an update in place of any unsent one, so a stopped process has no backlog."""
        slot = self.unsent.updates[epoch]
        receipt = update.receipt or slot.receipt
        routes = None
        if slot.HasField("routes") and not update.HasField("routes"):
            routes = slot.routes.SerializeToString()
        slot.CopyFrom(update)
        slot.receipt = receipt
        if routes is not None:
            slot.routes.ParseFromString(routes)
        self.has_news.set()


class Sessions:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._sessions: dict[bytes, _Session] = {}
        self._followed: dict[_RankId, tuple[Member, asyncio.Task[None]]] = {}

    async def attend(self) -> AsyncGenerator[pb.SessionUpdate]:
        """A new session's news. It ends with its last rank, and so when the controller stops."""
        key = secrets.token_bytes(_KEY_BYTES)
        session = self._sessions[key] = _Session(unsent=pb.SessionUpdate(session=key))
        try:
            while session.followers or not session.unsent.ended:
                session.has_news.clear()
                news, session.unsent = session.unsent, pb.SessionUpdate()
                yield news
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(2 * TICK_SECONDS):
                        await session.has_news.wait()
        finally:
            del self._sessions[key]
            for follower in session.followers.values():
                _stop(follower)

    async def renew(self, request: pb.Renewals) -> pb.Refusals:
        """Also takes over the stream of each rank that the session does not carry yet."""
        if (session := self._sessions.get(request.session)) is None:
            raise ControllerError("the session has ended")
        refusals = pb.Refusals()
        for lease in request.leases:
            try:
                if (lease.epoch, lease.rank) in session.followers and not lease.receipt:
                    self._runtime.renew(lease)
                else:
                    await self._adopt(session, lease)
            except Error:
                refusals.epochs.append(lease.epoch)
        return refusals

    def drop_if_left(self, lease: pb.Lease) -> None:
        member, follower = self._followed.get((lease.epoch, lease.rank), (None, None))
        if member and follower and member.state is RankState.LEFT:
            _stop(follower)

    async def _adopt(self, session: _Session, lease: pb.Lease) -> None:
        """Never suspends, so the session cannot end meanwhile and leave the stream open."""
        job, rank_id = self._runtime.resume(lease), (lease.epoch, lease.rank)
        updates = self._runtime.updates(job, lease.rank)
        if (first := await anext(updates, None)) is None:
            return
        session.tell(lease.epoch, first)
        if rank_id in self._followed:
            _stop(self._followed[rank_id][1])
        follower = asyncio.create_task(_follow(session, lease.epoch, updates))
        session.followers[rank_id] = follower
        self._followed[rank_id] = job.members[lease.rank], follower
        follower.add_done_callback(lambda _: self._forget(session, rank_id, follower))

    def _forget(self, session: _Session, rank_id: _RankId, follower: asyncio.Task[None]) -> None:
        if rank_id in self._followed and self._followed[rank_id][1] is follower:
            del self._followed[rank_id]
        if session.followers.get(rank_id) is follower:
            del session.followers[rank_id]
            session.unsent.ended.append(rank_id[0])
            session.has_news.set()


def _stop(follower: asyncio.Task[None]) -> None:
    """Cancels a step later, since a task cancelled before it starts would not close its stream."""
    follower.get_loop().call_soon(follower.cancel)


async def _follow(session: _Session, epoch: int, updates: AsyncGenerator[pb.MemberUpdate]) -> None:
    with contextlib.suppress(ControllerError):  # The rank's next renewal is refused too.
        async with contextlib.aclosing(updates):
            async for update in updates:
                session.tell(epoch, update)
