"""The files that commands write."""

import os
from contextlib import suppress
from pathlib import Path

from wiresum import InputError
from wiresum.common.plots import check_can_plot


def require_writable(
    outputs: list[Path | None], inputs: list[Path | None], plot: Path | None
) -> None:
    """Refuses, before any long work, outputs that cannot be written or would replace an input.

    `plot` is the one among them that is drawn.
    """
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(f"cannot write {path}: the command also uses it for something else")
        taken.add(path.resolve())
        nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
        if nearest.is_dir() == (nearest == path):
            kind = "a folder" if nearest == path else "not a folder"
            raise InputError(f"cannot write {path}: {nearest} is {kind}")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write {path}: permission denied")
    if plot:
        check_can_plot(plot)


def write_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Replaces a file only once its new content is complete."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.touch(mode)
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
