"""Reads the files in pinned/, which record what version 0.1.0 offers.

A line is `subject: item item ...`, and a subject may take several lines. The files were recorded
from that version itself. When a test here fails, mend the code: a pinned item never changes.
"""

from pathlib import Path

PINNED = Path(__file__).with_name("pinned")
STORED = Path(__file__).with_name("stored")


def lines(file):
    return [line for line in (PINNED / file).read_text().splitlines() if line and line[0] != "#"]


def read(file):
    pinned = {}
    for line in lines(file):
        subject, _, items = line.partition(": ")
        pinned.setdefault(subject, []).extend(items.split())
    return pinned


def assert_kept(file, subject, offered):
    """Fails if `offered` lacks one of the subject's pinned items. It may have any others."""
    gone = [item for item in read(file)[subject] if item not in offered]
    assert not gone, f"{subject} has lost {' '.join(gone)}, which pinned/{file} holds"


def assert_all_kept(file, offered):
    """As `assert_kept`, for every subject in the file."""
    for subject in read(file):
        assert_kept(file, subject, offered.get(subject, ()))
