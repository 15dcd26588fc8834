"""Makes the process groups that `init_process_group` and `new_group` ask for."""

import inspect
import os
import secrets
from collections.abc import Mapping
from typing import Any

import torch.distributed as dist

from wiresum._communicator import init
from wiresum._errors import InputError
from wiresum.torch._errors import as_backend_errors
from wiresum.torch._group import Group

_PYTORCH_SETS = ("rank", "size", "timeout")
_OPTIONS = [name for name in inspect.signature(init).parameters if name not in _PYTORCH_SETS]


def create_group(place: Any, options: object) -> Group:
    """`place` is PyTorch's account of the new group, and `options` the caller's `pg_options`."""
    timeout = place.timeout.total_seconds()
    world = dist.group.WORLD
    with as_backend_errors():
        settings = _settings(options)
        if isinstance(world, Group):
            if settings:
                raise InputError("a subgroup has the world's settings, and takes no pg_options")
            comm = world.comm.subgroup(place.global_ranks_in_group, timeout=timeout)
        else:
            settings.setdefault("job", _job_name(place, is_world=world is None))
            comm = init(rank=place.group_rank, size=place.group_size, timeout=timeout, **settings)
    return Group(comm, place.group_id)


def _settings(options: object) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not set(options) <= set(_OPTIONS):
        raise InputError(
            f"pg_options must be a dict with keys among {', '.join(_OPTIONS)}, not {options!r}"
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
