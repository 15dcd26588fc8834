"""How refusals map to P4Runtime's status codes."""

from finsy.proto import rpc_code

from wiresum import InputError
from wiresum.softswitch.entries import ConstantError, ExistsError, FullError, MissingError


class RefusedError(InputError):
    """A refusal that has its own status code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


_CODES: dict[type[InputError], int] = {
    ExistsError: rpc_code.ALREADY_EXISTS,
    MissingError: rpc_code.NOT_FOUND,
    FullError: rpc_code.RESOURCE_EXHAUSTED,
    ConstantError: rpc_code.PERMISSION_DENIED,
}


def code_of(error: InputError) -> int:
    if isinstance(error, RefusedError):
        return error.code
    return _CODES.get(type(error), rpc_code.INVALID_ARGUMENT)


def unimplemented(what: str) -> RefusedError:
    return RefusedError(rpc_code.UNIMPLEMENTED, f"the embedded switch does not support {what}")
