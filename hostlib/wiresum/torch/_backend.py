"""The collectives as a backend inside PyTorch's own group, which is possible from PyTorch 2.14."""

# PyTorch's stubs describe a class that cannot be extended.
# mypy: disable-error-code="assignment, call-arg, misc, override"

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from torch._C import _distributed_c10d as c10d

from wiresum._torch_backend import NAME
from wiresum.torch._collectives import MESSAGES, TITLES, Collectives
from wiresum.torch._work import TorchWork, uncompiled


class Plugin:
    """What a backend and a group have in common.

    Attributes have mangled or prefixed names, since PyTorch's releases add to its classes.
    """

    def __init__(self, collectives: Collectives) -> None:
        self.__collectives = collectives

    def wiresum_collectives(self) -> Collectives:
        return self.__collectives

    def set_timeout(self, timeout: timedelta) -> None:
        self.__collectives.set_timeout(timeout)

    _set_default_timeout = set_timeout

    def shutdown(self) -> None:
        self.__collectives.shutdown()

    def abort(self) -> None:
        self.__collectives.abort()

    def getBackendName(self) -> str:  # noqa: N802
        return NAME

    def _get_sequence_number_for_group(self) -> int:
        return self.__collectives.started

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from zero, so there is nothing to agree on."""


class Backend(Plugin, c10d.Backend):
    supports_splitting = supports_shrinking = property(lambda _: True)
    # PyTorch 2.14 recurses without end on any of these that is left to the base class.
    supports_coalescing = supports_time_estimate = property(lambda _: False)
    supports_reconfigure = supports_window = property(lambda _: False)

    def __init__(self, collectives: Collectives) -> None:
        c10d.Backend.__init__(self, collectives.comm.rank, collectives.comm.size)
        Plugin.__init__(self, collectives)
        # PyTorch's debugging wrapper would let go of this object's Python half.
        collectives.backend = self

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options(NAME, self.wiresum_collectives().timeout)

    def shrink(
        self, ranks_to_exclude: Sequence[int], shrink_flags: int = 0, opts_override: object = None
    ) -> "Backend":
        return Backend(self.wiresum_collectives().shrink(ranks_to_exclude, shrink_flags))

    def split(self, store: object, ranks: Sequence[int], opts: Any) -> "Backend | None":
        collectives = self.wiresum_collectives().split(ranks, opts._timeout)
        return None if collectives is None else Backend(collectives)

    def perform_nocolor_split(self, device: object) -> None:
        """With a `device_id`, ranks that stay out of a new group call this. They take no part."""

    def monitored_barrier(self, opts: Any = None, wait_all_ranks: bool = False) -> None:
        self.wiresum_collectives().monitored_barrier(getattr(opts, "timeout", opts), wait_all_ranks)


def _starter(method: str) -> Callable[..., Any]:
    @uncompiled
    def start(self: Backend, *arguments: Any, **keywords: Any) -> Any:
        has_options = arguments and hasattr(arguments[-1], "timeout")
        if keywords or not (has_options or method in MESSAGES):
            # A short form, from Python. PyTorch fills it in and calls again.
            return getattr(c10d.Backend, method)(self, *arguments, **keywords)
        return TorchWork(self.wiresum_collectives().start(method, *arguments))

    return start


for _method in TITLES:
    setattr(Backend, _method, _starter(_method))
