"""What the checks of an allreduce came to, kept for the next array of that type and length."""

from typing import NamedTuple

from wiresum._calls.encoding import lane_bits
from wiresum._calls.reductions import NOTHING
from wiresum._calls.steps import Call, Collective
from wiresum._calls.tensors import Tensor
from wiresum.common.elements import Array


class Recipe(NamedTuple):
    """An allreduce in place, on memory that the engine can use as it is, without that memory."""

    signature: bytes
    type_code: int
    op_code: int
    lane_bits: int
    steps: Collective

    @classmethod
    def of(cls, call: Call[Array], size: int) -> "Recipe":
        steps = call.steps()
        assert isinstance(steps, Collective)
        reduction = steps.reduction._replace(source=NOTHING, target=NOTHING)
        codes = reduction.type_code, reduction.op_code, lane_bits(steps, size)
        return cls(steps.signature.pack(), *codes, steps._replace(reduction=reduction))

    def call(self, array: Array) -> Call[Array]:
        """Describes a call that has already been posted."""
        views = (Tensor(array, writes=False),)
        return Call(array, views, views, lambda: self.steps, self.steps.signature)
