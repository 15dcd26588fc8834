"""Runs `wiresum demo`, and saves what it shows as docs/images/demo.svg."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

PICTURE = Path(__file__).parent.parent / "docs/images/demo.svg"


def main() -> None:
    shown = subprocess.check_output(
        [sys.executable, "-m", "wiresum.cli", "demo"],
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"},
        text=True,
        timeout=120,
    )
    text = Text.from_ansi(shown.rstrip())
    width = max(map(len, text.plain.splitlines()))
    console = Console(record=True, width=width, file=io.StringIO())
    console.print(text)
    picture = console.export_svg(title="make demo", theme=MONOKAI, unique_id="demo")
    # Rich would have every reader download a font.
    PICTURE.write_text(re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL))


if __name__ == "__main__":
    main()
