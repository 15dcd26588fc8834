import io
import re
import sys
import time

import pytest

from wiresum.cli import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, until, **options):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    deadline = time.monotonic() + (30 if until else 0.2)
    with progress.progress(**options) as announce:
        announce("Planning [a]")
        while time.monotonic() < deadline and not (until and re.search(until, stream.getvalue())):
            time.sleep(0.01)
    return stream.getvalue()


def test_a_terminal_shows_the_step_and_its_time(monkeypatch):
    pattern = r"Planning \[a\] \(\d+ s\)"
    assert re.search(pattern, shown(monkeypatch, Terminal(), pattern))


def test_one_long_step_is_logged_again_and_again(monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LOG_SECONDS", 0.02)
    pattern = r"(Planning \[a\] \(\d+ s\)\n){2,}"
    assert re.fullmatch(pattern, shown(monkeypatch, io.StringIO(), pattern))


@pytest.mark.parametrize(("first", "logs"), [(10, True), (0.02, False)])
def test_quick_or_quiet_work_logs_nothing(monkeypatch, first, logs):
    monkeypatch.setattr(progress, "_FIRST_LOG_SECONDS", first)
    assert shown(monkeypatch, io.StringIO(), None, logs=logs) == ""
