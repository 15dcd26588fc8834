"""Starts a job's workers with torchrun's variables, and waits for them."""

import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from typing import IO, Any

from wiresum import ControllerError, Error, InputError
from wiresum.common.open_files import allow_open_files
from wiresum.common.signals import Interrupted
from wiresum.testbed.jobs.job import Job, JobResult
from wiresum.testbed.jobs.relay import Relay
from wiresum.testbed.jobs.reservation import reserve_hosts
from wiresum.testbed.jobs.shutdown import shut_down
from wiresum.testbed.processes.supervisor import ProcessId
from wiresum.testbed.testbed import Testbed

_POLL_SECONDS = 0.02
_ERROR_REPORT_SECONDS = 2.0
# Below the ephemeral range, so that no connection takes the port before rank 0 binds it.
_MASTER_PORTS = range(20000, 30000)
_FILES_PER_WORKER = 2
_OTHER_FILES = 64


def run_job(
    testbed: Testbed,
    job: Job,
    *,
    stdout: IO[bytes],
    stderr: IO[bytes],
    stdin: IO[Any] | None = None,
) -> JobResult:
    """Runs a job on a testbed, and returns once every worker and all that it started has ended.

    The workers get torchrun's variables. Their output goes to the binary streams `stdout` and
    `stderr`, each line labelled with its rank, and they share `stdin` if it is given. When one
    fails the others are stopped, and the result says which it was. On KeyboardInterrupt they get
    the same signal, and the job's `shutdown_timeout` to finish.
    """
    _make_room_for_pipes(job.size)
    name = job.name or f"job-{secrets.token_hex(4)}"
    workers: list[subprocess.Popen[bytes]] = []
    ids: list[ProcessId] = []
    stop_signal: int = signal.SIGTERM
    # Only at a terminal or a pipe can someone be waiting for a prompt.
    relay = Relay(shows_prompts=stdin is not None and not stdin.seekable())
    with closing(relay), reserve_hosts(testbed, job) as hosts:
        shared = _job_environment(job, name, testbed.address_of(hosts[0]))
        try:
            for rank, host in enumerate(hosts):
                worker = testbed.popen(
                    host,
                    job.command,
                    {**shared, **_rank_environment(rank, hosts), **job.env},
                    stdin=stdin or subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                )
                workers.append(worker)
                ids.append(ProcessId.of(worker.pid))
                assert worker.stdout
                assert worker.stderr
                relay.add(worker.stdout, stdout, rank)
                relay.add(worker.stderr, stderr, rank)
            failed_rank = _wait(testbed, workers, relay)
            if failed_rank is None:
                # The workers have ended, so any children that they left get only a short time.
                testbed.end(workers, relay.pump)
        except KeyboardInterrupt as stop:
            stop_signal = stop.signal if isinstance(stop, Interrupted) else signal.SIGINT
            raise
        finally:
            shut_down(
                ids, stop_signal, job.shutdown_timeout, relay.pump, partial(relay.say, stderr)
            )
            testbed.end(workers)
            relay.drain()
    code = 0 if failed_rank is None else workers[failed_rank].returncode
    status = code if code >= 0 else 128 - code
    return JobResult(name=name, hosts=hosts, status=status, failed_rank=failed_rank)


def _make_room_for_pipes(workers: int) -> None:
    needed = workers * _FILES_PER_WORKER + _OTHER_FILES
    # As much again, if it can be had, for the fabric's sockets and the locks on hosts.
    if (allowed := allow_open_files(2 * needed)) < needed:
        raise InputError(
            f"{workers} workers need {needed} open files, but the limit is {allowed}: "
            "raise it with ulimit -n"
        )


def _wait(testbed: Testbed, workers: list[subprocess.Popen[bytes]], relay: Relay) -> int | None:
    """The first rank to fail, if any, once the others have had time to report their own errors."""
    failed_rank, deadline = None, float("inf")
    while True:
        codes = [worker.poll() for worker in workers]
        failures = [(code > 0, rank) for rank, code in enumerate(codes) if code]
        if failures and failed_rank is None:
            # Of those that ended together, one killed by a signal is the likelier cause.
            failed_rank = min(failures)[1]
            deadline = time.monotonic() + _ERROR_REPORT_SECONDS
        if None not in codes or time.monotonic() > deadline:
            return failed_rank
        if not testbed.is_running():
            raise ControllerError(f"the fabric at {testbed.controller} stopped under the job")
        relay.pump(_POLL_SECONDS)


def _job_environment(job: Job, name: str, master: str) -> dict[str, str]:
    defaults = {"PYTHONUNBUFFERED": "1"} | ({"OMP_NUM_THREADS": "1"} if job.size > 1 else {})
    variables = {
        **{key: value for key, value in defaults.items() if key not in os.environ},
        "WIRESUM_JOB": name,
        "MASTER_ADDR": master,
        "MASTER_PORT": str(_free_port()),
        "WORLD_SIZE": str(job.size),
        "ROLE_WORLD_SIZE": str(job.size),
        "ROLE_NAME": "default",
        "TORCHELASTIC_RUN_ID": name,
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
    }
    if job.priority is not None:
        variables["WIRESUM_PRIORITY"] = str(job.priority)
    return variables


def _rank_environment(rank: int, hosts: Sequence[str]) -> dict[str, str]:
    host, groups = hosts[rank], list(dict.fromkeys(hosts))
    numbers = {
        "RANK": rank,
        "ROLE_RANK": rank,
        "LOCAL_RANK": hosts[:rank].count(host),
        "LOCAL_WORLD_SIZE": hosts.count(host),
        "GROUP_RANK": groups.index(host),
        "GROUP_WORLD_SIZE": len(groups),
    }
    return {key: str(number) for key, number in numbers.items()}


def _free_port() -> int:
    for _ in range(100):
        port = secrets.choice(_MASTER_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise Error(f"no port from {_MASTER_PORTS[0]} to {_MASTER_PORTS[-1]} is free for MASTER_PORT")
