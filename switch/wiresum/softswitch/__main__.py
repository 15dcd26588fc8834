"""The child's end of `launch.SwitchProcess`."""

import asyncio
import json
import os
import sys
from collections.abc import Sequence

from wiresum import Error
from wiresum.softswitch import config, daemon


async def _serve_parent(configs: Sequence[config.SwitchConfig]) -> None:
    stopping = daemon.stop_on_signals()
    loop = asyncio.get_running_loop()
    async with daemon.running(configs) as switches:

        def answer() -> None:
            if os.read(sys.stdin.fileno(), 4096):
                counts = {name: switch.counts() for name, switch in switches.items()}
                print("counts", json.dumps(counts), flush=True)
            else:
                stopping.set()

        addresses = {name: switch.address for name, switch in switches.items()}
        print("ready", json.dumps(addresses), flush=True)
        loop.add_reader(sys.stdin, answer)
        await stopping.wait()
        loop.remove_reader(sys.stdin)


if __name__ == "__main__":
    try:
        asyncio.run(_serve_parent(config.decode(sys.stdin.readline())))
    except Error as error:
        print("error", *str(error).splitlines(), flush=True)
        sys.exit(2)
