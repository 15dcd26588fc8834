import json
import subprocess
import sys
from pathlib import Path

import pytest

GRID = Path(__file__).parents[2] / "benchmarks/grid.py"
UNEVEN = "--hosts h1,h1,h1,h2,h3,h3,h4,h4 --against gloo,mpi-shm --rate 100mbit -b 16M -n 1 -w 0"


def grid(*arguments):
    command = [sys.executable, GRID, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def result(seconds, load, void=None):
    figures = {"seconds": seconds, "ratio": seconds / 2, "cpu_seconds": seconds / 100}
    return figures | {"most_sent": load, "most_received": load + 0.01, "void": void}


def test_saved_results_are_shown_against_the_best_peer_even_if_it_wins(tmp_path):
    results = {"wiresum": result(2, 1.08), "gloo": result(4, 2, "slow"), "mpi-shm": result(1, 1.5)}
    report = {"hosts": UNEVEN.split()[1].split(","), "rate": 10**8, "mtu": 1500}
    report |= {"datatype": "float32", "rows": [{"size": 1 << 24, "results": results}]}
    saved, picture = tmp_path / "grid.json", tmp_path / "grid.svg"
    saved.write_text(json.dumps({UNEVEN: report}))
    assert grid("--load", saved, "--plot", picture).stdout.splitlines()[2:] == [
        "| 8 ranks as 3+1+2+2, 100 Mbit/s, 16 MiB | 2 s | 2.00× (void) | 0.50× | **0.50×** "
        "| 1.08/1.09; 1.50/1.51 | 20 ms; 40 ms |"
    ]
    assert "0.50×</text>" in picture.read_text()
    assert "no results for types" in grid("types", "--load", saved).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("shapes", "no part 'shapes'"), ("--save missing/grid.json", "No such file")],
)
def test_bad_input_is_refused_before_anything_runs(arguments, cause):
    refusal = grid(*arguments.split())
    assert refusal.returncode
    assert cause in refusal.stderr
    assert "wiresum bench --" not in refusal.stderr
