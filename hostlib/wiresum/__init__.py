"""In-network aggregation for distributed training."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from wiresum._errors import (
    ClosedError,
    ControllerError,
    DeadlineError,
    Error,
    InputError,
    MismatchError,
    PeerError,
    RemoteError,
)

if TYPE_CHECKING:
    from wiresum._communicator import Communicator, init
    from wiresum._parameter_server import ParameterServer
    from wiresum._stats import Stats
    from wiresum._work import Receipt, Work

__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "ClosedError",
    "Communicator",
    "ControllerError",
    "DeadlineError",
    "Error",
    "InputError",
    "MismatchError",
    "ParameterServer",
    "PeerError",
    "Receipt",
    "RemoteError",
    "Stats",
    "Work",
    "init",
]

# Imported late, so that the command starts without NumPy or the engine.
_HOMES = {
    "Communicator": "_communicator",
    "ParameterServer": "_parameter_server",
    "Receipt": "_work",
    "Stats": "_stats",
    "Work": "_work",
    "init": "_communicator",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'wiresum' has no attribute {name!r}")
        return getattr(importlib.import_module(f"wiresum.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
