"""What each rank does in a measurement. Rank 0 sends the commands, and takes part too."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from wiresum._calls.collectives import Collectives
from wiresum._calls.work import Work
from wiresum._errors import DeadlineError
from wiresum._job.membership import Membership
from wiresum.p4 import BLOCK_BYTES, ETHERNET_BYTES, FRAME_OVERHEAD_BYTES, HEADER_BYTES

Sample = tuple[float, int]
"""Seconds since the command came, and the payload bytes that had arrived by then."""

_CONTROL, _DATA = 0, 1
_SAMPLE_SECONDS = 0.004
_PINGS = 9
# What a tunnel adds to each packet, and with IPv4 and UDP to each datagram.
_RECORD_BYTES, _DATAGRAM_BYTES = 29, 52


class Agent:
    """A small remote procedure call: `name`, `ping`, `transfer` and `leave` run on every rank."""

    def __init__(self, comm: Collectives, membership: Membership) -> None:
        self._comm = comm
        self._membership = membership
        self._memory = np.empty(0, np.uint8)

    def payload_share(self) -> float:
        """The part of a full frame that is payload. A routed network's MTU shows only with use."""
        payload = self._membership.blocks * BLOCK_BYTES
        if not self._membership.routed:
            return payload / (payload + FRAME_OVERHEAD_BYTES)
        mtu = max(self._comm._engine.path(rank)[3] for rank in range(1, self._comm.size))
        return (
            payload / (payload + _RECORD_BYTES) * (mtu - _DATAGRAM_BYTES) / (mtu + ETHERNET_BYTES)
        )

    def call_all(self, task: str, *arguments: object) -> list[Any]:
        """Has every rank call that method, and returns their answers."""
        others = range(1, self._comm.size)
        commands = [work for rank in others for work in self._send_json(rank, [task, *arguments])]
        answers = [getattr(self, task)(*arguments), *map(self._receive_json, others)]
        _finish(commands)
        return answers

    def serve(self) -> None:
        """Runs rank 0's commands, until `leave`."""
        task = ""
        while task != "leave":
            task, *arguments = self._receive_json(0)
            _finish(self._send_json(0, getattr(self, task)(*arguments)))

    def name(self) -> str:
        return self._membership.host

    def ping(self, pairs: Sequence[tuple[int, int]]) -> list[float]:
        """Returns round-trip times in seconds, on each source. No rank is in two pairs."""
        source, target = next((pair for pair in pairs if self._comm.rank in pair), (-1, -1))
        comm, out, back = self._comm, np.zeros(1, np.uint8), np.zeros(1, np.uint8)
        rtts = []
        for _ in range(1 + _PINGS):
            if comm.rank == source:
                echo, start = comm.irecv(back, target, _DATA), time.perf_counter()
                sent = comm.isend(out, target, _DATA)
                echo.wait()
                rtts.append(time.perf_counter() - start)
                sent.wait()
            elif comm.rank == target:
                comm.send(comm.recv(back, source, _DATA), source, _DATA)
        return rtts[1:]  # The first also waited for the command to reach the target.

    def transfer(self, flows: Sequence[tuple[int, int, int]]) -> list[Sample]:
        """Sends so many bytes between each pair. A receiver samples until its first one ends.

        The samples are of the engine's counter, so they stay true when this thread wakes late.
        """
        comm, start = self._comm, time.perf_counter()
        outgoing = [(target, size) for source, target, size in flows if source == comm.rank]
        incoming = [(source, size) for source, target, size in flows if target == comm.rank]
        sizes = [max((size for _, size in outgoing), default=0), *(size for _, size in incoming)]
        if len(self._memory) < sum(sizes):
            self._memory = np.zeros(2 * sum(sizes), np.uint8)
        sent, *places, _ = np.split(self._memory, np.cumsum(sizes))
        receipts = [comm.irecv(places[n], source, _DATA) for n, (source, _) in enumerate(incoming)]
        sends = [comm.isend(sent[:size], target, _DATA) for target, size in outgoing]
        samples = []
        while receipts:
            counters = comm.stats()
            payload = counters.bytes_received - HEADER_BYTES * counters.packets_received
            samples.append((time.perf_counter() - start, payload))
            if len(samples) > 1 and any(receipt.done() for receipt in receipts):
                break
            with suppress(DeadlineError):
                receipts[0].wait(_SAMPLE_SECONDS)
        _finish([*receipts, *sends])
        return samples

    def leave(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def _send_json(self, rank: int, value: object) -> list[Work[Any]]:
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        return [self._comm.isend(part, rank, _CONTROL) for part in (np.array([len(text)]), text)]

    def _receive_json(self, rank: int) -> Any:
        (length,) = self._comm.recv(np.array([0]), rank, _CONTROL)
        return json.loads(self._comm.recv(np.empty(length, np.uint8), rank, _CONTROL).tobytes())


def _finish(works: Sequence[Work[Any]]) -> None:
    for work in works:
        work.wait()
