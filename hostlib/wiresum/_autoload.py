"""The `torch.backends` entry point. Every `import torch` runs it, so it loads nothing else."""

from typing import Any

NAME = "wiresum"


def register() -> None:
    import torch.distributed

    if torch.distributed.is_available():
        torch.distributed.Backend.register_backend(
            NAME, _create_group, extended_api=True, devices=["cpu"]
        )


def _create_group(place: Any, options: object) -> Any:
    from wiresum.torch._joining import create_group

    return create_group(place, options)
