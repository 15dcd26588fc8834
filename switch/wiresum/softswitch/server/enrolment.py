"""Offers a server to its controller, and again whenever the two lose touch."""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NoReturn, TypeVar

import grpc

from wiresum import ControllerError, InputError
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.access import shown
from wiresum.rpc.channel import error_of, open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.rpc.interfaces import PORTS_VARIABLE
from wiresum.softswitch.server.summer import Summer

_CALL_SECONDS = 5.0
_PROGRAMMING_SECONDS = 15.0
_SILENCE_SECONDS = 15.0  # The controller sends an update every few seconds.
_RETRY_SECONDS = 0.25
_FIRST_POLL_SECONDS = 0.02

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


async def require_routed(controller: str) -> None:
    async with _calling(controller) as stub:
        fabric = await _read_fabric(stub)
    if not fabric.routed:
        raise InputError(
            f"the controller at {shown(controller)} runs a cabled fabric, which takes no servers: "
            "start one with 'wiresum serve --listen'"
        )


@contextlib.asynccontextmanager
async def enrolled(controller: str, summer: Summer) -> AsyncIterator[asyncio.Task[NoReturn]]:
    """Enters once the controller has programmed the server, which leaves with the block.

    The task that it gives ends, with an InputError, only if the controller refuses it for good.
    """
    enrolment = _Enrolment(controller, summer)
    running = asyncio.create_task(enrolment.run())
    outcomes: list[asyncio.Future[Any]] = [running, enrolment.programmed]
    try:
        await asyncio.wait(
            outcomes, timeout=_PROGRAMMING_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
        if running.done():
            running.result()
        if not enrolment.programmed.done():
            raise ControllerError(
                f"server {summer.name} was not ready in {_PROGRAMMING_SECONDS:g} s: "
                f"{enrolment.problem or 'the controller is silent'}"
            )
        yield running
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


class _Enrolment:
    def __init__(self, controller: str, summer: Summer) -> None:
        self.programmed = asyncio.Future[None]()
        self.problem = ""
        self._controller = controller
        self._summer = summer
        self._was_taken = False

    async def run(self) -> NoReturn:
        while True:
            try:
                async with _calling(self._controller) as stub:
                    await self._attend(stub)
            except ControllerError as error:
                if not self._was_taken:
                    raise
                self._note(str(error))
            self._summer.lose_controller()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _attend(self, stub: ControllerStub) -> NoReturn:
        updates = stub.Serve(self._summer.request)
        self._summer.begin(await self._next(updates))
        self._was_taken = True
        watching = asyncio.create_task(self._await_program(stub))
        try:
            while True:
                self._summer.apply(await self._next(updates))
        finally:
            watching.cancel()

    async def _next(self, updates: Iterator[pb.ServerUpdate]) -> pb.ServerUpdate:
        async with asyncio.timeout(_SILENCE_SECONDS):
            update = await _in_thread(lambda: next(updates, None))
        if update is None:
            raise ControllerError(f"the controller at {shown(self._controller)} has stopped")
        return update

    async def _await_program(self, stub: ControllerStub) -> None:
        pause = _FIRST_POLL_SECONDS
        while not await self._is_programmed(stub):
            await asyncio.sleep(pause)
            pause = min(1.2 * pause, _RETRY_SECONDS)
        if self.programmed.done():
            _log.info("server %s has joined the controller again", self._summer.name)
        else:
            self.programmed.set_result(None)
        self.problem = ""

    async def _is_programmed(self, stub: ControllerStub) -> bool:
        try:
            switches = (await _read_fabric(stub)).switches
        except grpc.RpcError:
            return False  # The stream fails too, and says why.
        own = next((each for each in switches if each.name == self._summer.name), None)
        if own and not own.ready and not self.programmed.done():
            self.problem = (
                f"the controller cannot program it at {own.address} ({own.problem}); "
                f"if a firewall blocks TCP there, set {PORTS_VARIABLE} to ports that it allows"
            )
        return bool(own and own.ready)

    def _note(self, problem: str) -> None:
        if self.programmed.done() and problem != self.problem:
            _log.warning(
                "%s; server %s keeps its jobs, and calls again", problem, self._summer.name
            )
        self.problem = problem


async def _read_fabric(stub: ControllerStub) -> pb.Fabric:
    fabric: pb.Fabric = await _in_thread(lambda: stub.GetFabric(pb.Empty(), timeout=_CALL_SECONDS))
    return fabric


@contextlib.asynccontextmanager
async def _calling(controller: str) -> AsyncIterator[ControllerStub]:
    """Leaving the block ends its calls."""
    with await _in_thread(lambda: open_channel(controller, timeout=_CALL_SECONDS)) as channel:
        try:
            yield ControllerStub(channel)
        except grpc.RpcError as failure:
            raise error_of(failure, controller) from None
        except TimeoutError:
            raise ControllerError(f"the controller at {shown(controller)} is silent") from None


def _in_thread(call: Callable[[], _T]) -> asyncio.Future[_T]:
    """Unlike `asyncio.to_thread`, it waits for no free thread, and does not delay the exit."""
    outcome = concurrent.futures.Future[_T]()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
