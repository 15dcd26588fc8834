"""A stand-in for a GPU, named "late". Importing this module adds it to PyTorch.

Its memory is the host's, and its operators are the CPU's. But every write, copies included, goes
into a stream's queue. It lands when somebody waits for it, or else `DELAY` later. New memory holds
NaN, and freed memory is overwritten in the order of its stream, as if it had been reused. So
whoever forgets to wait, or lets go of a tensor too soon, gets wrong values.
"""

import atexit
import threading
import time
import types
import weakref
from collections import deque
from contextlib import contextmanager
from functools import partial

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

DELAY = 0.02
pinned_bytes = 0
# wiresum's threads that used the device without choosing it. On CUDA they would be on GPU 0.
stray_threads = set()

aten = torch.ops.aten
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SPARSE_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.SparseCPU)
_lock = threading.RLock()
_streams = []
_current = threading.local()


class Stream:
    stream_id = device_index = device_type = 0

    def __init__(self, device=None, priority=0):
        self.tasks = deque()
        self.given = self.done = 0
        _streams.append(self)

    def put(self, task, delay=0.0):
        with _lock:
            self.tasks.append((time.monotonic() + DELAY + delay, task))
            self.given += 1

    def run_to(self, position):
        with _lock, torch.inference_mode():
            while self.done < position:
                self.done += 1
                self.tasks.popleft()[1]()

    def synchronize(self):
        self.run_to(self.given)

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        stream, position = event.stream, event.position
        self.put(lambda: stream.run_to(position))

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())


class Event:
    def record(self, stream=None):
        self.stream = stream or current_stream()
        self.position = self.stream.given

    def query(self):
        current_device()
        with _lock:
            return self.stream.done >= self.position

    def synchronize(self):
        self.stream.run_to(self.position)


_default_stream = Stream()


def current_stream(device=None):
    return getattr(_current, "stream", _default_stream)


def current_device():
    name = threading.current_thread().name
    if name.startswith("wiresum") and not getattr(_current, "device", None):
        stray_threads.add(name)
    return 0


@contextmanager
def device(chosen):
    before, _current.device = getattr(_current, "device", None), chosen
    try:
        yield
    finally:
        _current.device = before


@contextmanager
def stream(chosen):
    current_device()
    before, _current.stream = current_stream(), chosen
    try:
        yield
    finally:
        _current.stream = before


def synchronize(device=None):
    for each in _streams:
        each.synchronize()


def _sleep(cycles):
    """As `torch.cuda._sleep`, with a clock of 1 GHz."""
    current_stream().put(lambda: None, cycles / 1e9)


def _run_what_is_due():
    while not _stopping.wait(DELAY / 4):
        for each in _streams:
            with _lock:
                while each.tasks and each.tasks[0][0] <= time.monotonic():
                    each.run_to(each.done + 1)


def _storage(length):
    memory = torch.full((length,), 255, dtype=torch.uint8, device="cpu")
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), DEVICE, length)
    storage.memory = _Allocation(memory)
    return storage


class _Allocation:
    def __init__(self, memory):
        self.bytes = memory
        weakref.finalize(self, current_stream().put, lambda: memory.fill_(255)).atexit = False


def _resize_storage(storage, length, resize=torch.UntypedStorage.resize_):
    if storage.device != DEVICE:
        return resize(storage, length)
    assert not (length and storage.nbytes()), "FSDP only frees and allocates"
    other = _storage(length)
    storage._swap_data_ptr_(other)
    storage.memory = other.memory
    return storage


def _on_host(tensor):
    if tensor.device != DEVICE:
        return tensor
    alias = torch.empty(0, dtype=tensor.dtype, device="cpu")
    memory = tensor.untyped_storage().memory.bytes.untyped_storage()
    return alias.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _empty_strided(size, stride, dtype=None, **_):
    model = torch.empty_strided(size, stride, dtype=dtype, device="meta")
    tensor = torch._C._acc.create_empty_tensor((0,), model.dtype)
    storage = _storage(model.untyped_storage().nbytes())
    return aten.set_.source_Storage_storage_offset.redispatch(
        _CPU_KERNEL, tensor, storage, 0, size, stride
    )


def _empty(size, dtype=None, memory_format=None, **_):
    model = torch.empty(size, device="meta", memory_format=memory_format)
    return _empty_strided(size, model.stride(), dtype)


def _copy(source, target, non_blocking=False):
    alias, original = _on_host(target), _on_host(source)
    current_stream().put(lambda: alias.copy_(original))
    if source.device != target.device and not non_blocking:
        current_stream().synchronize()
    return target


def _compute(operator, *arguments, **keywords):
    """Runs the CPU's operator. One that makes new tensors runs now, and they are filled later."""
    given = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False))
    given |= keywords
    outputs = [given[each.name] for each in operator._schema.arguments if each.is_write]
    arguments, keywords = tree_map_only(torch.Tensor, _on_host, (arguments, keywords))
    keywords = tree_map_only(torch.device, lambda _: torch.device("cpu"), keywords)
    if not outputs:
        current_stream().synchronize()
        return tree_map_only(torch.Tensor, _uploaded, operator(*arguments, **keywords))
    if any(isinstance(each, torch.Tensor) and not each.numel() for each in outputs):
        current_stream().synchronize()  # The operator chooses their shapes.
        results = operator(*arguments, **keywords)
        for output, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            _copy(_uploaded(result), _resize(output, result.shape))
    else:
        current_stream().put(lambda: operator(*arguments, **keywords))
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if operator._schema.returns else None


def _uploaded(result):
    tensor = _empty(result.shape, result.dtype)
    alias = _on_host(tensor)
    current_stream().put(lambda: alias.copy_(result))
    return tensor


def _resize(tensor, size, memory_format=None):
    if tuple(size) == tensor.shape:
        return tensor
    other = _empty(size, tensor.dtype)
    return aten.set_.source_Storage_storage_offset.redispatch(
        _CPU_KERNEL, tensor, other.untyped_storage(), 0, size, other.stride()
    )


def _rearrange_sparse(operator, *arguments, **keywords):
    """For operators that reach a sparse tensor's indices and values only through other ones."""
    return operator.redispatch(_SPARSE_CPU_KERNEL, *arguments, **keywords)


def _coalesce(tensor):
    parts = tensor._indices().cpu(), tensor._values().cpu()
    total = torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=True).coalesce()
    parts = _uploaded(total.indices()), _uploaded(total.values())
    return torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=False, is_coalesced=True)


def _empty_or_pinned(*size, pin_memory=False, empty=torch.empty, **keywords):
    global pinned_bytes
    tensor = empty(*size, **keywords)
    pinned_bytes += tensor.nbytes if pin_memory else 0
    return tensor


_module = types.ModuleType("torch.late")
vars(_module).update(
    {each.__name__: each for each in (Stream, Event, current_stream, stream, synchronize, _sleep)},
    is_available=lambda: True,
    is_initialized=lambda: True,
    device_count=lambda: 1,
    current_device=current_device,
    device=device,
    set_device=lambda device: None,
    manual_seed_all=lambda seed: None,
    _is_in_bad_fork=lambda: False,
    get_amp_supported_dtype=lambda: [torch.bfloat16],
)
_setup_privateuseone_for_python_backend("late", _module)
DEVICE = torch.device("late", 0)

_library = torch.library.Library("aten", "IMPL")
for _name, _kernel in {
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "_copy_from": _copy,
    "resize_": _resize,
}.items():
    _library.impl(_name, _kernel, "PrivateUse1")
for _view in (aten.as_strided, aten.view, aten._reshape_alias, aten.unfold, aten.view_as_real):
    _library.impl(
        _view.default,
        lambda *arguments, view=_view.default: view.redispatch(_CPU_KERNEL, *arguments),
        "PrivateUse1",
    )
_fallback = torch.library.Library("_", "IMPL")
_fallback.fallback(_compute, "PrivateUse1")
_fallback.fallback(_rearrange_sparse, "SparsePrivateUse1")
_library.impl("_coalesce", _coalesce, "SparsePrivateUse1")
# These have a kernel for all devices that would come before the fallback.
for _name in ("copy_", "clone", "is_coalesced", "indices", "values", "sparse_dim", "dense_dim"):
    _library.impl(
        _name, partial(_rearrange_sparse, getattr(aten, _name).default), "SparsePrivateUse1"
    )

# A device written in Python has neither allocators nor events in C++, which these three need.
torch.futures.Future.__init__ = lambda self, devices=None: torch._C.Future.__init__(self, [])
torch.UntypedStorage.resize_ = _resize_storage
torch.empty = _empty_or_pinned

_stopping = threading.Event()
_clock = threading.Thread(target=_run_what_is_due, daemon=True)
_clock.start()
atexit.register(lambda: (_stopping.set(), _clock.join()))
