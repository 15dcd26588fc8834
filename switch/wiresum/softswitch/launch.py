"""Runs embedded switches in a child process.

`python -m wiresum.softswitch` reads one line of `config.encode` from its standard input and
answers with one line: `ready` and each switch's address, or `error` and the cause. It stops on
SIGTERM or SIGINT, or when its standard input closes, so it never outlives its parent.
"""

import contextlib
import json
import socket
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import wait
from typing import IO, Any, Self

from wiresum import DeadlineError, Error, InputError
from wiresum.softswitch.config import Interface, SwitchConfig, Tunnel, encode


def bind_udp() -> socket.socket:
    """A loopback socket on a free port, for a `Tunnel` or an `Edge`."""
    bound = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    bound.bind(("127.0.0.1", 0))
    return bound


class SwitchProcess:
    """A process that holds one or more switches, each with its own thread and P4Runtime server.

    Most of start-up is Python's imports, so twenty switches in one process start about as fast
    as one. Give a switch a process of its own in order to kill it alone. Use it as a context
    manager, or call `stop`. The process also ends when this one does.
    """

    def __init__(
        self,
        configs: Sequence[SwitchConfig],
        *,
        prefix: Sequence[str] = (),
        stderr: IO[Any] | None = None,
    ) -> None:
        """Start without waiting. `prefix` is a command that execs the rest, such as nsenter."""
        self._label = "switch " + ", ".join(config.name for config in configs)
        self._answer_pending = False
        wires = [port.wire for config in configs for port in config.ports]
        own = [wire.fd for wire in wires if not isinstance(wire, Interface)]
        peers = [wire.peer_fd for wire in wires if isinstance(wire, Tunnel)]
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-P", "-m", "wiresum.softswitch"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            pass_fds={*own, *(fd for fd in peers if fd is not None)},
            # Ctrl-C goes to the owner, which stops the parts of a fabric in order.
            start_new_session=True,
            text=True,
        )
        self._ask(encode(configs))

    def wait_ready(self, timeout: float = 60) -> dict[str, str]:
        """Each switch's P4Runtime address by name, once all listen. Call it once."""
        try:
            addresses: dict[str, str] = self._answer(timeout)
        except BaseException:
            self.stop()
            raise
        return addresses

    def counts(self, timeout: float = 10) -> dict[str, Any]:
        """For each switch by name, the frames, bytes and losses by cause on every port.

        For example, `counts()["s1"]["ports"]["1"]["egress"]["frames"]`.
        """
        if self._answer_pending:
            self._answer(timeout)  # It came too late for an earlier call.
        self._answer_pending = True
        self._ask("counts")
        counts: dict[str, Any] = self._answer(timeout)
        self._answer_pending = False
        return counts

    def stop(self, timeout: float = 5) -> None:
        """End the process, by force after `timeout` seconds."""
        self.process.terminate()
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _ask(self, line: str) -> None:
        assert self.process.stdin
        # If the process is gone, reading its answer says so.
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(line + "\n")
            self.process.stdin.flush()

    def _answer(self, timeout: float) -> Any:
        assert self.process.stdout
        if not wait([self.process.stdout.fileno()], timeout):
            raise DeadlineError(f"{self._label} did not answer within {timeout:g} s")
        word, _, rest = self.process.stdout.readline().strip().partition(" ")
        if word == "error":
            raise InputError(rest)
        if not word:
            raise Error(f"{self._label} ended with status {self.process.wait(timeout)}")
        return json.loads(rest)
