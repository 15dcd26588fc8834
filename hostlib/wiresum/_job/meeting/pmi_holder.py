"""The process that holds a rank's PMI socket open for `pmi`. It imports nothing of wiresum.

MPICH's launcher ends the job if a socket that has been used closes without `finalize`. But that
command would end the socket for a later `init`, and for the program's own MPI. So this holds the
socket, its standard input, until the launcher closes it. If the process in its argument fails, it
lets go, and the launcher ends the job as usual.
"""

import ctypes
import select
import sys
from contextlib import suppress
from pathlib import Path

_SYS_PIDFD_OPEN = 434  # The Pythons of conda and uv have no `os.pidfd_open`.


def _has_failed(process: int, poller: "select.poll") -> bool:
    """Waits for its end. Once the launcher has reaped it, the launcher knows how it ended."""
    ended = ctypes.CDLL(None).syscall(_SYS_PIDFD_OPEN, process, 0)
    if ended < 0:  # It has been reaped, or the kernel is older than 5.3.
        return False
    poller.register(ended, select.POLLIN)
    poller.poll()
    poller.unregister(ended)
    return Path(f"/proc/{process}/stat").read_text().split()[-1] != "0"


def main() -> None:
    poller = select.poll()
    poller.register(0, select.POLLRDHUP)
    with suppress(OSError):
        if _has_failed(int(sys.argv[1]), poller):
            return
    poller.poll()


if __name__ == "__main__":
    main()
