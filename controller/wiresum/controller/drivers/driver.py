"""Runs one switch's reconciler over P4Runtime, and reconnects whenever the session fails."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator, Callable

import finsy

from wiresum import ControllerError
from wiresum.controller.core import inspection
from wiresum.controller.core.base import Plane
from wiresum.controller.core.reconciler import Reconciler
from wiresum.controller.drivers import election
from wiresum.controller.drivers.connection import Connection, SwitchAccess
from wiresum.controller.topology import Switch

_FIRST_RETRY_SECONDS = 0.05
_LAST_RETRY_SECONDS = 1.0

_log = logging.getLogger(__name__)


class Driver(Reconciler):
    def __init__(
        self,
        switch: Switch,
        plane: Plane,
        schema: finsy.P4Schema,
        on_change: Callable[[], None],
        on_frame: Callable[[str, int, bytes], None],
        access: SwitchAccess,
        *,
        afresh: bool = False,
    ) -> None:
        """`on_change` is called when `problem` or the jobs that the switch holds have changed.

        `on_frame` gets the switch's name, the port and the frame of each probe that arrives.
        With `afresh`, each session starts by emptying the switch.
        """
        super().__init__(switch.name, plane)
        self.switch = switch
        self.entries_read = asyncio.Event()  # once its jobs have been read, or could not be
        self._watch = election.PrimaryWatch()
        self._schema = schema
        self._on_change = on_change
        self._on_frame = functools.partial(on_frame, switch.name)
        self._access = access
        self._afresh = afresh
        self._lost_at = time.monotonic()
        self._connection: Connection | None = None
        self._stale = asyncio.Event()
        self._settled = asyncio.Event()
        self._settled.set()

    @property
    def seconds_away(self) -> float:
        return 0 if self.ready else time.monotonic() - self._lost_at

    @property
    def connection(self) -> Connection:
        if self._connection is None:
            raise ControllerError(self.problem)
        return self._connection

    def refresh(self) -> None:
        """Says that the switch's wanted entries have changed."""
        if self.ready:
            self._stale.set()
            self._settled.clear()

    async def settle(self) -> None:
        """Waits until the switch is up to date, or is found to be unreachable."""
        await self._settled.wait()

    @contextlib.asynccontextmanager
    async def reading(self) -> AsyncIterator[Connection]:
        """The connection, once the switch is up to date. Failures get the switch's name."""
        await self.settle()
        try:
            yield self.connection
        except ControllerError as error:
            raise ControllerError(f"cannot read switch {self.name}: {error}") from None

    async def run(self) -> None:
        """Connects, and reconnects, until it is retired and cancelled.

        Cancelling alone may not do: a session that fails at that moment raises the failure instead.
        """
        delay = _FIRST_RETRY_SECONDS
        while not self._is_retired:
            try:
                await self._session()
            except* ControllerError as errors:
                if self.ready:
                    delay = _FIRST_RETRY_SECONDS
                self._fail(str(errors.exceptions[0]))
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _LAST_RETRY_SECONDS)

    def disconnect(self, problem: str) -> None:
        super().disconnect(problem)
        self._connection = None
        self._settled.set()
        self.entries_read.set()

    def _fail(self, problem: str) -> None:
        if self.ready:
            _log.warning("lost switch %s: %s", self.name, problem)
            self._lost_at = time.monotonic()
        self.disconnect(problem)
        self._on_change()

    async def _session(self) -> None:
        connection = Connection(self.switch, self._schema, self._access)
        try:
            await connection.open(self._watch, afresh=self._afresh)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(connection.listen(self._on_frame))
                tasks.create_task(_heartbeat(connection))
                tasks.create_task(self._follow(connection))
        finally:
            await connection.close()

    async def _follow(self, connection: Connection) -> None:
        await self.take_over(connection, self.entries_read.set)
        self._connection = connection
        self.refresh()
        self._on_change()
        while True:
            await self._stale.wait()
            self._stale.clear()
            await self.reconcile(connection)
            if not self._stale.is_set():
                self._settled.set()
            self._on_change()


async def _heartbeat(connection: Connection) -> None:
    """Pings the switch, since one that hangs or loses power closes no connection."""
    while True:
        await asyncio.sleep(election.HEARTBEAT_SECONDS)
        await inspection.read_pool(connection)
