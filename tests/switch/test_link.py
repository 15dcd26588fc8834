"""The link model in virtual time, under sanitizers. A frame lasts 100 us at 100 Mbit/s."""

import subprocess
from collections import Counter
from pathlib import Path

import pytest

import wiresum.softswitch.config

NATIVE = Path(wiresum.softswitch.config.__file__).with_name("native")
DEFAULTS = {"rate": 0, "delay": 0, "loss": 0, "duplicate": 0, "reorder": 0, "held": 2e6}
DEFAULTS |= {"queue": 10_000, "frames": 10_000, "gap": 0, "tick": 1}


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """Returns the (time in ns, frame number) of each arrival."""
    program = tmp_path_factory.mktemp("link") / "trace"
    sources = [Path(__file__).with_name("link_trace.c"), NATIVE / "link.c", NATIVE / "queue.c"]
    flags = ["-Wall", "-Wextra", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *flags, "-I", NATIVE, *sources, "-lm", "-o", program], check=True)

    def run(**settings):
        arguments = map(str, (DEFAULTS | settings).values())
        output = subprocess.check_output([program, *arguments], text=True, timeout=60)
        return [tuple(map(int, line.split())) for line in output.splitlines()]

    return run


@pytest.mark.parametrize(("rate", "burst"), [(1e6, 2), (1e8, 20), (1e10, 2000)])
def test_a_burst_of_two_milliseconds_goes_at_once_and_the_rest_at_the_rate(trace, rate, burst):
    times = [time for time, _ in trace(rate=rate)]
    assert times.count(0) == burst
    assert times[-1] == pytest.approx((10_000 - burst) * 1e13 / rate, abs=2)


@pytest.mark.parametrize("tick", [400e3, 25e6])
def test_a_late_sender_catches_up(trace, tick):
    arrivals = trace(rate=1e8, tick=tick)[20:]
    assert all(0 <= time - (number - 19) * 1e5 <= tick for time, number in arrivals)


def test_an_idle_link_saves_no_more_than_its_burst(trace):
    times = Counter(time for time, _ in trace(rate=1e8, frames=201, gap=1e7, tick=1e9))
    assert times[1e9] == 20


def test_a_full_queue_drops_the_newest(trace):
    assert [number for _, number in trace(rate=1e8, queue=30)] == list(range(50))


@pytest.mark.parametrize("gap", [0, 1000])
def test_delay_keeps_order(trace, gap):
    assert trace(delay=5e6, gap=gap) == [(n * gap + 5e6, n) for n in range(10_000)]


def test_frames_in_flight_are_bounded(trace):
    assert len(trace(delay=1e9, frames=70_000)) == 65_536


def test_faults_come_at_their_rates(trace):
    arrivals = trace(loss=0.05, duplicate=0.1, reorder=0.2, gap=1e5)
    copies = Counter(Counter(number for _, number in arrivals).values())
    assert copies.total() == pytest.approx(9500, abs=100)
    assert copies[2] == pytest.approx(950, abs=120)
    held = [time - number * 1e5 for time, number in arrivals if time != number * 1e5]
    assert len(held) == pytest.approx(0.2 * len(arrivals), abs=170)
    assert 0 < min(held) < max(held) <= 2e6


def test_a_reordered_frame_needs_no_other_to_release_it(trace):
    [(time, _)] = trace(reorder=1, frames=1)
    assert 0 < time <= 2e6
