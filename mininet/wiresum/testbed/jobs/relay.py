"""Forwards the workers' output line by line, each line labelled with its rank."""

import os
import selectors
import time
from dataclasses import dataclass
from typing import IO

_READ_BYTES = 1 << 16
_LONGEST_HELD = 1 << 20
_DRAIN_SECONDS = 5.0
_PROMPT_SECONDS = 0.2


def label(rank: int) -> bytes:
    return f"[rank {rank}] ".encode()


@dataclass(eq=False)
class _Source:
    pipe: IO[bytes]
    sink: IO[bytes]
    label: bytes
    held: bytes = b""
    held_since: float = 0.0


class Relay:
    """Bytes pass unchanged, except that a line left open is ended before another rank writes.

    A line is held until it ends, or with `shows_prompts` only for a moment.
    """

    def __init__(self, *, shows_prompts: bool = False) -> None:
        self._shows_prompts = shows_prompts
        self._selector = selectors.DefaultSelector()
        self._open_lines: dict[IO[bytes], _Source] = {}

    def add(self, pipe: IO[bytes], sink: IO[bytes], rank: int) -> None:
        source = _Source(pipe, sink, label(rank))
        self._selector.register(pipe, selectors.EVENT_READ, source)

    def pump(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for output, and forwards what has come."""
        # Taken before reading, so that a slow sink does not make half a line look like a prompt.
        prompt_time = time.monotonic() - _PROMPT_SECONDS
        for key, _ in self._selector.select(timeout):
            source: _Source = key.data
            if data := os.read(key.fd, _READ_BYTES):
                self._receive(source, data)
            else:
                self._finish(source)
        if self._shows_prompts:
            self._release(prompt_time)

    def say(self, sink: IO[bytes], message: str) -> None:
        """Writes a line of the launcher's own."""
        start = "\n" if self._open_lines.pop(sink, None) else ""
        sink.write(f"{start}wiresum: {message}\n".encode())
        sink.flush()

    def drain(self) -> None:
        """Forwards the rest, once the workers have ended."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        # A pipe holds no more than one read, so a round or two suffice however slow the sink is.
        self.pump(0)
        while self._selector.select(0) and time.monotonic() < deadline:
            self.pump(0)
        for key in list(self._selector.get_map().values()):
            self._finish(key.data)

    def close(self) -> None:
        for key in self._selector.get_map().values():
            key.data.pipe.close()
        self._selector.close()

    def _receive(self, source: _Source, data: bytes) -> None:
        data = source.held + data
        # A carriage return lets a progress bar through before its line ends.
        cut = max(data.rfind(b"\n") + 1, data.rfind(b"\r", 0, -1) + 1)
        if len(data) - cut > _LONGEST_HELD:
            cut = len(data)
        started = source.held_since if source.held and not cut else None
        source.held = data[cut:]
        if cut:
            self._write(source, data[:cut])
        source.held_since = started or time.monotonic()

    def _release(self, held_before: float) -> None:
        for key in self._selector.get_map().values():
            source: _Source = key.data
            if source.held and source.held_since < held_before:
                data, source.held = source.held, b""
                self._write(source, data)

    def _finish(self, source: _Source) -> None:
        self._selector.unregister(source.pipe)
        source.pipe.close()
        if source.held or self._open_lines.get(source.sink) is source:
            self._write(source, source.held + b"\n")

    def _write(self, source: _Source, data: bytes) -> None:
        writer = self._open_lines.pop(source.sink, None)
        start = b"" if writer is source else b"\n" + source.label if writer else source.label
        if not data.endswith(b"\n"):
            self._open_lines[source.sink] = source
        source.sink.write(start + data[:-1].replace(b"\n", b"\n" + source.label) + data[-1:])
        source.sink.flush()
