"""The environment variables that are read and set, and the commands' exit statuses."""

import contextlib
import io
import json
import os
import signal
import socket
import sys

import numpy as np
import pytest

import wiresum
from release import calls, pins
from release.pins import STORED
from support.ranks import Ranks
from wiresum.controller.client import Client

VARIABLES = pins.read("environment.txt")
LAUNCHERS = [subject for subject in VARIABLES if subject.startswith("launcher")]


@pytest.fixture
def setenv(fabric, clean_environment):
    clean_environment.setenv("WIRESUM_CONTROLLER", fabric.controller)
    return clean_environment.setenv


def running_job(fabric, **arguments):
    with Client(fabric.controller) as client:
        before = {job.epoch for job in client.jobs()}
        with wiresum.init(timeout=30, **arguments):
            (job,) = [job for job in client.jobs() if job.epoch not in before]
    return job


def test_init_takes_its_job_host_and_priority_from_the_environment(fabric, setenv):
    for name, value in {"JOB": "named", "HOST": "h3", "PRIORITY": "6"}.items():
        setenv(f"WIRESUM_{name}", value)
    job = running_job(fabric, rank=0, size=1)
    assert (job.name, job.ranks[0].host, job.priority) == ("named", "h3", 6)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_init_finds_its_rank_and_its_jobs_name_under_a_launcher(fabric, setenv, launcher):
    rank, size, *identity = VARIABLES[launcher]
    parts = {name: f"part{number}" for number, name in enumerate(identity)}
    for name, value in {rank: "0", size: "1", **parts}.items():
        setenv(name, value)
    assert running_job(fabric).name == "-".join(["job", *parts.values()])


@pytest.mark.parametrize(("algorithm", "in_switch"), [("switch", True), ("ring", False)])
def test_the_environment_chooses_the_algorithm(fabric, setenv, algorithm, in_switch):
    setenv("WIRESUM_ALGORITHM", algorithm)
    with Ranks(fabric, 2) as ranks:
        ranks.allreduce([np.ones(10_000, np.float32)] * 2)
        assert (ranks.total("chunks_in_switch") > 0) == in_switch


@pytest.mark.parametrize("variable", VARIABLES["init"])
def test_init_reads_a_variable(fabric, setenv, variable):
    """It can refuse the value only if it reads it."""
    setenv(variable, "no\tsuch")
    cause = rf"{variable.removesuffix('_FILE')}|no(\s|\\t)such"
    with socket.create_server(("127.0.0.1", 0)) as server:
        if variable == "WIRESUM_TLS_CA":  # It is not used on a Unix socket.
            setenv("WIRESUM_CONTROLLER", f"127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(wiresum.Error, match=cause):
            wiresum.init(rank=0, size=1, timeout=30).close()


@pytest.mark.parametrize("variable", VARIABLES["controller"])
def test_the_controller_reads_a_variable(setenv, variable, tmp_path, capsys):
    setenv(variable, "no such")
    places = ("--listen", f"unix:{tmp_path}/socket", "--state", tmp_path / "state.db")
    assert calls.status("controller", "--topology", "star:1", *places) == 2
    assert variable.removesuffix("_FILE") in capsys.readouterr().err


def test_run_sets_a_workers_variables_and_returns_its_status(fabric, command):
    script = "import json, os; print(json.dumps(dict(os.environ))); raise SystemExit(7)"
    options = ("-n", 1, "--hosts", "h2", "--job", "mine", "--priority", 4)
    files = ("--links", STORED / "graph-v1.yaml", "--plan", STORED / "schedule-v1.json")
    command.env = {"WIRESUM_CONTROLLER": fabric.controller}
    result = command("run", *options, *files, "--", sys.executable, "-c", script)
    assert result.returncode == 7
    variables = json.loads(result.stdout.removeprefix("[rank 0] "))
    offered = [*variables, *(f"{name}={value}" for name, value in variables.items())]
    pins.assert_kept("environment.txt", "run sets", offered)


class FailingOutput(io.StringIO):
    def write(self, text):
        raise RuntimeError("unexpected")


def test_an_unexpected_failure_gives_1_or_on_request_a_traceback(setenv):
    with contextlib.redirect_stdout(FailingOutput()):
        assert calls.status("--version") == 1
        setenv("WIRESUM_TRACEBACK", "1")
        with pytest.raises(RuntimeError):
            calls.status("--version")


@pytest.mark.parametrize(
    "arguments",
    ["no-such-command", "jobs --no-such-flag", "tree no-such-job", "simulate no-such-file.yaml"],
)
def test_bad_usage_or_input_gives_2_and_one_line(setenv, arguments, capsys):
    assert calls.status(*arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "no-such" in line


def test_a_signal_gives_128_more_than_its_number(fabric, command):
    follower = command.start(
        "events", "--follow", "--json", env={"WIRESUM_CONTROLLER": fabric.controller}
    )
    assert "events" in json.loads(follower.stdout.readline())
    follower.terminate()
    assert follower.wait(30) == 128 + signal.SIGTERM


def test_a_closed_pipe_gives_141(command):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert command("--version", stdout=pipe).returncode == 141
