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
    from wiresum._calls.work import Receipt, Work
    from wiresum._communicator import Communicator, init
    from wiresum._operators.parameter_server import ParameterServer
    from wiresum._stats import Stats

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
    "ParameterServer": "_operators.parameter_server",
    "Receipt": "_calls.work",
    "Stats": "_stats",
    "Work": "_calls.work",
    "init": "_communicator",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'wiresum' has no attribute {name!r}")
        return getattr(importlib.import_module(f"wiresum.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
