"""DDP's gradients in 16-bit lanes, with error feedback."""

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future

from wiresum.torch._errors import as_backend_errors
from wiresum.torch._group import wiresum_group


class ErrorFeedback:
    """The state of `lanes16_hook` for one model: what rounding has so far kept from being sent."""

    def __init__(self, process_group: dist.ProcessGroup | None = None) -> None:
        self._group = wiresum_group(process_group)
        self._of_bucket: dict[int, tuple[list[int], torch.Tensor]] = {}
        self._of_parameter: dict[int, torch.Tensor] = {}
        self._overflowed = False

    def _residual(self, bucket: GradBucket) -> torch.Tensor:
        parameters = bucket.parameters()
        layout = list(map(id, parameters))
        known_layout, residual = self._of_bucket.get(bucket.index(), (None, None))
        if residual is None or layout != known_layout:
            # DDP regroups the parameters after the first step, and their residuals follow them.
            residual = torch.zeros_like(bucket.buffer())
            parts = residual.split([parameter.numel() for parameter in parameters])
            for key, part in zip(layout, parts, strict=True):
                if key in self._of_parameter:
                    part.copy_(self._of_parameter[key])
                self._of_parameter[key] = part
            self._of_bucket[bucket.index()] = layout, residual
        return residual

    def _begin_step(self) -> None:
        """A step that overflowed is skipped, so nothing of it may leak into the next."""
        if self._overflowed:
            self._overflowed = False
            for residual in self._of_parameter.values():
                residual.zero_()

    def _note(self, reduced: Future[list[torch.Tensor]]) -> torch.Tensor:
        (gradients,) = reduced.value()
        if gradients.dtype == torch.float32 and not gradients.sum().isfinite():
            self._overflowed = True
        return gradients


def lanes16_hook(state: ErrorFeedback, bucket: GradBucket) -> Future[torch.Tensor]:
    """For `model.register_comm_hook(ErrorFeedback(), lanes16_hook)`."""
    if bucket.index() == 0:
        state._begin_step()
    gradients, group = bucket.buffer(), state._group
    if gradients.is_sparse:
        work = group.allreduce([gradients.div_(group.size())])
        return work.get_future().then(lambda reduced: reduced.value()[0])
    residual = state._residual(bucket) if gradients.dtype == torch.float32 else None
    with as_backend_errors():
        averaging = group.comm.iallreduce(gradients, "avg", lanes=16, residual=residual)
    return group.work([averaging], [gradients]).get_future().then(state._note)
