"""How the daemon starts, refuses to start, and stops."""

import contextlib
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.polling import eventually
from wiresum import ControllerError, DeadlineError, InputError
from wiresum.controller.client import Client
from wiresum.joining import Settings, join
from wiresum.rpc.serving import Security, check_listen_address

COMMAND = [sys.executable, "-P", "-m", "wiresum.controller"]


@pytest.fixture
def topology(tmp_path, monkeypatch):
    """A switch that is not running, and one host with an address that this machine has."""
    monkeypatch.chdir(tmp_path)
    Path("t.yaml").write_text(
        "switches: [{name: s1, address: 'unix:absent.sock'}]\n"
        "service_ip: 127.0.0.3\n"
        "hosts: [{name: here, ip: 127.0.0.2, switch: s1}]\n"
    )
    return "t.yaml"


@contextlib.contextmanager
def daemon(topology, listen):
    command = [*COMMAND, "--topology", topology, "--listen", listen]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield (
                process,
                process.stdout.readline().removeprefix("controller listening on ").strip(),
            )
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("listen", "stop"), [("unix:c.sock", signal.SIGTERM), ("127.0.0.1:0", signal.SIGINT)]
)
def test_it_serves_without_its_switch_keeps_its_address_and_stops_cleanly(topology, listen, stop):
    with daemon(topology, listen) as (process, address), Client(address) as client:
        with daemon(topology, address) as (second, _):
            assert second.communicate(timeout=60)[1] == (
                f"cannot listen on {address}: it is in use\n"
            )
            assert second.returncode == 2
        with pytest.raises(DeadlineError, match=r"s1 \(nothing answers at unix:absent.sock\)"):
            client.wait_ready(0.1)
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(join, Settings("job", 0, 2, address, timeout=60))
            eventually(client.jobs)
            process.send_signal(stop)
            with pytest.raises(ControllerError, match="stopped before job 'job' started"):
                waiting.result()
        assert process.communicate(timeout=60) == ("", "")
        assert process.returncode == 0
    assert not Path("c.sock").exists()


def test_a_worker_learns_which_switch_it_waits_for(topology):
    with daemon(topology, "unix:c.sock") as (_, address), Client(address) as client:
        with pytest.raises(DeadlineError, match=r"switch s1 is not ready \(nothing answers"):
            join(Settings(controller=address, job="job", rank=0, size=1, timeout=2))
        assert client.jobs(finished=True)[0].ranks[0].host == "here"


def test_a_switch_needs_an_address(tmp_path):
    with daemon("star:2", f"unix:{tmp_path}/c") as (process, _):
        _, errors = process.communicate(timeout=60)
    assert errors == "the topology gives switch s1 no P4Runtime address\n"
    assert process.returncode == 2


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("0.0.0.0:5000", "needs TLS and a token, or --insecure"),
        ("5000", "unix:PATH or HOST:PORT"),
        ("127.0.0.1:65536", "unix:PATH or HOST:PORT"),
        ("unix:missing/c.sock", "No such file or directory"),
        ("unix:t.yaml", "it is in use"),
        ("unix:" + "x" * 108, "1 to 107 bytes"),
    ],
)
def test_bad_listen_addresses(topology, address, cause):
    with pytest.raises(InputError, match=cause):
        check_listen_address(address, Security())
    assert Path(topology).exists()


def test_a_killed_daemons_socket_is_replaced(topology):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("c.sock")
    check_listen_address("unix:c.sock", Security())
    assert not Path("c.sock").exists()


@pytest.mark.parametrize(
    "module",
    ["wiresum.controller.client", "wiresum._job.controller", "wiresum.controller.server.routed"],
)
def test_clients_and_a_jobs_own_controller_import_nothing_heavy(module):
    heavy = {"finsy", "networkx", "highspy"} | ({"numpy"} if module.endswith("routed") else set())
    check = f"import sys, {module}; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-P", "-c", check], text=True) == "[]\n"
