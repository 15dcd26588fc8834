"""The `torch.backends` entry point.

Every `import torch` runs it, so it loads the backend only when a program first asks for it.
"""

from typing import Any

from wiresum._torch_backend import register_backend


def register() -> None:
    register_backend(_create_group)


def _create_group(place: Any, options: object) -> Any:
    from wiresum.torch._joining import create_group

    return create_group(place, options)
