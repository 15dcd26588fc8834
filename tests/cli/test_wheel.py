import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel(wiresum, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    home = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
    # This lends the dependencies but not the checkout, since a lent folder's .pth files go unread.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    wiresum.python = home / "bin/python"
    wiresum.env.pop("PYTHONPATH", None)

    assert wiresum.output("--version") == f"wiresum {wheel.name.split('-')[1]}\n"
    report = wiresum.json("demo", "--topology", "star:2", env={"CC": "false"})
    assert report["ranks"][0]["chunks_in_switch"] > 0
