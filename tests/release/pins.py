"""Reads the files in pinned/, which record what version 0.1.0 offers.

A line is `subject: item item ...`, and a subject may take several lines. The files were recorded
from that version itself. When a test here fails, mend the code: a pinned item never changes.
"""

import functools
import re
from pathlib import Path

PINNED = Path(__file__).with_name("pinned")
STORED = Path(__file__).with_name("stored")
_ENTRY = re.compile(r"([\w.]+)(?:\((.*)\)|: (.*)| < (.*))?")


def lines(file):
    return [line for line in (PINNED / file).read_text().splitlines() if line and line[0] != "#"]


@functools.cache
def read(file):
    pinned = {}
    for line in lines(file):
        subject, _, items = line.partition(": ")
        pinned.setdefault(subject, []).extend(items.split())
    return pinned


def python_names():
    """For each module, its lines of names.txt as a name with its arguments, members or bases."""
    entries = {}
    for line in lines("names.txt"):
        if line.startswith("["):
            of_module = entries[line.strip("[]")] = []
        else:
            of_module.append(_ENTRY.fullmatch(line).groups())
    return entries


def assert_kept(file, subject, offered):
    """Fails if `offered` lacks one of the subject's pinned items. It may have any others."""
    gone = [item for item in read(file)[subject] if item not in offered]
    assert not gone, f"{subject} has lost {' '.join(gone)}, which pinned/{file} holds"


def assert_all_kept(file, offered, starting=""):
    """As `assert_kept`, for every subject in the file that starts so."""
    subjects = [subject for subject in read(file) if subject.startswith(starting)]
    assert subjects
    for subject in subjects:
        assert_kept(file, subject, offered.get(subject, ()))
