"""The errors that wiresum raises. Each names a rank as `rank 3`."""


class Error(Exception):
    """The base of every wiresum error."""


class InputError(Error, ValueError):
    """An argument, option or file is wrong, or something that it asks for is not installed."""


class MismatchError(InputError):
    """The ranks called one collective with different arguments."""


class ClosedError(Error):
    """The communicator is closed, or belongs to another process."""


class ControllerError(Error):
    """The controller cannot be reached, or cannot serve the request."""


class PeerError(Error):
    """Another rank died, failed or left while this one needed it."""


class RemoteError(Error):
    """The parameter server's function raised an exception. A note holds its traceback."""


class DeadlineError(Error, TimeoutError):
    """Something made no progress within its timeout."""
