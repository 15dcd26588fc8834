"""Makes the process groups that `init_process_group` and `new_group` ask for."""

import inspect
import os
import secrets
from collections.abc import Mapping
from typing import Any, cast

import torch
import torch.distributed as dist

from wiresum._communicator import Communicator, init
from wiresum._errors import InputError
from wiresum._job import environment
from wiresum._job.meeting.board import in_store
from wiresum._job.meeting.party import Party
from wiresum._job.private_controller import named_or_private
from wiresum.rpc.access import shown
from wiresum.torch._backend import Backend
from wiresum.torch._collectives import Collectives
from wiresum.torch._errors import as_backend_errors
from wiresum.torch._group import Group
from wiresum.torch._kernels import behind

# Whether PyTorch's own group passes all of a Python backend's `Work` on to the caller.
_PASSES_WORK_ON = torch.__version__ >= (2, 16)  # type: ignore[operator]
_PYTORCH_SETS = ("rank", "size", "timeout")
_OPTIONS = [name for name in inspect.signature(init).parameters if name not in _PYTORCH_SETS]


def create_group(place: Any, options: object) -> Backend | Group:
    """`place` is PyTorch's account of the new group, and `options` the caller's `pg_options`."""
    timeout = place.timeout.total_seconds()
    world = dist.group.WORLD
    with as_backend_errors():
        settings = _settings(options)
        if parent := _find(world):
            if not set(settings) <= {"exact", "lanes"}:
                raise InputError(
                    "a subgroup has the world's settings, and takes only `exact` and `lanes`"
                )
            comm = parent.comm.subgroup(place.global_ranks_in_group, timeout=timeout, **settings)
        else:
            settings.setdefault("job", _job_name(place, is_world=world is None))
            rank, size = place.group_rank, place.group_size
            named = environment.controller(settings.get("controller"))
            with named_or_private(
                named, in_store(place.store), Party("torch", rank, size, timeout)
            ) as controller:
                settings["controller"] = controller
                comm = init(rank=rank, size=size, timeout=timeout, **settings)
    collectives = Collectives(comm, place.timeout)
    if _PASSES_WORK_ON or _has_other_backends(place):
        return Backend(collectives)
    return Group(collectives, place.store.underlying_store, place.group_id)


def collectives_of(group: dist.ProcessGroup | None) -> Collectives:
    collectives = _find(dist.group.WORLD if group is None else group)
    if collectives is None:
        raise InputError('this needs a process group that was made with the backend "wiresum"')
    return collectives


def communicator(group: dist.ProcessGroup | None = None) -> Communicator:
    """The communicator behind a process group, by default the world. PyTorch closes it."""
    return collectives_of(group).comm


def _find(group: Any) -> Collectives | None:
    for device in group._device_types if isinstance(group, dist.ProcessGroup) else ():
        backend: Any = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # With TORCH_DISTRIBUTED_DEBUG=DETAIL.
        if backend in behind:
            return behind[backend]()
        if hasattr(backend, "wiresum_collectives"):
            return cast(Collectives, backend.wiresum_collectives())
    return None


def _has_other_backends(place: Any) -> bool:
    """As with "cpu:wiresum,cuda:nccl", where only PyTorch's own group can serve both."""
    return hasattr(place, "process_group") and place.process_group.name() != "custom"


def _settings(options: object) -> dict[str, Any]:
    # Like Gloo, this ignores the options of other backends, which a mixed group gives to each.
    if options is None or isinstance(options, Backend.Options):
        return {}
    if not isinstance(options, Mapping) or not set(options) <= set(_OPTIONS):
        given = shown(repr(list(options) if isinstance(options, Mapping) else options))
        raise InputError(
            f"pg_options must be a dict with keys among {', '.join(_OPTIONS)}, not {given}"
        )
    return dict(options)


def _job_name(place: Any, is_world: bool) -> str:
    """The launcher's name if there is one. Otherwise the first rank to ask makes one up."""
    name = os.environ.get("WIRESUM_JOB")
    if name and is_world:
        return name
    proposal = f"{name or 'torch'}-{secrets.token_hex(4)}"
    agreed: bytes = place.store.compare_set("job", "", proposal)
    return agreed.decode()
