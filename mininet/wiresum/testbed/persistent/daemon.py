"""The process that owns a persistent fabric, until SIGTERM.

`up` sends the options on standard input, and gets the controller's address or an error on standard
output. If `up` is no longer there to get it, the fabric stops.
"""

import os
import pickle
import sys
import time
from contextlib import suppress

from wiresum import Error
from wiresum.common.signals import Interrupted, interrupt_on_signals
from wiresum.testbed.fabric import start_fabric


def _answer(answer: str | Error) -> None:
    sys.stdout.buffer.write(pickle.dumps(answer))
    sys.stdout.buffer.flush()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def _serve() -> None:
    options = pickle.load(sys.stdin.buffer)
    try:
        with start_fabric(options, lasting=True) as fabric:
            os.chdir("/")
            _answer(fabric.controller)
            # Without its directory, nobody could find the fabric to stop it.
            while fabric.is_running():
                time.sleep(1)
    except Error as error:
        _answer(error)
    except Exception as error:
        _answer(Error(f"the fabric failed to start: {error!r}"))


if __name__ == "__main__":
    if os.fork():
        os._exit(0)
    with suppress(Interrupted), interrupt_on_signals():
        _serve()
