"""Scripts written for other backends catch `RuntimeError`, so ours are that too."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from torch.distributed import DistBackendError

from wiresum._errors import DeadlineError, Error

# Scripts, and PyTorch's own tests, look for Gloo's word for it.
_ON_DEADLINE = "; give a longer timeout if the job is only slow"


@contextmanager
def as_backend_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise backend_error(error) from None


def backend_error(error: Error) -> Error:
    if isinstance(error, DistBackendError):
        return error
    advice = _ON_DEADLINE if isinstance(error, DeadlineError) else ""
    kind: type = type(error)
    return _also_backend_error(kind)(f"{error}{advice}")


@cache
def _also_backend_error(kind: type[Error]) -> type[Error]:
    def pickled(error: Error) -> tuple[type[Error], tuple[object, ...]]:
        return kind, error.args

    members = {"__module__": "wiresum", "__reduce__": pickled}
    return type(kind.__name__, (kind, DistBackendError), members)
