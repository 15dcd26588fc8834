"""One run of `wiresum capture`: when it ends, and where its packets go."""

import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from wiresum import Error, InputError
from wiresum.cli.connection import locating_controller
from wiresum.cli.files import require_writable
from wiresum.cli.output import name_switch, plural, show_json
from wiresum.cli.signals import KILLED_BY, deferring_signals
from wiresum.rpc.access import shown
from wiresum.softswitch.tap import Frame
from wiresum.testbed import Testbed, attach, find_controller
from wiresum.testbed.jobs.job import require_program
from wiresum.testbed.packets import pcap
from wiresum.testbed.packets.capturing import Capture, Place, find_place
from wiresum.testbed.packets.decoding import describe_frame
from wiresum.testbed.processes.children import Children
from wiresum.testbed.run_directory import RunDirectory

_PIPE = Path("-")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_POLL_SECONDS = 0.05

_Sink = Callable[[Sequence[Frame]], None]


def run_capture(
    where: str,
    command: Sequence[str],
    output: Path | None,
    count: int | None,
    duration: float | None,
    json: bool,
) -> int:
    """Returns the exit status, which is the command's if there is one."""
    if output != _PIPE:
        require_writable([output], [], None)
    elif json or sys.stdout.isatty():
        raise InputError("--output - needs a pipe or a file as standard output, and no --json")
    if command:
        require_program(command[0], os.environ)
    with ExitStack() as stack:
        testbed = _find_testbed(stack)
        place = find_place(testbed.topology, where)
        capture = stack.enter_context(closing(Capture(testbed, place)))
        keep: _Sink = (lambda frames: None) if json else _printer(place)
        if output:
            keep = stack.enter_context(_pcap_writer(output))
        children = stack.enter_context(Children())
        signals = stack.enter_context(deferring_signals(_STOP_SIGNALS))
        deadline = time.monotonic() + (duration or math.inf)
        ports = plural(len(place.neighbours), "port")
        _say(f"capturing on {ports} of {place.switch}, on {name_switch(testbed.switch)}")
        process = None
        if command:
            environment = {**os.environ, "WIRESUM_CONTROLLER": testbed.controller}
            # Standard output is for the packets.
            process = children.start(command, env=environment, stdout=sys.stderr)

        def is_over() -> bool:
            has_ended = process is not None and process.poll() is not None
            return has_ended or bool(signals) or time.monotonic() >= deadline

        try:
            for frames in capture.batches(count, is_over):
                keep(frames)
        except Error as error:
            raise Error(f"{error}; {_summary(capture)}") from None
        _say(_summary(capture))
        if json:
            show_json(switch=testbed.switch, packets=capture.kept, missed=capture.missed)
        while process and process.poll() is None and not signals:
            time.sleep(_POLL_SECONDS)
        status = -signals[0] if signals else process.returncode if process else 0
    return KILLED_BY - status if status < 0 else status


def _find_testbed(stack: ExitStack) -> Testbed:
    with locating_controller():
        address = find_controller()
        try:
            return stack.enter_context(attach(address))
        except InputError:
            if RunDirectory.of(address):
                raise
            raise InputError(
                f"the controller at {shown(address)} is not in a testbed that this user started: "
                "on a real network, capture with tcpdump and decode with --dissector"
            ) from None


def _printer(place: Place) -> _Sink:
    first = 0

    def show(frames: Sequence[Frame]) -> None:
        nonlocal first
        for frame in frames:
            first = first or frame.nanoseconds
            when = f"{(frame.nanoseconds - first) / 1e6:10.3f} ms"
            what = f"{len(frame.content):4} B  {describe_frame(frame.content)}"
            sys.stdout.write(f"{when}  {place.direction(frame):14} {what}\n")
        sys.stdout.flush()

    return show


@contextmanager
def _pcap_writer(path: Path) -> Iterator[_Sink]:
    """Each batch is written at once, so the file can be read while it grows."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = os.fdopen(os.dup(1), "wb", 0) if path == _PIPE else path.open("wb", 0)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None

    def write(content: bytes) -> None:
        rest = memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from None

    with file:
        write(pcap.FILE_HEADER)
        yield lambda frames: write(b"".join(pcap.record(f.nanoseconds, f.content) for f in frames))


def _summary(capture: Capture) -> str:
    return f"kept {plural(capture.kept, 'packet')}, and missed {capture.missed:,}"


def _say(text: str) -> None:
    print(f"wiresum: {text}", file=sys.stderr, flush=True)
