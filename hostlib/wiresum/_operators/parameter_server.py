"""A remote call whose arguments the network sums, and whose reply it multicasts.

A push is three steps. The workers agree on a manifest, which lists their tensors' names, types and
shapes. They reduce the tensors to the server. The server then broadcasts the manifest of its reply,
and the reply.
"""

import hashlib
import json
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from wiresum import _arguments
from wiresum._calls.collectives import Collectives
from wiresum._calls.tensors import Tensor, host_array
from wiresum._errors import ClosedError, InputError, MismatchError, RemoteError
from wiresum.common.elements import TYPES, Array
from wiresum.common.failures import name_ranks

Named = dict[str, Array]

_CLOSED = b"null"  # In place of a manifest.
_LENGTH_BYTES, _DIGEST_BYTES = 8, 16


class ParameterServer:
    """Lets workers call a function on one rank with the sum of their tensors.

    The network adds what the workers push and multicasts the reply, so the server's link carries
    one tensor each way, however many workers there are. Every rank makes one. The server then calls
    `serve`, and the others `push`. The communicator's timeout bounds both the function and the wait
    for a push.

    Args:
        comm: A `Communicator` of two or more ranks.
        rank: The rank that serves.
        exact: As for `Communicator.allreduce`.

    Example:
        with wiresum.ParameterServer(comm, rank=0) as server:
            if comm.rank == 0:
                server.serve(lambda sums: {"mean": sums["gradient"] / sums["count"]})
            else:
                mean = server.push({"gradient": gradient, "count": 1})["mean"]
    """

    def __init__(self, comm: Collectives, rank: int = 0, *, exact: bool | None = None) -> None:
        rank = _arguments.rank("the server's rank", rank, comm.size)
        if comm.size < 2:
            raise InputError("a parameter server needs two or more ranks: itself and a worker")
        self._comm = comm
        self._rank = rank
        self._exact = exact
        self._workers = [worker for worker in range(comm.size) if worker != rank]
        self._last_stamp = self._last_manifest = b""
        self._closed = False

    def serve(self, function: Callable[[Named], Mapping[str, Any] | None]) -> int:
        """Answers pushes until the workers close, and returns how many it answered.

        Args:
            function: Gets the sums as NumPy arrays by name, and returns the reply: a mapping from
                names to tensors or numbers, or None. If it raises, the workers get RemoteError and
                serving goes on.

        Raises:
            MismatchError: Some workers closed while others pushed.
        """
        self._check("serve", on_server=True)
        if not callable(function):
            raise InputError(f"serve takes a function, not {type(function).__name__}")
        calls = 0
        while True:
            try:
                manifest = self._agree(b"")
            except MismatchError:
                if self._closed:
                    raise
                continue  # The workers have been told, and may try again.
            if manifest == _CLOSED:
                return calls
            sums = self._sum(_allocate(json.loads(manifest)))
            calls += 1
            try:
                returned = function(sums)
                reply = _arrays({} if returned is None else returned, "the function's reply")
                header: dict[str, Any] = {"tensors": _describe(reply)}
            except Exception as error:
                summary = f"{type(error).__name__}: {error}"
                reply, header = {}, {"error": summary, "traceback": traceback.format_exc()}
            self._broadcast_bytes(json.dumps(header).encode())
            self._broadcast_arrays(reply)

    def push(self, tensors: Mapping[str, Any]) -> Named:
        """Adds `tensors` to the other workers', and returns the server's reply to the sum.

        Args:
            tensors: Maps names to tensors or numbers, which are not changed. Names, shapes and
                types may vary from push to push, but not from worker to worker.

        Returns:
            The reply, as NumPy arrays by name.

        Raises:
            RemoteError: The server's function raised an exception.
            MismatchError: The workers pushed different things. They may push again.
        """
        self._check("push", on_server=False)
        arrays = dict(sorted(_arrays(tensors, "what is pushed").items()))
        self._agree(json.dumps(_describe(arrays)).encode())
        self._sum(arrays)
        header = json.loads(self._broadcast_bytes(b""))
        if "error" in header:
            error = RemoteError(f"the server, rank {self._rank}, raised {header['error']}")
            error.add_note(header["traceback"])
            raise error
        return self._broadcast_arrays(_allocate(header["tensors"]))

    def close(self) -> None:
        """Once every worker has called it, `serve` returns. The communicator stays open."""
        if not self._closed and self._comm.rank != self._rank:
            self._agree(_CLOSED)
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()

    def _check(self, call: str, on_server: bool) -> None:
        if self._closed:
            raise ClosedError("the parameter server is closed")
        if (self._comm.rank == self._rank) != on_server:
            raise InputError(
                f"rank {self._comm.rank} cannot {call}: rank {self._rank} serves, the others push"
            )

    def _agree(self, manifest: bytes) -> bytes:
        """Returns the manifest that all workers gave. Unless it is new, only its digest travels."""
        comm, own = self._comm, _stamp(manifest)
        table = comm.allgather(_as_bytes(own), np.empty((comm.size, len(own)), np.uint8))
        stamps = [row.tobytes() for row in table]
        of_workers = {stamps[worker] for worker in self._workers}
        self._closed = _stamp(_CLOSED) in of_workers
        if of_workers != {self._last_stamp}:
            parts = [np.empty(int.from_bytes(stamp[:_LENGTH_BYTES]), np.uint8) for stamp in stamps]
            comm.allgather(_as_bytes(manifest), parts)
            manifests = {worker: parts[worker].tobytes() for worker in self._workers}
            if len(of_workers) > 1:
                raise _disagreement(manifests)
            self._last_stamp, self._last_manifest = of_workers.pop(), manifests[self._workers[0]]
        return self._last_manifest

    def _sum(self, arrays: Named) -> Named:
        """Reduces the arrays to the server, whose own are zeros."""
        by_type = defaultdict(list)
        for array in arrays.values():
            by_type[array.dtype.name].append(array)
        comm = self._comm
        works = [comm.ireduce(alike, self._rank, exact=self._exact) for alike in by_type.values()]
        for work in works:
            comm._wait(work)
        return arrays

    def _broadcast_bytes(self, text: bytes) -> bytes:
        """Returns the server's `text` on every rank."""
        (length,) = self._comm.broadcast(np.array([len(text)], np.int64), self._rank)
        data = _as_bytes(text) if self._comm.rank == self._rank else np.empty(length, np.uint8)
        return self._comm.broadcast(data, self._rank).tobytes()

    def _broadcast_arrays(self, arrays: Named) -> Named:
        if arrays:
            self._comm.broadcast(list(arrays.values()), self._rank)
        return arrays


def _arrays(tensors: object, what: str) -> Named:
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise InputError(f"{what} must map names to tensors, and is a {type(tensors).__name__}")
    arrays = {}
    for name, tensor in tensors.items():
        try:
            is_number = isinstance(tensor, int | float | complex | np.generic)
            arrays[name] = host_array(np.asarray(tensor) if is_number else tensor)
        except InputError as error:
            raise InputError(f"{name!r} in {what}: {error}") from None
    return arrays


def _describe(arrays: Named) -> list[tuple[str, int, tuple[int, ...]]]:
    return [
        (name, Tensor(array, writes=False).type.code, array.shape) for name, array in arrays.items()
    ]


def _allocate(manifest: Iterable[tuple[str, int, list[int]]]) -> Named:
    return {name: np.zeros(shape, TYPES[code].dtype) for name, code, shape in manifest}


def _as_bytes(text: bytes) -> Array:
    return np.frombuffer(bytearray(text), np.uint8)


def _stamp(manifest: bytes) -> bytes:
    """A manifest's length and digest."""
    digest = hashlib.blake2b(manifest, digest_size=_DIGEST_BYTES).digest()
    return len(manifest).to_bytes(_LENGTH_BYTES) + digest


def _disagreement(manifests: Mapping[int, bytes]) -> MismatchError:
    """Says who pushed what, leaving out the tensors on which all agree."""
    callers: dict[bytes, list[int]] = defaultdict(list)
    for worker, manifest in manifests.items():
        callers[manifest].append(worker)
    entries = {
        manifest: {
            f"{name!r} as {TYPES[code].dtype}{shape}" for name, code, shape in json.loads(manifest)
        }
        for manifest in callers
        if manifest != _CLOSED
    }
    common = set.intersection(*entries.values()) if len(entries) > 1 else set()

    def action(manifest: bytes) -> str:
        if manifest == _CLOSED:
            return "closed"
        return f"pushed {', '.join(sorted(entries[manifest] - common)) or 'no such tensor'}"

    actions = "; ".join(f"{name_ranks(ranks)} {action(call)}" for call, ranks in callers.items())
    return MismatchError(f"the workers disagree: {actions}")
