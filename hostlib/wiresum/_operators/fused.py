"""Matrix products that compute on one piece while the next is on the wire."""

import itertools
import math
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from wiresum import _arguments
from wiresum._calls.collectives import Collectives
from wiresum._calls.tensors import Tensor
from wiresum._calls.work import Work
from wiresum._errors import InputError

PIECES = 8
_TORCH_ALIGNMENT = 64
Index = tuple[Any, ...]


def allgather_matmul(
    comm: Collectives, shard: Any, weight: Any, pieces: int, now: Callable[[], float]
) -> Any:
    library, shard, weight = _operands(shard, weight)
    *batch, rows, _ = shard.shape
    result = _empty(shard, (*batch, comm.size, rows, weight.shape[-1]))
    by_rank = library.moveaxis(result, -3, 0)
    cuts = _cuts(shard.shape, weight, pieces)
    with (
        _pending_pieces(comm) as works,
        closing(_gather_ahead(comm, [shard[part] for part, _ in cuts], works, now)) as arrivals,
    ):
        for (part, weights), gathered in zip(cuts, arrivals, strict=True):
            place = library.moveaxis(by_rank[:, *part], 0, -3)
            _multiply_into(library, _tall(library, gathered), weights, place)
    return result.reshape(*batch, comm.size * rows, weight.shape[-1])


def _gather_ahead(
    comm: Collectives, pieces: list[Any], works: list[Work[Any]], now: Callable[[], float]
) -> Generator[Any, None, None]:
    """Yields each piece from all ranks, while the next travels.

    Pieces in flight together share the link, which delays the one that is needed first. So the rest
    start at once only if the caller mostly waits, when the round trips between them cost more.
    """
    unstarted = map(comm.iallgather, pieces)
    works.append(next(unstarted))
    try:
        comm._wait(works[0])
        start, busy = now(), 0.0
        for index in range(len(pieces)):
            gathered = comm._wait(works[index])
            mostly_waits = index > 0 and now() - start > 2 * busy
            works.extend(itertools.islice(unstarted, None if mostly_waits else 1))
            before = now()
            yield gathered
            busy += now() - before
    finally:
        works.extend(unstarted)  # After an error, too, every rank must have made the same calls.


def matmul_reduce_scatter(
    comm: Collectives, left: Any, weight: Any, op: str, exact: bool | None, lanes: int, pieces: int
) -> Any:
    library, left, weight = _operands(left, weight)
    *batch, all_rows, inner = left.shape
    rows, left_over = divmod(all_rows, comm.size)
    if left_over:
        raise InputError(f"{all_rows} rows cannot be scattered evenly among {comm.size} ranks")
    by_rank = library.moveaxis(left.reshape(*batch, comm.size, rows, inner), -3, 0)
    result = _empty(left, (*batch, rows, weight.shape[-1]))
    cuts = _cuts(result.shape, weight, pieces)
    places = [result[part] for part, _ in cuts]
    with _pending_pieces(comm) as works:
        for (part, weights), place in zip(cuts, places, strict=True):
            product = _multiply(library, _tall(library, by_rank[:, *part]), weights)
            by_keeper = product.reshape(*place.shape[:-2], comm.size, *place.shape[-2:])
            # Places with gaps interleave, and a call waits for any whose memory it spans.
            total = place if _is_contiguous(place) else _empty(left, place.shape)
            parts = library.moveaxis(by_keeper, -3, 0)
            works.append(comm.ireduce_scatter(parts, total, op, exact=exact, lanes=lanes))
        for place, work in zip(places, works, strict=True):
            if (total := comm._wait(work)) is not place:
                place[...] = total
    return result


def _cuts(shape: tuple[int, ...], weight: Any, pieces: int) -> list[tuple[Index, Any]]:
    """Each piece's index and weights, along the rows or the first batch axis if that is longer.

    Empty pieces stay, so ranks that disagree on a shape still make the same number of calls.
    """
    count = _arguments.integer("pieces", pieces)
    if count < 1:
        raise InputError(f"pieces must be at least 1, not {pieces}")
    by_batch = len(shape) > 2 and shape[0] > shape[-2]
    length = shape[0] if by_batch else shape[-2]
    ends = [length * piece // count for piece in range(count + 1)]
    spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
    if by_batch:
        return [((span,), weight[span] if weight.ndim > 2 else weight) for span in spans]
    return [((..., span, slice(None)), weight) for span in spans]


@contextmanager
def _pending_pieces(comm: Collectives) -> Iterator[list[Work[Any]]]:
    """A list for the pieces' work. An error ends them all, as they read the caller's tensors."""
    works: list[Work[Any]] = []
    try:
        yield works
    except InputError:
        for work in works:
            work._settle(math.inf)
        raise
    except BaseException:
        if not all(work.done() for work in works):
            comm._engine.abort()
        raise


def _tall(library: ModuleType, by_rank: Any) -> Any:
    """All the ranks' rows of a piece as one matrix, which is a copy unless they lie so already.

    A product for each rank would need no copy. But BLAS repacks the weight for each product, which
    costs as much, and rounds differently when the number of rows changes.
    """
    ranks, *batch, rows, inner = by_rank.shape
    return library.moveaxis(by_rank, 0, -3).reshape(*batch, ranks * rows, inner)


def _multiply(library: ModuleType, tall: Any, weight: Any) -> Any:
    product = tall @ weight
    if library is np:
        # NumPy gives float32 for a product of bfloat16.
        return product.astype(weight.dtype.newbyteorder("="), copy=False)
    return product


def _multiply_into(library: ModuleType, tall: Any, weight: Any, place: Any) -> None:
    """`place` has an axis for the ranks before its rows. Without gaps, it needs no copy."""
    if _is_contiguous(place) and (library is np or _out_keeps_bits(library, tall, place)):
        library.matmul(tall, weight, out=place.reshape(*tall.shape[:-1], weight.shape[-1]))
    else:
        place[...] = _multiply(library, tall, weight).reshape(place.shape)


def _out_keeps_bits(torch: ModuleType, tall: Any, out: Any) -> bool:
    """With `out`, PyTorch skips autocast, and chooses its kernel by gaps and by alignment."""
    is_like_new = out.data_ptr() % _TORCH_ALIGNMENT == 0
    return is_like_new and tall.is_contiguous() and not torch.is_autocast_enabled(out.device.type)


def _is_contiguous(tensor: Any) -> bool:
    is_array = isinstance(tensor, np.ndarray)
    return bool(tensor.flags.c_contiguous if is_array else tensor.is_contiguous())


def _empty(like: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(like, np.ndarray):
        return np.empty(shape, like.dtype.newbyteorder("="))
    return like.new_empty(shape)


def _operands(left: Any, right: Any) -> tuple[ModuleType, Any, Any]:
    """Checks that the operands fit each other, and returns them with NumPy or PyTorch."""
    torch = sys.modules.get("torch")
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        library: ModuleType = np
        left, right = np.asarray(left), np.asarray(right)
    elif torch and isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor):
        library = torch
        if torch.is_grad_enabled() and (left.requires_grad or right.requires_grad):
            raise InputError("fused operators record no gradients; call them under torch.no_grad()")
    else:
        kinds = f"{type(left).__name__} and {type(right).__name__}"
        raise InputError(f"expected two NumPy arrays or two PyTorch tensors, not {kinds}")
    if Tensor(left, writes=False).type != Tensor(right, writes=False).type:
        raise InputError(f"the operands' types differ: {left.dtype} and {right.dtype}")
    if (
        min(left.ndim, right.ndim) < 2
        or left.shape[-1] != right.shape[-2]
        or right.shape[:-2] not in ((), left.shape[:-2])
    ):
        raise InputError(
            f"cannot multiply shapes {tuple(left.shape)} and {tuple(right.shape)}: "
            "expected (..., m, k), and (k, n) or (..., k, n)"
        )
    return library, left, right
