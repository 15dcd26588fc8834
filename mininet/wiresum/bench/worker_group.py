"""One library's worker processes. `ask` runs a method in each, and waits for the answers."""

import socket
import subprocess
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from wiresum import DeadlineError, Error
from wiresum.bench.hosts import Hosts
from wiresum.bench.libraries import Place
from wiresum.bench.mpirun import mpirun_command
from wiresum.bench.settings import MPI_PEERS, Settings
from wiresum.testbed.processes.children import python_module

TIMEOUT = 120.0
_POLL_SECONDS = 0.5


class WorkerGroup:
    def __init__(self, library: str, hosts: Hosts, directory: Path, controller: str) -> None:
        """Starts the workers without waiting, so that all groups load their libraries at once."""
        self.library = library
        self.hosts = hosts
        self.fastest: dict[tuple[str, int], str] = {}
        """The algorithm that won its trials, by collective and bytes."""
        self._directory = directory / library
        self._directory.mkdir()
        self._log = self._directory / "log"
        self._connections: dict[int, Connection] = {}
        address = str(self._directory / "socket")
        self._listener = socket.create_server(address, family=socket.AF_UNIX, backlog=1024)
        self._processes = self._start(address, controller)

    def join(self, settings: Settings) -> None:
        """Returns once the workers have found each other."""
        members = self.hosts.members
        deadline = time.monotonic() + TIMEOUT
        while len(self._connections) < len(members):
            self._wait_for([self._listener], deadline)
            connection = Connection(self._listener.accept()[0].detach())
            self._wait_for([connection], deadline)
            self._connections[connection.recv()] = connection
        for rank, connection in self._connections.items():
            place = Place(
                rank=rank,
                size=len(members),
                directory=self._directory,
                first_address=str(members[0].ip),
                timeout=TIMEOUT,
            )
            connection.send((self.library, place, settings))
        self._answers(TIMEOUT)

    def ask(self, method: str, *arguments: object, timeout: float = TIMEOUT) -> list[Any]:
        """Each rank's answer from that method of its `Worker`."""
        for rank, connection in self._connections.items():
            try:
                connection.send((method, arguments))
            except OSError:
                raise self._ended_error(f"rank {rank}") from None
        return self._answers(timeout)

    def close(self) -> None:
        self.hosts.children.end(self._processes, grace=0)
        self._listener.close()
        for connection in self._connections.values():
            connection.close()

    def _start(self, address: str, controller: str) -> list[subprocess.Popen[Any]]:
        worker = python_module("wiresum.bench.worker", address)
        env = {"WIRESUM_CONTROLLER": controller, "TMPDIR": str(self._directory)}
        with self._log.open("ab") as log:
            if self.library in MPI_PEERS:
                shares_memory = self.library == "mpi-shm"
                command = mpirun_command(self.hosts, self._directory, worker, shares_memory)
                return [self.hosts.start(self.hosts.members[0], command, env, log)]
            return [
                self.hosts.start(host, worker, env | {"RANK": str(rank)}, log)
                for rank, host in enumerate(self.hosts.members)
            ]

    def _answers(self, timeout: float) -> list[Any]:
        deadline = time.monotonic() + timeout
        waiting = {connection: rank for rank, connection in self._connections.items()}
        answers: list[Any] = [None] * len(waiting)
        while waiting:
            for connection in self._wait_for(list(waiting), deadline):
                rank = waiting.pop(connection)
                try:
                    answers[rank] = connection.recv()
                except (EOFError, OSError):
                    raise self._ended_error(f"rank {rank}") from None
                if isinstance(answers[rank], Exception):
                    raise Error(f"{self.library}'s rank {rank} failed: {answers[rank]}")
        return answers

    def _wait_for(self, sources: Sequence[Any], deadline: float) -> list[Any]:
        while not (ready := wait(sources, _POLL_SECONDS)):
            if any(process.poll() for process in self._processes):
                raise self._ended_error("worker")
            if time.monotonic() > deadline:
                raise DeadlineError(f"{self.library}'s workers stopped answering")
        return ready

    def _ended_error(self, who: str) -> Error:
        lines = self._log.read_text(errors="replace").splitlines()
        words = [line for line in lines if line.strip("- ")] or ["no message"]
        return Error(f"{self.library}'s {who} ended: {' '.join(words[-3:])}")
