"""Meets through the socket on which MPICH's launcher speaks version 1 of PMI."""

import functools
import itertools
import os
import re
import socket
import stat
import subprocess
import sys
import threading
import zlib

from wiresum._job.meeting import pmi_holder
from wiresum._job.meeting.lines import Lines
from wiresum._job.meeting.party import Answerer, Party, cannot_meet
from wiresum.common.files import printable

_CALL_SECONDS = 10.0
_LONGEST_PIECE = 700  # A whole command must fit in 1,024 bytes.


def inherited_socket() -> int | None:
    """PMI_FD, unless it has been closed. What has its number since is not inheritable."""
    try:
        number = int(os.environ.get("PMI_FD", ""))
        is_ours = stat.S_ISSOCK(os.fstat(number).st_mode) and os.get_inheritable(number)
    except (ValueError, OverflowError, OSError):
        return None
    return number if is_ours else None


def in_pmi(number: int, party: Party, words: str, answer: Answerer) -> str:
    _keep_open(number)
    with _borrowed(number) as connection:
        try:
            return _meet(_Launcher(Lines(connection), party), party, words, answer)
        except TimeoutError:
            raise party.late("some rank did not reach the launcher's barrier") from None
        except OSError as error:
            raise cannot_meet("PMI", str(error)) from None


def _borrowed(number: int) -> socket.socket:
    """A default timeout would make the socket non-blocking, for the program's MPI too."""
    was_blocking = os.get_blocking(number)
    connection = socket.socket(fileno=os.dup(number))
    connection.setblocking(was_blocking)
    return connection


def _meet(launcher: "_Launcher", party: Party, words: str, answer: Answerer) -> str:
    # A key cannot be replaced, and an earlier process of this rank may have met the others too.
    topics = (f"wiresum-{count}" for count in itertools.count())
    topic = next(each for each in topics if launcher.get(f"{each}-answer") is None)
    launcher.put(f"{topic}-{party.rank}", words)
    launcher.call("barrier_in")
    if party.rank == 0:
        heard = [launcher.get(f"{topic}-{rank}") for rank in range(party.size)]
        launcher.put(f"{topic}-answer", answer(heard))
    launcher.call("barrier_in")
    if (reply := launcher.get(f"{topic}-answer")) is None:
        raise cannot_meet("PMI", "rank 0 was in another barrier")
    return reply


@functools.cache
def _keep_open(number: int) -> None:
    holder = subprocess.Popen(
        [sys.executable, "-I", "-S", pmi_holder.__file__, str(_launched_process(number))],
        stdin=number,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    threading.Thread(target=holder.wait, name="wiresum-reaper", daemon=True).start()


def _launched_process(number: int) -> int:
    """This process, or the ancestor that the launcher started, such as a C program or a shell."""
    import psutil

    with _borrowed(number) as connection:
        launcher = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
    line = [os.getpid(), *(each.pid for each in psutil.Process().parents())]
    return line[line.index(launcher) - 1] if launcher in line[1:] else line[0]


class _Launcher:
    def __init__(self, lines: Lines, party: Party) -> None:
        self._lines, self._party = lines, party
        self.call("init", pmi_version=1, pmi_subversion=1)
        limit = self.call("get_maxes").get("vallen_max", "")
        self._space = self.call("get_my_kvsname").get("kvsname", "")
        if not (re.fullmatch("[0-9]{1,20}", limit) and int(limit) > 2 and self._space):
            raise cannot_meet("PMI", "the launcher does not speak its version 1")
        self._piece = min(int(limit) - 2, _LONGEST_PIECE)

    def call(self, command: str, **fields: object) -> dict[str, str]:
        pairs = (f"{name}={value}" for name, value in {"cmd": command, **fields}.items())
        self._lines.send(" ".join(pairs), _CALL_SECONDS)
        is_waiting = command == "barrier_in" and self._party.seconds_left() > 0
        reply = self._lines.receive(self._party.seconds_left() if is_waiting else _CALL_SECONDS)
        return dict(word.partition("=")[::2] for word in reply.split())

    def put(self, key: str, text: str) -> None:
        """Values are short and hold no spaces, so this cuts one in pieces. A dot ends the last."""
        coded = f"{zlib.compress(text.encode()).hex()}."
        for number, start in enumerate(range(0, len(coded), self._piece)):
            value = coded[start : start + self._piece]
            reply = self.call("put", kvsname=self._space, key=f"{key}-{number}", value=value)
            if reply.get("rc", "0") != "0":
                raise cannot_meet("PMI", printable(reply.get("msg", "the launcher refused a key")))

    def get(self, key: str) -> str | None:
        pieces: list[str] = []
        while not (pieces and pieces[-1].endswith(".")):
            reply = self.call("get", kvsname=self._space, key=f"{key}-{len(pieces)}")
            if reply.get("rc", "0") != "0" or "value" not in reply:
                return None
            pieces.append(reply["value"])
        try:
            return zlib.decompress(bytes.fromhex("".join(pieces)[:-1])).decode()
        except (ValueError, zlib.error):
            raise cannot_meet("PMI", "the launcher gave back a damaged value") from None
