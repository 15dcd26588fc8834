import signal
from pathlib import Path

import pytest

from support.command import DEADLINE, descendants, survivors

EXAMPLES = Path(__file__).parents[2] / "examples"
WAIT = "echo started; exec sleep 100"


def test_lines_keep_their_stream_and_gain_a_rank(wiresum):
    script = 'echo "[bold]$RANK of $WORLD_SIZE  :smile:"; echo "oops $RANK" >&2'
    result = wiresum("run", "-n", 5, "sh", "-c", script)
    assert result.returncode == 0
    assert sorted(result.stdout.splitlines()) == [
        f"[rank {rank}] [bold]{rank} of 5  :smile:" for rank in range(5)
    ]
    assert sorted(result.stderr.splitlines()) == [f"[rank {r}] oops {r}" for r in range(5)]
    assert wiresum.files_left() == []


def test_python_is_found_without_activating_its_environment(wiresum):
    wiresum.env.pop("VIRTUAL_ENV", None)
    command = ["run", "-n", 3, "--", "python", EXAMPLES / "allreduce.py"]
    output = wiresum.output(*command, env={"PATH": "/usr/bin:/bin"})
    assert output.count("1 + ... + 3 = 6\n") == 3


@pytest.mark.parametrize(
    ("ending", "status"),
    [("exit 7", 7), pytest.param("kill -KILL $$", 137, marks=pytest.mark.slow)],
)
def test_a_failing_rank_stops_the_others_and_gives_its_status(wiresum, ending, status):
    script = f"if [ $RANK = 0 ]; then {WAIT}; fi; until [ -e go ]; do sleep 0.05; done; {ending}"
    process = wiresum.start("run", "-n", 2, "--", "sh", "-c", script)
    assert "started" in process.stdout.readline()
    children = descendants(process.pid)
    (wiresum.folder / "go").touch()
    _, errors = process.communicate(timeout=DEADLINE)
    assert process.returncode == status
    assert errors == f"wiresum: rank 1 failed with status {status}\n"
    assert survivors(children, seconds=5) == []
    assert wiresum.files_left() == []


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM]
)
def test_a_signal_leaves_nothing_behind(wiresum, number):
    process = wiresum.start("run", "-n", 2, "--", "sh", "-c", WAIT)
    assert "started" in process.stdout.readline()
    children = descendants(process.pid)
    process.send_signal(number)
    _, errors = process.communicate(timeout=DEADLINE)
    assert (process.returncode, errors) == (128 + number, "")
    assert children
    assert survivors(children, seconds=5) == []
    assert wiresum.files_left() == []


def test_a_closed_pipe_stops_the_workers_quietly(wiresum):
    process = wiresum.start("run", "-n", 1, "--", "yes")
    assert process.stdout.readline() == "[rank 0] y\n"
    process.stdout.close()
    assert (process.wait(DEADLINE), process.stderr.read()) == (141, "")
    assert wiresum.files_left() == []


def test_a_policy_that_raises_is_pointed_out(wiresum):
    (wiresum.folder / "faulty.py").write_text(
        "from wiresum.controller.policies import Policy\n"
        "class Typo(Policy):\n"
        "    def divide(self, slots, jobs): return jobs[0].sise\n"
    )
    worker = ("python", "-c", "import wiresum; wiresum.init().close()")
    arguments = ("run", "-n", 2, "--policy", "faulty:Typo", "--", *worker)
    result = wiresum(*arguments, env={"PYTHONPATH": str(wiresum.folder)})
    assert result.returncode == 0
    assert "faulty.py:3: AttributeError" in result.stderr
