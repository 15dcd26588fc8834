"""A process in virtual time, whose program can block as it would on a real machine."""

import math
from collections.abc import Callable

from greenlet import GreenletExit, getcurrent, greenlet

from wiresum import InputError
from wiresum.testbed.simulator.clock import NEVER, Clock, nanoseconds


class Process:
    """Runs a program on a stack of its own, which it leaves for the event loop whenever it waits.

    Virtual time passes only in the event loop, so a program's own computing takes none.
    """

    def __init__(self, clock: Clock) -> None:
        self.is_dead = False
        self._clock = clock
        self._sockets: list[int] = []
        self._completions = 0  # Grows whenever one of its engines completes something.
        self._paused_until = 0
        self._greenlet = greenlet()
        self._can_resume: Callable[[], bool] | None = None  # Set while the program waits.

    @property
    def now(self) -> float:
        """Virtual seconds since the simulation began."""
        return self._clock.now

    @property
    def is_running(self) -> bool:
        """False while the process is paused, and once it has been killed."""
        return self._clock.network.now >= self._paused_until

    def sleep(self, seconds: float) -> None:
        """Lets virtual time pass, as computing would. Only its own program may call this."""
        self._suspend(lambda: False, seconds)

    def wait_until(self, condition: Callable[[], bool], timeout: float = math.inf) -> bool:
        """Blocks the program until `condition` holds, and returns False if `timeout` is first.

        The condition is looked at again when an engine completes something, and after `wake`.
        """
        if timeout > 0 and not condition():
            self._suspend(condition, timeout)
        return condition()

    def wake(self) -> None:
        """Has the event loop look at the program's condition again."""
        self._clock.after(0, self._resume)

    def pause(self, seconds: float) -> None:
        """Stops the whole process for a while, engines and all, as SIGSTOP does."""
        self._clock.note(f"{self} is stopped for {seconds:g} s")
        self._stop_until(self._clock.network.now + nanoseconds(seconds))

    def open_socket(self, host: int, udp_port: int, on_closed: Callable[[], None]) -> int:
        """Returns a socket for the next `Engine`. `on_closed` is called once that has closed."""

        def hear(is_closed: bool) -> None:
            self._completions += 1
            if is_closed:
                on_closed()
            self._resume()

        socket = self._clock.network.open(host, udp_port)
        self._sockets.append(socket)
        self._clock.listeners[socket] = hear
        if not self.is_running:
            self._stop_until(self._paused_until)
        return socket

    def discard(self) -> None:
        """Unwinds a program that is still waiting, so that its `finally` blocks run."""
        while self._greenlet:  # Such a block may wait again.
            self._greenlet.parent = getcurrent()
            self._greenlet.throw(GreenletExit)

    def _spawn(self, program: Callable[[], None]) -> None:
        self._greenlet = greenlet(program)
        self._can_resume = lambda: True
        self.wake()

    def _die(self) -> None:
        self._clock.note(f"{self} dies")
        self.is_dead = True
        self._stop_until(NEVER)

    def _stop_until(self, until: int) -> None:
        self._paused_until = max(self._paused_until, until)
        for socket in self._sockets:
            self._clock.network.pause(socket, until)

    def _suspend(self, condition: Callable[[], bool], timeout: float) -> None:
        if getcurrent() is not self._greenlet:
            raise InputError(f"only the program of {self} can wait for it")
        self._can_resume, network = condition, self._clock.network
        if timeout != math.inf:
            deadline = network.now + nanoseconds(timeout)
            self._can_resume = lambda: network.now >= deadline or condition()
            self._clock.after(timeout, self._resume)
        assert self._greenlet.parent is not None
        self._greenlet.parent.switch()

    def _resume(self) -> None:
        if self.is_dead or self._can_resume is None or not self._can_resume():
            return
        if self.is_running:
            self._can_resume, self._greenlet.parent = None, getcurrent()
            self._greenlet.switch()
        else:
            self._clock.after((self._paused_until - self._clock.network.now) / 1e9, self._resume)
