"""Both ends of the Unix socket at which a switch gives out copies of its frames.

The reader sends a port's number, and gets an empty batch once the tap is open. For each byte that
it sends after that, it gets the frames that have crossed since. The tap closes with the connection.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from wiresum import DeadlineError, Error, InputError
from wiresum.softswitch.ports import Ports

_EVERY_PORT = -1
_REQUEST = struct.Struct("=h")
_BATCH = struct.Struct("=?QQ")  # Whether it is a refusal, its length, and the frames missed.
_RECORD = struct.Struct("=QIHH")  # A TapRecord of native/tap.h.
_ANSWER_SECONDS = 20.0


class Frame(NamedTuple):
    """An Ethernet frame that entered or left a switch's port, at `nanoseconds` since 1970."""

    nanoseconds: int
    port: int
    is_leaving: bool
    content: bytes


class Tap:
    """Reads the frames of one port of a switch, or with None those of all but its CPU port."""

    def __init__(self, switch: str, path: str, port: int | None) -> None:
        self._switch = switch
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_ANSWER_SECONDS)
        self._answers = self._socket.makefile("rb")
        try:
            with self._naming_the_switch():
                self._socket.connect(path)
            self._ask(_REQUEST.pack(_EVERY_PORT if port is None else port))
        except BaseException:
            self.close()
            raise

    def take(self) -> tuple[list[Frame], int]:
        """The frames since the last call, and how many after them found no room."""
        records, missed = self._ask(b"\0")
        frames, at = [], 0
        while at < len(records):
            nanoseconds, length, port, is_leaving = _RECORD.unpack_from(records, at)
            at += _RECORD.size + length
            frames.append(Frame(nanoseconds, port, bool(is_leaving), records[at - length : at]))
        return frames, missed

    def close(self) -> None:
        self._answers.close()
        self._socket.close()

    def _ask(self, request: bytes) -> tuple[bytes, int]:
        with self._naming_the_switch():
            self._socket.sendall(request)
            is_refusal, length, missed = _BATCH.unpack(self._read(_BATCH.size))
            content = self._read(length)
        if is_refusal:
            raise InputError(f"cannot capture at switch {self._switch}: {content.decode()}")
        return content, missed

    def _read(self, length: int) -> bytes:
        if len(content := self._answers.read(length)) < length:
            raise ConnectionResetError
        return content

    @contextlib.contextmanager
    def _naming_the_switch(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise DeadlineError(
                f"switch {self._switch} did not answer within {_ANSWER_SECONDS:g} s"
            ) from None
        except (ConnectionError, FileNotFoundError):
            raise Error(f"switch {self._switch} has stopped") from None


@contextlib.asynccontextmanager
async def serving_taps(ports: Ports, path: str) -> AsyncIterator[None]:
    """Listens at `path` for the length of a block, which `ports` must outlast."""
    sessions: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        session = asyncio.create_task(_serve(ports, reader, writer))
        sessions.add(session)
        session.add_done_callback(sessions.discard)

    try:
        server = await asyncio.start_unix_server(accept, path)
    except OSError as error:
        raise InputError(f"cannot listen for captures at {path}: {error}") from None
    try:
        yield
    finally:
        server.close()
        for session in sessions:
            session.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)


async def _serve(ports: Ports, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
        (port,) = _REQUEST.unpack(await reader.readexactly(_REQUEST.size))
        try:
            with ports.tapping(port) as take:
                writer.write(_BATCH.pack(False, 0, 0))
                while await reader.read(1):
                    records, missed = take()
                    writer.write(_BATCH.pack(False, len(records), missed))
                    writer.write(records)
                    await writer.drain()
        except InputError as error:
            reason = str(error).encode()
            writer.write(_BATCH.pack(True, len(reason), 0) + reason)
