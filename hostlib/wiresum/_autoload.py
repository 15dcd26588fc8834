"""The `torch.backends` entry point. Every `import torch` runs it, so it loads nothing else."""

import logging
from typing import Any

NAME = "wiresum"
_OLDEST_PYTORCH = (2, 9)


def register() -> None:
    """Never raises, since that would break `import torch` for programs that do not want us."""
    try:
        import torch.distributed

        if torch.distributed.is_available():
            torch.distributed.Backend.register_backend(
                NAME, _create_group, extended_api=True, devices=["cpu"]
            )
    except Exception as error:
        logging.getLogger(NAME).warning("PyTorch refused the backend %s: %r", NAME, error)


def _create_group(place: Any, options: object) -> Any:
    import torch

    if torch.__version__ < _OLDEST_PYTORCH:  # type: ignore[operator]
        oldest = ".".join(map(str, _OLDEST_PYTORCH))
        raise RuntimeError(f"{NAME} needs PyTorch {oldest} or later, not {torch.__version__}")
    from wiresum.torch._joining import create_group

    return create_group(place, options)
