"""A switch's tap, in a real process. With no program the switch drops what the tap has seen."""

import socket
import time
from contextlib import ExitStack, closing

import pytest

from wiresum import Error, InputError
from wiresum.softswitch.config import Port, Shaping, SwitchConfig, Tunnel
from wiresum.softswitch.launch import SwitchProcess, bind_udp
from wiresum.softswitch.tap import Tap

DOUBLING = 3  # The port whose link duplicates every frame.


class Tapped:
    def __init__(self, stack, folder):
        self.path = f"{folder}/tap"
        self._far = stack.enter_context(bind_udp())
        self._near = {number: stack.enter_context(bind_udp()) for number in (1, 2, DOUBLING)}
        ports = tuple(
            Port(
                number,
                Tunnel(fd=near.fileno(), peer_port=self._far.getsockname()[1]),
                ingress=Shaping(duplicate=float(number == DOUBLING)),
            )
            for number, near in self._near.items()
        )
        config = SwitchConfig(
            name="s1", ports=ports, address="127.0.0.1:0", mtu=16000, tap_socket=self.path
        )
        self.process = stack.enter_context(SwitchProcess([config]))
        self.process.wait_ready()

    def tap(self, port):
        return closing(Tap("s1", self.path, port))

    def send(self, port, *frames):
        """Returns once the switch has had them all."""
        wanted, deadline = self._entered(port) + len(frames), time.monotonic() + 20
        for frame in frames:
            self._far.sendto(frame, self._near[port].getsockname())
        while self._entered(port) < wanted:
            assert time.monotonic() < deadline

    def _entered(self, port):
        return self.process.counts()["s1"]["ports"][str(port)]["ingress"]["frames"]


@pytest.fixture(scope="module")
def switch(tmp_path_factory):
    with ExitStack() as stack:
        yield Tapped(stack, tmp_path_factory.mktemp("tap"))


def test_each_tap_gets_its_ports_frames_once_and_in_order(switch):
    switch.send(1, b"too early")
    with switch.tap(2) as one, switch.tap(None) as every:
        before = time.time_ns()
        for port, frame in ((1, b"first"), (2, b"second"), (DOUBLING, b"twice")):
            switch.send(port, frame)
        frames, missed = every.take()
        assert [frame[1:] for frame in frames] == [
            (1, False, b"first"),
            (2, False, b"second"),
            *[(DOUBLING, False, b"twice")] * 2,
        ]
        times = [before, *(frame.nanoseconds for frame in frames), time.time_ns()]
        assert (times, missed) == (sorted(times), 0)
        assert [frame.content for frame in one.take()[0]] == [b"second"]
        assert every.take() == ([], 0)


@pytest.mark.slow
def test_a_full_tap_counts_what_it_misses_and_then_goes_on(switch):
    with switch.tap(DOUBLING) as tap:
        for _ in range(110):
            switch.send(DOUBLING, *[bytes(16000)] * 5)
        switch.send(DOUBLING, b"would fit")
        frames, missed = tap.take()
        assert {len(frame.content) for frame in frames} == {16000}
        assert missed > 0
        assert len(frames) + missed == 2 * 551
        switch.send(DOUBLING, b"later")
        frames, missed = tap.take()
        assert ([frame.content for frame in frames], missed) == ([b"later"] * 2, 0)


def test_refusals_name_their_cause(switch):
    with pytest.raises(InputError, match="switch s1: it has no port 4"):
        switch.tap(4)
    with socket.socket(socket.AF_UNIX) as brief:
        brief.connect(switch.path)
        brief.send(b"\1")
    for _ in range(2):
        switch.send(1, b"meanwhile, the switch hears that earlier taps have closed")
        with ExitStack() as stack:
            for _ in range(8):
                stack.enter_context(switch.tap(1))
            with pytest.raises(InputError, match="8 captures already"):
                switch.tap(1)


@pytest.mark.slow
def test_a_switch_stops_cleanly_while_it_is_tapped(tmp_path_factory, capfd):
    with ExitStack() as stack:
        switch = Tapped(stack, tmp_path_factory.mktemp("tap"))
        tap = stack.enter_context(switch.tap(1))
        switch.process.stop()
        assert (switch.process.process.returncode, capfd.readouterr().err) == (0, "")
        for attempt in (tap.take, lambda: switch.tap(1)):
            with pytest.raises(Error, match="switch s1 has stopped"):
                attempt()
