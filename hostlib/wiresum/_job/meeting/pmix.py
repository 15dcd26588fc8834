"""Meets through the names that Open MPI's launcher publishes for its ranks, over PMIx.

Publishing, unlike PMIx's fences, does not disturb a program that also uses MPI. The library runs in
a child process, since its calls have no deadline and the program's MPI may load another copy.
"""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from wiresum._job.meeting import pmix_client
from wiresum._job.meeting.board import meet_on_board
from wiresum._job.meeting.lines import Lines
from wiresum._job.meeting.party import Answerer, Party, cannot_meet

_CALL_SECONDS = 10.0


def in_pmix(party: Party, words: str, answer: Answerer) -> str:
    # Open MPI 4's store in shared memory takes one client for each rank, ever. The program's MPI,
    # if it starts later, must choose the same store as we do.
    if "ds21" in os.getenv("PMIX_GDS_MODULE", ""):
        os.environ.setdefault("PMIX_MCA_gds", "hash")
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-I", "-S", pmix_client.__file__, _library()]
    with theirs:
        client = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL)
    lines = Lines(ours)

    def call(*request: str) -> str | None:
        try:
            if request:
                lines.send(json.dumps(request), _CALL_SECONDS)
            problem, value = json.loads(lines.receive(max(party.seconds_left(), _CALL_SECONDS)))
        except OSError as error:
            problem = str(error)
        if problem:
            raise cannot_meet("PMIx", problem)
        return None if value is None else str(value)

    try:
        call()
        return meet_on_board(call, call, party, words, answer)
    finally:
        ours.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            client.wait(_CALL_SECONDS)
        client.kill()
        client.wait()


def _library() -> str:
    """The launcher's own copy, which may be on no search path."""
    import psutil

    for ancestor in psutil.Process().parents():
        with contextlib.suppress(OSError):
            maps = Path(f"/proc/{ancestor.pid}/maps").read_text(errors="replace")
            if found := re.search(r"(?m) (/.*/libpmix\.so[.\d]*)$", maps):
                return found[1]
    return "libpmix.so.2"
