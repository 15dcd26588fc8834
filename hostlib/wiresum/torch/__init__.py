"""The `wiresum` backend of `torch.distributed`, and its DDP hook for 16-bit lanes.

PyTorch finds the backend by itself. Import this only for the names below.
"""

from wiresum._torch_backend import register_backend
from wiresum.torch._hook import ErrorFeedback, lanes16_hook
from wiresum.torch._joining import communicator, create_group

__all__ = ["ErrorFeedback", "communicator", "lanes16_hook"]

register_backend(create_group)  # For programs that have turned PyTorch's entry points off.
