"""The summing servers: each one's stream of jobs, and the driver that programs it.

A server lives for as long as both its Serve stream and its P4Runtime session. When either ends it
leaves every job, and may join again as a new one.
"""

import asyncio
import contextlib
import itertools
import re
import ssl
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from wiresum import ControllerError, InputError
from wiresum.controller.core import inspection, peers
from wiresum.controller.core.base import TICK_SECONDS
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.core.routed import RoutedPlane, Server
from wiresum.controller.server import requests
from wiresum.controller.server.observer import Observer
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import CERTIFICATE_NAME

if TYPE_CHECKING:
    from wiresum.controller.drivers.driver import Driver

# Longer than it takes to win a server from the stream of a controller that has vanished.
CONNECT_SECONDS = 25.0
PING_SECONDS = 0.5
# Counted in pings, so that time for which the controller was stopped counts against no server.
_PINGS_MISSED = 6
_JOBS_PER_UPDATE = 64


@dataclass(eq=False)
class _Life:
    server: Server
    driver: "Driver"
    tasks: list[asyncio.Task[None]] = field(default_factory=list)
    unsent: dict[int, pb.ServedJob] = field(default_factory=dict)  # by epoch
    ended: list[int] = field(default_factory=list)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    problem: str = ""  # why the controller has let it go


class Servers:
    def __init__(
        self,
        plane: RoutedPlane,
        drivers: dict[str, "Driver"],
        observer: Observer,
        publish: Callable[[], None],
    ) -> None:
        """It keeps each server's driver in `drivers`, and calls `publish` after each change."""
        self._plane = plane
        self._drivers = drivers
        self._observer = observer
        self._publish = publish
        self._lives: dict[Server, _Life] = {}
        self._stopping = False

    async def serve(
        self, request: pb.ServerRequest, tasks: asyncio.TaskGroup
    ) -> AsyncGenerator[pb.ServerUpdate]:
        """A server's news. Closing this says that the server is gone."""
        if self._stopping:
            return
        life = self._add(request)
        life.tasks += map(tasks.create_task, (life.driver.run(), self._watch(life)))
        try:
            while not self._stopping:
                if life.problem:
                    raise ControllerError(f"the controller gave up on the server: {life.problem}")
                life.has_news.clear()
                yield _next_update(life)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0 if life.unsent else TICK_SECONDS):
                        await life.has_news.wait()
        finally:
            self._remove(life)

    def offer(self, server: Server, job: ManagedJob, directory: pb.Directory, key: bytes) -> None:
        if life := self._lives.get(server):
            served = pb.ServedJob(job_id=job.job_id, epoch=job.epoch, directory=directory)
            served.directory.key = key
            life.unsent[job.epoch] = served
            life.has_news.set()

    def withdraw(self, server: Server, job: ManagedJob) -> None:
        if life := self._lives.get(server):
            life.unsent.pop(job.epoch, None)
            life.ended.append(job.epoch)
            life.has_news.set()

    def prepare_to_stop(self) -> None:
        """Ends the streams, but leaves the servers in their jobs."""
        self._stopping = True
        for life in self._lives.values():
            life.has_news.set()

    def _add(self, request: pb.ServerRequest) -> _Life:
        # finsy is slow to load, and a controller that no server joins has no use for it.
        from wiresum.controller.drivers.connection import SwitchAccess
        from wiresum.controller.drivers.driver import Driver
        from wiresum.controller.drivers.switches import schema_of

        _check(request)
        schema = schema_of(self._plane.profile)
        peer = peers.checked(requests.peer_of(request.peer), "the server")
        for old in [life for life in self._lives.values() if life.server.peer == peer]:
            self._remove(old, "it has joined again")
        server = self._plane.add_server(
            request.name or peer.host,
            peer,
            address=peer.at_port(request.p4runtime_port),
            memory=request.memory if request.HasField("memory") else None,
            slots=request.slots if request.HasField("slots") else None,
        )
        access = SwitchAccess(request.certificate, request.token, CERTIFICATE_NAME)
        driver = self._drivers[server.name] = Driver(
            server.switch,
            self._plane,
            schema,
            lambda: self._notice(server),
            lambda *_: None,
            access,
            # It rejoins without its jobs, and reading each slot to free theirs would take seconds.
            afresh=True,
        )
        self._lives[server] = _Life(server, driver)
        return self._lives[server]

    def _notice(self, server: Server) -> None:
        """Its driver has connected, written or failed."""
        if (life := self._lives.get(server)) is None:
            return
        if life.driver.ready and server.is_open:
            self._plane.set_programmed(server, life.driver.holds, time.monotonic())
        elif life.driver.ready:
            self._plane.open_server(server, time.monotonic())
            message = f"server {server.name} joined at {server.peer}"
            self._observer.announce("admission", message, switch=server.name)
        elif server.is_open:
            self._remove(life, life.driver.problem)
        self._publish()

    async def _watch(self, life: _Life) -> None:
        """Pings a server, since one that hangs or is unplugged closes no connection."""
        for _ in range(round(CONNECT_SECONDS / PING_SECONDS)):
            await asyncio.sleep(PING_SECONDS)
            if life.driver.ready:
                break
        else:
            self._remove(life, f"it cannot be programmed by TCP: {life.driver.problem}")
            return
        with contextlib.suppress(ControllerError):
            while await _answers(life.driver):
                await asyncio.sleep(PING_SECONDS)
        self._remove(life, "it does not answer")

    def _remove(self, life: _Life, problem: str = "") -> None:
        server = life.server
        if self._stopping or self._lives.pop(server, None) is None:
            return
        life.problem = problem
        life.has_news.set()
        life.driver.retire()
        for task in life.tasks:
            task.cancel()
        del self._drivers[server.name]
        self._plane.remove_server(server)
        self._observer.forget_removed()
        kind, what = ("failure", f"was dropped: {problem}") if problem else ("departure", "left")
        self._observer.announce(kind, f"server {server.name} {what}", switch=server.name)
        self._publish()


async def _answers(driver: "Driver") -> bool:
    ping = asyncio.create_task(inspection.read_pool(driver.connection))
    try:
        for _ in range(_PINGS_MISSED):
            await asyncio.wait([ping], timeout=PING_SECONDS)
            if ping.done():
                return ping.exception() is None
        return False
    finally:
        ping.cancel()


def _next_update(life: _Life) -> pb.ServerUpdate:
    epochs = list(itertools.islice(life.unsent, _JOBS_PER_UPDATE))
    ended, life.ended = life.ended, []
    jobs = [life.unsent.pop(epoch) for epoch in epochs]
    return pb.ServerUpdate(name=life.server.name, number=life.server.number, jobs=jobs, ended=ended)


def _check(request: pb.ServerRequest) -> None:
    requests.require_protocol(request)
    if not 0 < request.p4runtime_port < 1 << 16:
        raise InputError(f"the server cannot have P4Runtime on port {request.p4runtime_port}")
    if not re.fullmatch("[!-~]{1,1024}", request.token):
        raise InputError("the server's token must be 1 to 1024 ASCII characters, with no spaces")
    try:
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=request.certificate.decode("ascii"))
    except (OSError, ValueError):
        raise InputError("the server gave no PEM certificate") from None
