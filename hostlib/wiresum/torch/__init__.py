"""The `wiresum` backend of `torch.distributed`, and its DDP hooks for narrow lanes.

PyTorch finds the backend by itself. Import this only for the names below.
"""

from wiresum._torch_backend import register_backend
from wiresum.torch._hook import ErrorFeedback, lanes8_hook, lanes16_hook
from wiresum.torch._joining import communicator, create_group

__all__ = ["ErrorFeedback", "communicator", "lanes8_hook", "lanes16_hook"]

register_backend(create_group)  # For programs that have turned PyTorch's entry points off.
