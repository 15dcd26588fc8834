"""A copy of the product's sources, to be changed or built differently."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = ("p4src", "hostlib", "controller", "switch", "mininet")


def copy_sources(target):
    """Copies what is built too. Returns an environment in which Python imports the copy."""
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, target / folder)
    shutil.copy2(ROOT / "hatch_build.py", target)
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(target / name) for name in FOLDERS)}
