"""How tensors on a GPU, or on any other device of PyTorch's, reach the engine.

The engine reads and writes only the host's memory. So a call on a device is queued, and the caller
goes on at once. A thread waits until the caller's stream has reached the call, copies the tensors
out and posts the same call on those copies. The results are copied back as the call ends.

- `copies` moves bytes between a device and a bounded pool of pinned memory.
- `pieces` cuts a large call, so that one piece is copied while others are on the wire.
- `stager` holds the queue and its thread.

This package imports PyTorch, so it is loaded only when a tensor on a device turns up, or a call
with a `sequel`, which needs the same queue.
"""
