"""Registers the backend's name with `torch.distributed`, without loading the backend."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

NAME = "wiresum"
_OLDEST_PYTORCH = (2, 9)


def register_backend(create_group: Callable[[Any, object], Any]) -> None:
    """Never raises, since that would break `import torch` for programs that do not want us."""
    try:
        import torch.distributed

        if torch.distributed.is_available():
            torch.distributed.Backend.register_backend(
                NAME, partial(_if_supported, create_group), extended_api=True, devices=devices()
            )
    except Exception as error:
        logging.getLogger(NAME).warning("PyTorch refused the backend %s: %r", NAME, error)


def accelerator() -> Any:
    """The kind of device that this PyTorch was built for, or None. It starts no driver."""
    import torch

    is_supported = torch.__version__ >= _OLDEST_PYTORCH  # type: ignore[operator]
    return torch.accelerator.current_accelerator() if is_supported else None


def devices() -> list[str]:
    """The kinds of device whose tensors the backend takes."""
    other = accelerator()
    return ["cpu", other.type] if other else ["cpu"]


def made_current(device: Any) -> AbstractContextManager[object]:
    """A new thread starts on GPU 0, and PyTorch would leave a context there, which costs memory."""
    import torch

    return torch.get_device_module(device).device(device) if device else nullcontext()


def _if_supported(create_group: Callable[[Any, object], Any], place: Any, options: object) -> Any:
    import torch

    if torch.__version__ < _OLDEST_PYTORCH:  # type: ignore[operator]
        oldest = ".".join(map(str, _OLDEST_PYTORCH))
        raise RuntimeError(f"{NAME} needs PyTorch {oldest} or later, not {torch.__version__}")
    return create_group(place, options)
