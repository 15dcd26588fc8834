"""What `wiresum serve` runs: servers, and on the first machine their controller."""

import asyncio
import contextlib
import functools
import logging
import signal
import socket
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from wiresum import ControllerError, InputError
from wiresum.cli.output import show_json
from wiresum.cli.values import give_out, keep_in
from wiresum.common.open_files import allow_open_files
from wiresum.rpc.access import shown
from wiresum.rpc.channel import host_and_port, ignore_web_proxies, socket_path
from wiresum.rpc.identity import default_directory
from wiresum.rpc.serving import check_listen_address
from wiresum.softswitch.server.enrolment import enrolled, require_routed
from wiresum.softswitch.server.summer import Pool, Summer, summing

if TYPE_CHECKING:
    from wiresum.controller.server.metrics import Sources

_OPEN_FILES = 4096  # Each server has about thirty.

_log = logging.getLogger(__name__)


def until_stopped(work: Coroutine[Any, Any, NoReturn]) -> None:
    """Runs `work` until a signal cancels it. Further signals do not cut its clean-up short."""

    async def run() -> None:
        task = asyncio.create_task(work)
        stop = functools.cache(task.cancel)  # Only the first call has any effect.
        numbers = [signal.SIGTERM, signal.SIGINT]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup must keep working
            numbers.append(signal.SIGHUP)
        for number in numbers:
            task.get_loop().add_signal_handler(number, stop)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    logging.basicConfig(format="%(message)s")
    logging.getLogger("wiresum").setLevel(logging.INFO)
    allow_open_files(_OPEN_FILES)
    ignore_web_proxies()
    asyncio.run(run())


class Machine:
    """Its servers, one for each core, which start when it listens or joins."""

    def __init__(
        self, cores: int, pool: Pool, metrics: str | None, insecure: bool, as_json: bool
    ) -> None:
        self._cores = cores
        self._pool = pool
        self._metrics = metrics
        self._insecure = insecure
        self._as_json = as_json
        self._summers: list[Summer] = []

    async def listen(
        self, address: str, directory: Path | None, policy: str | None, max_priority: int | None
    ) -> NoReturn:
        from wiresum.controller.policies import DEFAULT_POLICY
        from wiresum.controller.server.routed import routed_controller

        port = _port_of(address)
        directory = directory or default_directory()
        credentials = keep_in(directory, "--state-dir")
        check_listen_address(address, credentials.security)
        # Jobs would never find the successor of a controller that takes any port.
        state = directory / f"serve-{port}.db" if port else None
        async with routed_controller(
            address,
            credentials.security,
            state=state,
            policy=policy or DEFAULT_POLICY,
            max_priority=max_priority,
        ) as controller:
            address = controller.address
            workers, operator, lines = give_out(
                credentials, directory, address, "wiresum serve --join"
            )
            async with self._serving(operator, controller.sources) as refusals:
                self._announce(
                    address,
                    {"controller": workers, "operator": operator},
                    f"controller listening on {address}",
                    *lines,
                )
                await _first_failure(refusals)

    async def join(self, controller: str) -> NoReturn:
        try:
            await require_routed(controller)
        except ControllerError as error:
            advice = "--join needs a running 'wiresum serve --listen', and its operator's value"
            raise InputError(f"{error}; {advice}") from None
        async with self._serving(controller, None) as refusals:
            self._announce(shown(controller), {}, f"joined the controller at {shown(controller)}")
            await _first_failure(refusals)

    @contextlib.asynccontextmanager
    async def _serving(
        self, controller: str, sources: "Sources | None"
    ) -> AsyncIterator[list[asyncio.Task[NoReturn]]]:
        async with contextlib.AsyncExitStack() as switches, contextlib.AsyncExitStack() as streams:
            if self._metrics is not None:
                switches.enter_context(self._serving_metrics(self._metrics, sources))
            # Every port is taken before any job hears of this machine.
            summers = [
                await switches.enter_async_context(summing(controller, self._pool))
                for _ in range(self._cores)
            ]
            refusals = [await streams.enter_async_context(enrolled(controller, s)) for s in summers]
            self._summers = summers
            try:
                yield refusals
            finally:
                self._summers = []
                for summer in summers:
                    _log_drops(summer)

    def _serving_metrics(
        self, address: str, sources: "Sources | None"
    ) -> contextlib.AbstractContextManager[None]:
        from wiresum.controller.server.metrics import serving_metrics
        from wiresum.softswitch.server.metrics import drop_metrics

        return serving_metrics(
            address, sources, insecure=self._insecure, more=lambda: drop_metrics(self._summers)
        )

    def _announce(self, address: str, values: dict[str, str], *lines: str) -> None:
        if self._as_json:
            listed = [{"name": each.name, "address": each.address} for each in self._summers]
            show_json(**values, address=address, servers=listed)
        else:
            servers = [
                f"server {each.name} summing on UDP {each.address}" for each in self._summers
            ]
            print(lines[0], *servers, *lines[1:], sep="\n", flush=True)


def _port_of(address: str) -> int:
    with contextlib.suppress(InputError):
        if not socket_path(address) and "/" not in address:
            return host_and_port(address)[1]
    raise InputError(
        "--listen takes HOST:PORT, at which workers reach this machine, such as "
        f"{socket.gethostname()}:9560 or 0.0.0.0:9560, not {shown(address)!r}"
    )


def _log_drops(summer: Summer) -> None:
    if drops := [f"{count:,} {cause}" for cause, count in summer.drops().items() if count]:
        _log.info("server %s dropped datagrams: %s", summer.name, ", ".join(drops))


async def _first_failure(tasks: list[asyncio.Task[NoReturn]]) -> NoReturn:
    never = asyncio.Future[NoReturn]()
    done, _ = await asyncio.wait([*tasks, never], return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()
