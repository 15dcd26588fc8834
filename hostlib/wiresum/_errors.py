"""The errors that wiresum raises. Each names a rank as `rank 3`."""


class Error(Exception):
    """The base of every wiresum error. A message names a rank as `rank 3`."""


class InputError(Error, ValueError):
    """An argument, option or file is wrong, or something that it asks for is not installed.

    A call that refuses its arguments has sent nothing. From `init`, this may also mean that the
    network cannot carry the job, for example because an MTU is too small.
    """


class MismatchError(InputError):
    """The ranks disagree on a collective, or a message's length is not its receiver's.

    The message says which ranks gave what. No tensor has changed, and the job can go on.
    """


class ClosedError(Error):
    """The communicator is closed, or a forked child tried to use its parent's.

    A receive that `close` cut short also ends with it.
    """


class ControllerError(Error):
    """The controller cannot be reached, or cannot serve the request.

    Only joining a job needs the controller. The collectives of a running job never raise this.
    """


class PeerError(Error):
    """Another rank died, was interrupted or closed its communicator while this one needed it.

    After a collective has raised it, the communicator refuses further ones, and the tensor may hold
    part of the result. `Communicator.shrink` goes on with the ranks that are left.
    """


class RemoteError(Error):
    """The parameter server's function raised an exception.

    A note on this error holds the server's traceback. The server goes on, so a worker may push
    again.
    """


class DeadlineError(Error, TimeoutError):
    """Something made no progress within its timeout.

    The message says which ranks did not answer, and which had not made the call. The communicator
    then refuses further collectives, as after a PeerError. But if only the timeout given to
    `Work.wait` has passed, the call goes on.
    """
