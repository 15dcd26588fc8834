"""DDP's gradients in 16-bit or 8-bit lanes, with error feedback."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket, _resolve_process_group
from torch.futures import Future

from wiresum._errors import InputError
from wiresum.torch._errors import as_backend_errors
from wiresum.torch._joining import collectives_of
from wiresum.torch._work import Pending, uncompiled

# A bucket's parameters. Each has a number, in the order in which DDP's first step shows them.
Layout = list[int]


class ErrorFeedback:
    """What rounding has so far kept one model's hook from sending.

    It is the state of `lanes16_hook` or `lanes8_hook`. It differs from rank to rank, so each
    rank saves its own.
    """

    def __init__(self, process_group: dist.ProcessGroup | None = None) -> None:
        group: Any = dist.group.WORLD if process_group is None else process_group
        collectives_of(group)
        self._group: Any = group
        self._group_name: Any = group.group_name
        self._numbers: dict[int, int] = {}
        self.load_state_dict({"residuals": {}, "buckets": []})

    def state_dict(self) -> dict[str, Any]:
        """A copy of this rank's residuals, and of how DDP has grouped the parameters."""
        copy = torch.zeros_like if self._overflowed else torch.clone
        return {
            "residuals": {number: copy(part) for number, part in self._of_parameter.items()},
            "buckets": [list(layout) for layout in self._resumed or self._layouts.values()],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave on this rank, for the same model and DDP arguments."""
        if not isinstance(state, Mapping) or set(state) != {"residuals", "buckets"}:
            raise InputError("this is not the state_dict of an ErrorFeedback")
        self._of_parameter = {number: part.clone() for number, part in state["residuals"].items()}
        self._resumed: list[Layout] = [list(layout) for layout in state["buckets"]]
        self._layouts: dict[int, Layout] = {}
        self._of_bucket: dict[int, torch.Tensor] = {}
        self._held: dict[int, torch.Tensor] = {}
        self._released: Future[Any] = Future()
        self._overflowed = False

    def __getstate__(self) -> dict[str, Any]:
        """A group cannot be copied, so the copy finds it by name when it is first used."""
        return {"group": self._group_name, "state": self.state_dict()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self._group, self._group_name, self._numbers = None, saved["group"], {}
        self.load_state_dict(saved["state"])

    @uncompiled
    def _reduce(self, bucket: GradBucket, lanes: int) -> Future[torch.Tensor]:
        if bucket.index() == 0:
            self._begin_step()
        gradients, parameters = bucket.buffer(), bucket.parameters()
        if gradients.is_sparse:
            self._layouts.pop(bucket.index(), None)
            work = self._group.allreduce([gradients.div_(self._group.size())])
            future: Future[torch.Tensor] = work.get_future().then(lambda done: done.value()[0])
        else:
            layout = [self._numbers.setdefault(id(each), len(self._numbers)) for each in parameters]
            lengths = [parameter.numel() for parameter in parameters]
            if self._resumed:
                self._held.update(zip(layout, gradients.split(lengths), strict=True))
                future = self._released.then(lambda _: gradients)
            else:
                call = self._average(bucket.index(), layout, lengths, gradients, lanes)
                future = call.future().then(lambda done: self._note(done.value()[0], lanes))
        if bucket.is_last():
            if self._resumed:
                self._average_as_saved(lanes)
            else:
                self._forget_buckets_after(bucket.index())
        return future

    def _begin_step(self) -> None:
        if self._group is None:
            self._group = _resolve_process_group(self._group_name)
        if self._overflowed:  # Such a step is skipped, so nothing of it may leak into the next.
            self._overflowed = False
            for residual in self._of_parameter.values():
                residual.zero_()

    def _forget_buckets_after(self, last: int) -> None:
        self._layouts = {index: each for index, each in self._layouts.items() if index <= last}
        self._of_bucket = {index: each for index, each in self._of_bucket.items() if index <= last}

    def _average(
        self, index: int, layout: Layout, lengths: list[int], gradients: torch.Tensor, lanes: int
    ) -> Pending:
        if layout != self._layouts.get(index):
            self._layouts[index] = layout
            self._of_bucket.pop(index, None)
            if _has_feedback(gradients, lanes):
                self._of_bucket[index] = self._regroup(layout, lengths, gradients)
        collectives = collectives_of(self._group)
        with as_backend_errors():
            averaging = collectives.comm.iallreduce(
                gradients, "avg", exact=False, lanes=lanes, residual=self._of_bucket.get(index)
            )
        return collectives.collective([averaging], [gradients])

    def _regroup(self, layout: Layout, lengths: list[int], gradients: torch.Tensor) -> torch.Tensor:
        """DDP regroups the parameters after the first step, and their residuals follow them."""
        residual = torch.zeros_like(gradients, dtype=torch.float32)
        for number, part in zip(layout, residual.split(lengths), strict=True):
            if number in self._of_parameter:
                part.copy_(self._of_parameter[number])
            self._of_parameter[number] = part
        return residual

    def _average_as_saved(self, lanes: int) -> None:
        """Rounding depends on a value's neighbours, and DDP's first step has its own buckets.

        So the first step after loading holds its gradients back, and sends them as the run that
        saved would have.
        """
        held, layouts = self._held, self._resumed
        if sorted(held) != sorted(number for layout in layouts for number in layout) or any(
            part.shape != held[number].shape for number, part in self._of_parameter.items()
        ):
            raise InputError("the ErrorFeedback's loaded state belongs to a different model")
        for index, layout in enumerate(layouts):
            parts = [held[number] for number in layout]
            lengths, gradients = list(map(len, parts)), torch.cat(parts)
            self._average(index, layout, lengths, gradients, lanes).wait()
            self._note(gradients, lanes)
            for part, average in zip(parts, gradients.split(lengths), strict=True):
                part.copy_(average)
        self._held, self._resumed = {}, []
        self._released.set_result(None)

    def _note(self, gradients: torch.Tensor, lanes: int) -> torch.Tensor:
        if _has_feedback(gradients, lanes) and not gradients.sum(dtype=torch.float32).isfinite():
            self._overflowed = True
        return gradients


def _has_feedback(gradients: torch.Tensor, lanes: int) -> bool:
    """Sixteen-bit lanes round a 16-bit type about as much as the type itself does."""
    return lanes == 8 or gradients.dtype == torch.float32


def lanes16_hook(state: ErrorFeedback, bucket: GradBucket) -> Future[torch.Tensor]:
    """For `model.register_comm_hook(ErrorFeedback(), lanes16_hook)`."""
    return state._reduce(bucket, 16)


def lanes8_hook(state: ErrorFeedback, bucket: GradBucket) -> Future[torch.Tensor]:
    """For `model.register_comm_hook(ErrorFeedback(), lanes8_hook)`, with up to 16 ranks."""
    return state._reduce(bucket, 8)
