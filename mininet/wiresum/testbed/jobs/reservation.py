"""Chooses a job's hosts.

The controller hears of a job only when its workers join, seconds after their start. Locks on files
cover that gap, so that jobs started together get different hosts.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from wiresum import DeadlineError
from wiresum.controller.client import Client
from wiresum.controller.placement.hosts import choose_hosts
from wiresum.testbed.jobs.job import Job
from wiresum.testbed.testbed import Testbed

_LOCK_SECONDS = 30.0


@contextmanager
def reserve_hosts(testbed: Testbed, job: Job) -> Iterator[tuple[str, ...]]:
    """Idle hosts, then those with the fewest jobs, unless the job names its own."""
    job.check_fits(testbed.topology)
    with Client(testbed.controller) as client:
        jobs_on = {host.name: len(host.jobs) for host in client.fabric().hosts}
    locks = {name: testbed.directory / f"host-{name}.lock" for name in jobs_on}
    with ExitStack() as held:
        with (testbed.directory / "hosts.lock").open("a") as choosing:
            _lock(choosing, fcntl.LOCK_EX)
            load = {name: max(jobs, _is_locked(locks[name])) for name, jobs in jobs_on.items()}
            known = [host for host in testbed.topology.hosts if host.name in load]
            chosen = choose_hosts(known, load, job.size)
            hosts = tuple(job.hosts or (host.name for host in chosen))
            for name in set(hosts):
                _lock(held.enter_context(locks[name].open("a")), fcntl.LOCK_SH)
        yield hosts


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_locked(path: Path) -> bool:
    with path.open("a") as file:
        return not _try_lock(file, fcntl.LOCK_EX)


def _lock(file: IO[str], mode: int) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while not _try_lock(file, mode):
        if time.monotonic() > deadline:
            raise DeadlineError(f"another process has held {file.name} for {_LOCK_SECONDS:g} s")
        time.sleep(0.01)
