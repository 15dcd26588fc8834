"""Nothing remains, however a fabric ends. Mininet's namespaces go with their last process."""

import io
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.polling import eventually
from support.testbeds import leftovers, needs_bmv2, needs_mininet, private_tmpdir
from wiresum import ControllerError, Error, InputError
from wiresum.testbed import FabricOptions, Job, attach, down, find_controller, run_job, up

OWNER = """
import sys
from wiresum.testbed import FabricOptions, Job, run_job, start_fabric
with start_fabric(FabricOptions(topology="star:1", fabric=sys.argv[1])) as fabric:
    job = Job(command=["sh", "-c", "sleep 300 & echo started; wait"], size=1)
    run_job(fabric, job, stdout=sys.stdout.buffer, stderr=sys.stderr.buffer)
"""


@pytest.fixture
def scratch(tmp_path):
    # Asking for tmp_path first keeps pytest's own files out of the private directory.
    with private_tmpdir() as path:
        yield path


@pytest.mark.parametrize(
    ("fabric", "number"),
    [
        ("local", signal.SIGTERM),
        pytest.param("mininet", signal.SIGKILL, marks=needs_mininet),
        pytest.param("mininet", signal.SIGINT, marks=needs_mininet),
    ],
)
def test_a_signal_to_the_owner(scratch, fabric, number):
    command = ["env", "--default-signal=INT", sys.executable, "-P", "-c", OWNER, fabric]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"[rank 0] started\n"
        assert any("sleep" in command for command in leftovers(scratch))
        owner.send_signal(number)
    eventually(lambda: not leftovers(scratch), explain=lambda: leftovers(scratch))


@needs_bmv2
def test_a_failed_start_gives_the_switchs_last_words(scratch, tmp_path, monkeypatch):
    broken = tmp_path / "simple_switch_grpc"
    broken.write_text("#!/bin/sh\necho a library is missing >&2; exit 127\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(Error, match="BMv2 switch s1 ended with status 127: a library is missing"):
        up(FabricOptions(topology="star:2", fabric="mininet", switch="bmv2"))
    assert not leftovers(scratch)


@pytest.mark.parametrize("fabric", ["local", pytest.param("mininet", marks=needs_mininet)])
def test_two_persistent_fabrics_and_down_under_a_job(scratch, fabric):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(up, [FabricOptions(topology="star:2", fabric=fabric)] * 2)
        try:
            with pytest.raises(InputError, match="several fabrics are up"):
                find_controller()
        finally:
            down(second)
        with attach(first) as testbed:
            output = io.BytesIO()
            job = Job(command=["sh", "-c", "echo started; sleep 300"], size=1)
            running = pool.submit(run_job, testbed, job, stdout=output, stderr=output)
            try:
                assert find_controller() == first
                assert eventually(output.getvalue)
            finally:
                assert down(first) == "embedded"
            with pytest.raises(ControllerError, match="stopped under the job"):
                running.result()
    assert not leftovers(scratch)
