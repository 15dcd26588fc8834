"""In-network aggregation for distributed training."""

import pkgutil

from wiresum._errors import (
    ClosedError,
    ControllerError,
    DeadlineError,
    Error,
    InputError,
    MismatchError,
    PeerError,
)

__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "ClosedError",
    "ControllerError",
    "DeadlineError",
    "Error",
    "InputError",
    "MismatchError",
    "PeerError",
]
