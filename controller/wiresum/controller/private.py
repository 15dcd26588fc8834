"""The controller that rank 0 starts for a job that names none. It keeps no file.

It runs as `python -m wiresum.controller.private TIMEOUT`, with a socket to rank 0 as its standard
input. Rank 0 sends a line with the address to listen on, and gets `[problem, value]` in JSON. It
closes the socket once it has joined or given up, and from then on the controller exits as soon as
it has no job.
"""

import asyncio
import json
import signal
import socket
import sys
from contextlib import suppress

from wiresum import Error

_IDLE_SECONDS = 1.0
# Rank 0 may take its timeout to meet the others, and as long again to join.
_TIMEOUTS_TO_JOIN = 2
_SPARE_SECONDS = 30.0


async def _serve(rank: socket.socket, timeout: float) -> None:
    # These are imported late so that rank 0 hears if they cannot be.
    from wiresum.controller.server.routed import routed_controller
    from wiresum.rpc.identity import Credentials

    reader, _writer = await asyncio.open_connection(sock=rank)
    if not (listen := await asyncio.wait_for(reader.readline(), timeout)):
        return
    credentials = Credentials()
    async with routed_controller(listen.decode().strip(), credentials.security) as controller:
        _reply(rank, "", credentials.worker_value(controller.address))
        with suppress(OSError):
            await asyncio.wait_for(reader.read(), timeout)
        await controller.until_idle(_IDLE_SECONDS)


def _reply(rank: socket.socket, problem: str, value: str = "") -> None:
    with suppress(OSError):
        rank.sendall(f"{json.dumps([problem, value])}\n".encode())


def main() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # The C library's helper blocks them all.
    timeout = _TIMEOUTS_TO_JOIN * float(sys.argv[1]) + _SPARE_SECONDS
    rank = socket.socket(fileno=0)
    with rank.dup() as spare:
        try:
            asyncio.run(_serve(rank, timeout))
        except Exception as error:
            _reply(spare, str(error) if isinstance(error, Error) else repr(error))


if __name__ == "__main__":
    main()
