"""Gives a job that names no controller one of its own.

Rank 0 starts it as a child process, and the other ranks learn its value in a meeting. It has its
own session and none of the rank's files, so it outlives rank 0 for `shrink` and holds up no
launcher. `wiresum.controller.private` is its other end, and says when it exits.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wiresum._errors import ControllerError, Error, InputError
from wiresum._job.meeting.lines import Lines
from wiresum._job.meeting.party import Meeting, Party, meet
from wiresum.common.launchers import master_host
from wiresum.rpc import interfaces
from wiresum.rpc.access import join_address, parse
from wiresum.rpc.contact import CONTACT_SECONDS, make_contact
from wiresum.rpc.limits import check_job_name, check_rank

_MODULE = "wiresum.controller.private"
_LEAST_START_SECONDS = 10.0


@contextlib.contextmanager
def named_or_private(named: str | None, meeting: Meeting, party: Party) -> Iterator[str]:
    """The controller that is `named`, or else a private one, which waits until the block ends."""
    if named:
        yield named
        return
    check_job_name(party.job)
    check_rank(party.rank, party.size)
    # A bad setting is then this rank's own error, before it has kept the others waiting.
    interfaces.allowed_ports()
    interfaces.chosen_address()
    with contextlib.ExitStack() as stack:
        # It starts before the meeting, so that it loads while the other ranks arrive.
        child = stack.enter_context(_child(party.timeout)) if party.rank == 0 else None

        def decide(networks: list[str]) -> str:
            assert child
            timeout = max(party.seconds_left(), _LEAST_START_SECONDS)
            return _launchers_address_first(_listen(child, len(set(networks)) == 1, timeout))

        value = str(meet(meeting, party, network_identity(), decide))
        _check_reach(value, party)
        yield value


def network_identity(otherwise: str = "") -> str:
    """The same for processes that share a loopback interface.

    Where the kernel does not tell, it is `otherwise`, or else unlike any other process's.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/thread-self/ns/net').stat().st_ino}"
    except OSError:
        return otherwise or os.urandom(16).hex()


@contextlib.contextmanager
def _child(timeout: float) -> Iterator[Lines]:
    ours, theirs = socket.socketpair()
    with ours:
        try:
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", _MODULE, str(timeout)],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=os.environ | _child_environment(),
                    start_new_session=True,
                )
        except OSError as error:
            raise _did_not_start(f"{sys.executable}: {error.strerror}") from None
        threading.Thread(target=process.wait, name="wiresum-reaper", daemon=True).start()
        try:
            yield Lines(ours)
        finally:
            ours.shutdown(socket.SHUT_RDWR)  # Closing is not enough if this process has forked.


def _child_environment() -> dict[str, str]:
    """The program may have found wiresum by changing its own path."""
    path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
    return {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}


def _listen(child: Lines, is_one_machine: bool, timeout: float) -> str:
    ip = interfaces.LOOPBACK if is_one_machine else interfaces.wildcard()
    try:
        with contextlib.suppress(ConnectionError):  # If it has failed already, it has said why.
            child.send(join_address(interfaces.chosen_address() or ip, 0), timeout)
        problem, value = json.loads(child.receive(timeout))
    except TimeoutError:
        raise _did_not_start(f"it was silent for {timeout:.0f} s") from None
    except OSError:
        raise _did_not_start(f"`{sys.executable} -m {_MODULE}` ended without a word") from None
    if problem:
        raise _did_not_start(problem)
    return str(value)


def _did_not_start(problem: str) -> Error:
    return ControllerError(f"rank 0 cannot start the job's controller: {problem}")


def _launchers_address_first(value: str) -> str:
    """Of several networks, the ranks then use the one that MASTER_ADDR chose."""
    access, host = parse(value), master_host()
    if not (access and host and len(access.addresses) > 1):
        return value
    try:
        chosen = {each[4][0] for each in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return value
    addresses = sorted(access.addresses, key=lambda address: address[0] not in chosen)
    return replace(access, addresses=tuple(addresses)).value


def _check_reach(value: str, party: Party) -> None:
    access = parse(value)
    if access is None:
        raise InputError("rank 0 did not send a controller's value: check its version of wiresum")
    try:
        make_contact(access, min(party.timeout, CONTACT_SECONDS))
    except ControllerError as error:
        raise ControllerError(
            f"rank {party.rank} on {socket.gethostname()} cannot reach the controller that rank 0 "
            f"started: {error}; set WIRESUM_PORTS to ports that the firewall lets through, or "
            "WIRESUM_INTERFACE to a network that all the machines share"
        ) from None
