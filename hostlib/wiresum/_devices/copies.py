"""Copies between a device and the host, on a stream of their own."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from wiresum._errors import Error, InputError
from wiresum._torch_backend import made_current
from wiresum.common.elements import Array

SLAB_BYTES = 8 << 20
SLABS = 8

# Each slab is pinned when it is first needed, and all communicators share them. The garbage
# collector may return one even while this thread takes another, so the list has no lock.
_free_slabs: list[torch.Tensor | None] = [None] * SLABS


def host_buffer(length: int, pinned: bool) -> Array:
    """Pinned memory if a slab is free and large enough, and otherwise ordinary memory.

    Waiting for a slab could deadlock two groups. A slab returns once no view of it is left, so it
    is never reused while the engine holds one.
    """
    if not pinned or length > SLAB_BYTES:
        return np.empty(length, np.uint8)
    try:
        slab = _free_slabs.pop()
    except IndexError:
        return np.empty(length, np.uint8)
    if slab is None:
        slab = torch.empty(SLAB_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)
    buffer: Array = slab.numpy()
    weakref.finalize(buffer, _free_slabs.append, slab)
    return buffer[:length]


def mark_stream(device: torch.device) -> Any:
    """An event that fires once the caller's stream has done all that it has been given so far."""
    module = torch.get_device_module(device)
    with made_current(device):
        if getattr(module, "is_current_stream_capturing", bool)():
            raise InputError("a graph cannot capture this call, which runs on the host")
        return module.current_stream(device).record_event()


@contextmanager
def copying(device: torch.device) -> Iterator[None]:
    """The block's work runs beside the program's own, and has ended when the block has."""
    try:
        module, stream = torch.get_device_module(device), _copy_stream(device)
        with torch.inference_mode(), made_current(device), module.stream(stream):
            try:
                yield
            finally:
                stream.synchronize()
    except RuntimeError as error:
        raise Error(f"a copy between {device} and the host failed: {error}") from None


@cache
def _copy_stream(device: torch.device) -> Any:
    """Futures' callbacks take each stream of ordinary priority in turn, and would hold it up."""
    return torch.get_device_module(device).Stream(device, priority=-1)


class DeviceBytes:
    """The elements of some tensors on a device, end to end, as bytes. Use it within `copying`."""

    def __init__(self, parts: Iterable[torch.Tensor]) -> None:
        self._parts = [part for part in parts if len(part)]
        self.size = sum(map(len, self._parts))

    @classmethod
    def of(cls, tensors: Iterable[torch.Tensor]) -> "DeviceBytes":
        """The tensors must be contiguous."""
        return cls(each.as_strided((each.numel(),), (1,)).view(torch.uint8) for each in tensors)

    @classmethod
    def join(cls, spans: Sequence["DeviceBytes"]) -> "DeviceBytes":
        return cls(part for span in spans for part in span._parts)

    def cut(self, start: int, stop: int) -> "DeviceBytes":
        """As much of the range as exists."""
        return DeviceBytes(
            part[max(start - offset, 0) : stop - offset]
            for offset, part in self._located()
            if offset < stop and start < offset + len(part)
        )

    def extents(self) -> list[tuple[int, int]]:
        return [(part.data_ptr(), len(part)) for part in self._parts]

    def clone(self) -> "DeviceBytes":
        return DeviceBytes(part.clone() for part in self._parts)

    def copy_to(self, buffer: Array) -> None:
        for offset, part in self._located():
            torch.from_numpy(buffer[offset : offset + len(part)]).copy_(part, non_blocking=True)

    def copy_from(self, buffer: Array) -> None:
        for offset, part in self._located():
            part.copy_(torch.from_numpy(buffer[offset : offset + len(part)]), non_blocking=True)

    def _located(self) -> Iterator[tuple[int, torch.Tensor]]:
        offset = 0
        for part in self._parts:
            yield offset, part
            offset += len(part)
