"""Meets at a TCP port on which rank 0 listens, only for as long as the meeting lasts.

Rank 0 greets each caller with the job's name and size, so a rank says nothing to another program
that has the port. The rank sends its number and its words, and rank 0 answers once it has all.
"""

import contextlib
import json
import selectors
import socket
from collections.abc import Sequence

from wiresum._errors import InputError
from wiresum._job.meeting.lines import Lines
from wiresum._job.meeting.party import Answerer, Party
from wiresum.common.open_files import allow_open_files
from wiresum.rpc import interfaces

_STEP_SECONDS = 3.0
_LONGEST_SELECT_SECONDS = 3600.0
_OTHER_FILES = 1024
_TAKEN = "another program or job has the port"


def at_port(host: str, ports: Sequence[int], party: Party, words: str, answer: Answerer) -> str:
    """Rank 0 runs on `host`, and takes the first of `ports` that is free."""
    greeting = json.dumps(["wiresum", party.job, party.size])
    if party.rank == 0:
        return _lead(host, ports, greeting, party, words, answer)
    problems: dict[int, str] = {}
    for _ in party.polls():
        for port in ports:
            try:
                return _call(host, port, greeting, party, words)
            except OSError as error:
                # A rank 0 of another name gives up first, which must not hide what it said.
                if not problems.get(port, "").startswith(_TAKEN):
                    problems[port] = error.strerror or str(error)
    raise party.late(f"no rank 0 at TCP port {ports[0]} of {host} ({problems[ports[0]]})")


def _call(host: str, port: int, greeting: str, party: Party, words: str) -> str:
    step = max(min(party.seconds_left(), _STEP_SECONDS), 0.1)
    with socket.create_connection((host, port), step) as connection:
        lines = Lines(connection)
        if (heard := lines.receive(step)) != greeting:
            raise OSError(_TAKEN + _difference(heard, party))
        lines.send(json.dumps([party.rank, words]), _STEP_SECONDS)
        try:
            return lines.receive(party.seconds_left())
        except TimeoutError:
            raise party.late("rank 0 is waiting for another rank") from None


def _difference(greeting: str, party: Party) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(greeting):
            case ["wiresum", str(job), int(size)]:
                return f": {job[:200]!r} of {size} ranks, and this is {party.job!r} of {party.size}"
    return ""


def _lead(
    host: str, ports: Sequence[int], greeting: str, party: Party, words: str, answer: Answerer
) -> str:
    allow_open_files(party.size + _OTHER_FILES)
    heard: list[str | None] = [words, *[None] * (party.size - 1)]
    members = []
    with contextlib.ExitStack() as connections:
        with _listen(host, ports) as listener, selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            while None in heard and (left := party.seconds_left()) > 0:
                for key, _ in selector.select(min(left, _LONGEST_SELECT_SECONDS)):
                    if key.data is None:
                        with contextlib.suppress(OSError):
                            lines = Lines(connections.enter_context(listener.accept()[0]))
                            lines.send(greeting, _STEP_SECONDS)
                            selector.register(lines.socket, selectors.EVENT_READ, lines)
                        continue
                    try:
                        _hear(key.data, heard)
                    except TimeoutError:
                        continue  # The rest of the line is still to come.
                    except (OSError, ValueError, RecursionError):
                        selector.unregister(key.fileobj)
                        key.data.socket.close()
                    else:
                        selector.unregister(key.fileobj)
                        members.append(key.data)
        # The port is closed by now, so a rank that has its answer finds only the next meeting.
        reply = answer(heard)
        for lines in members:
            with contextlib.suppress(OSError):
                lines.send(reply, _STEP_SECONDS)
    return reply


def _hear(lines: Lines, heard: list[str | None]) -> None:
    match json.loads(lines.receive(0)):
        case [int(rank), str(words)] if 0 < rank < len(heard):
            json.loads(words)
            heard[rank] = words
        case _:
            raise ValueError("the caller is not a rank")


def _listen(host: str, ports: Sequence[int]) -> socket.socket:
    ip = interfaces.wildcard()
    if interfaces.is_loopback(host):
        ip = interfaces.LOOPBACK if host == "localhost" else host
    problems = []
    for port in ports:
        try:
            listener = interfaces.bind(socket.SOCK_STREAM, ip, port)
        except InputError as error:
            problems.append(error)
        else:
            listener.setblocking(False)
            return listener
    raise InputError(f"the ranks cannot meet: {problems[0]}; set MASTER_PORT to a free port")
