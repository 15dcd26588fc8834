"""What a process has open."""

import contextlib
from pathlib import Path


def open_files(pid="self"):
    """Where each descriptor leads. Other threads may close some meanwhile."""
    links = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(str(descriptor.readlink()))
    return links
