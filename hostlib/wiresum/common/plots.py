"""What every `--plot` shares. Drawing needs the `plot` extra."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from wiresum._errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = (".svg", ".png", ".pdf")


def check_can_plot(path: Path) -> None:
    """Refuses now what would fail only after long work."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--plot needs a file name that ends in {', '.join(_FORMATS)}: {path}")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"--plot cannot write {path}")
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("--plot needs matplotlib: pip install matplotlib")


@contextmanager
def drawing(path: Path, title: str, inches: tuple[float, float]) -> Iterator["Figure"]:
    """A figure, saved to `path` once it is drawn. The same drawing gives the same SVG."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}):
        figure = Figure(figsize=inches, layout="constrained")
        figure.suptitle(title, fontsize="medium")
        yield figure
        undated = {"Date": None} if path.suffix.lower() == ".svg" else None
        figure.savefig(path, dpi=130, metadata=undated)
