"""`wiresum serve` on loopback: what it prints, keeps and refuses, and how it ends."""

import json
import shlex
import signal
import socket
import stat
import subprocess
from pathlib import Path

import grpc
import psutil
import pytest

from support.command import Command
from support.machines import machines, needs_machines
from support.polling import eventually
from support.served import Served, free_port
from support.tunnel_ends import udp_socket
from wiresum.controller.client import Client
from wiresum.rpc.access import parse


@pytest.fixture(scope="module")
def alone():
    """A controller with no server."""
    with Command() as command:
        yield Served(command, "--listen", "127.0.0.1:0", "--cores", 0)


def secret_of(value):
    return value.removeprefix("wiresum://").partition("@")[0]


def assert_no_secret(text, *values):
    for value in values:
        assert secret_of(value)[:16] not in text
        assert parse(value).token not in text


def switches(served):
    with Client(served.operator) as client:
        return client.fabric().switches


@pytest.mark.parametrize("command", [("run", "-n", "2", "--", "true"), ("probe",)])
def test_commands_that_need_a_testbed_say_what_to_do_instead(wiresum, alone, command):
    result = wiresum(*command, env={"WIRESUM_CONTROLLER": alone.operator})
    assert result.returncode == 2
    assert "with torchrun" in result.stderr
    assert "throwaway fabric, unset WIRESUM_CONTROLLER" in result.stderr
    assert_no_secret(result.stderr, alone.operator)


def test_it_prints_the_workers_value_and_keeps_the_operators_in_a_private_file(wiresum):
    process = wiresum.start("serve", "--listen", "127.0.0.1:0")
    lines = [process.stdout.readline() for _ in range(6)]
    assert lines[0].startswith("controller listening on 127.0.0.1:")
    assert " summing on UDP 127.0.0.1:" in lines[1]
    word, setting = shlex.split(lines[3])
    variable, _, workers = setting.partition("=")
    assert (word, variable) == ("export", "WIRESUM_CONTROLLER")
    file = Path(lines[5].strip())
    assert file.parent == wiresum.folder / "state/wiresum"
    operator = file.read_text().strip()
    assert wiresum.json("jobs", env={variable: operator})["jobs"] == []
    process.send_signal(signal.SIGINT)
    rest, log = process.communicate(timeout=30)
    assert (process.returncode, rest) == (0, "")
    assert "Traceback" not in log
    assert_no_secret("".join(lines), operator)
    assert_no_secret(log, operator, workers)
    assert {stat.S_IMODE(path.stat().st_mode) for path in file.parent.iterdir()} == {0o600}


def test_a_machine_joins_with_a_server_for_each_core_and_leaves(alone):
    assert (alone.servers, switches(alone)) == ([], ())
    first = free_port()
    ports = range(first, first + 20)
    limits = {"WIRESUM_PORTS": f"{ports[0]}-{ports[-1]}", "WIRESUM_INTERFACE": "lo"}
    joined = alone.join("--cores", 2, "--slots", 7, env=limits)
    assert not {"controller", "operator"} & vars(joined).keys()
    assert joined.address == alone.address
    listed = switches(alone)
    assert [(each.name, each.ready) for each in listed] == [
        (s["name"], True) for s in joined.servers
    ]
    addresses = [each.address for each in listed] + [each["address"] for each in joined.servers]
    assert [int(address.rpartition(":")[2]) in ports for address in addresses] == [True] * 4
    with Client(alone.operator) as client:
        assert [pool.slots for pool in client.slots()] == [7, 7]
    assert joined.stop() == 0
    eventually(lambda: not switches(alone), 2)
    assert joined.log() == ""
    assert_no_secret(alone.log(), alone.controller, alone.operator)


@pytest.mark.slow
def test_only_its_controller_may_program_a_server(alone):
    joined = alone.join()
    (server,) = switches(alone)
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/p4.v1.P4Runtime/Capabilities")(b"", timeout=10)
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
    assert joined.stop(signal.SIGHUP) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "either --listen"),
        ("--join --listen 127.0.0.1:0", "either --listen"),
        ("--join", "operator's value in WIRESUM_CONTROLLER"),
        ("--join --cores 0", "--join needs a server"),
        ("--join --policy fcfs", "--policy is the controller's"),
        ("--join --state-dir here", "--state-dir is the controller's"),
        ("--join --max-priority 3", "--max-priority is the controller's"),
        ("--listen 127.0.0.1:0 --max-priority -1", "--max-priority"),
        ("--listen 127.0.0.1:0 --cores 65", "--cores"),
        ("--listen 127.0.0.1:0 --cores 0 --slots 4", "--slots needs a server"),
        ("--listen 127.0.0.1:0 --memory 1MB --slots 4", "not both"),
        ("--listen 127.0.0.1:0 --slots 9000", "8192"),
        ("--listen 127.0.0.1:0 --memory 99999999999999TB", "--memory"),
        ("--listen 127.0.0.1:0 --policy fair", "fair"),
        ("--listen 127.0.0.1:0 --metrics 0.0.0.0:0", "--insecure"),
        ("--listen 127.0.0.1:0 --state-dir /dev/null/state", "another place with --state-dir"),
        ("--listen 127.0.0.1", "HOST:PORT"),
        ("--listen 9560", "or 0.0.0.0:9560, not '9560'"),
        ("--listen http://127.0.0.1:9560", "takes HOST:PORT"),
        ("--listen unix:socket", "HOST:PORT"),
    ],
)
def test_bad_options_are_named(in_process, arguments, cause):
    assert cause in in_process.refusal("serve", *arguments.split())


def test_a_user_with_no_home_is_told_what_to_set(in_process, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    for variable in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.delitem(in_process.env, variable, raising=False)
    assert "set HOME" in in_process.refusal("serve", "--listen", "127.0.0.1:0")


@needs_machines
@pytest.mark.slow
def test_what_an_ordinary_user_cannot_have_comes_with_a_remedy():
    with machines("first", "second") as network:
        remedies = {
            "--listen second:9560": f"has that address; use {network.address('first')}, or 0.0.0.0",
            "--listen third:9560": "cannot be looked up",
            "--listen first:80": "needs root",
            "--listen first:9560 --state-dir /usr/state": "another place with --state-dir",
        }
        programs = [("first", ["wiresum", "serve", *words.split()], {}) for words in remedies]
        for result, remedy in zip(network.run_together(programs), remedies.values(), strict=True):
            assert (result.returncode, remedy in result.stderr) == (2, True), result.stderr


def test_a_port_in_use_is_named(in_process, alone):
    assert f"{alone.address}: it is in use" in in_process.refusal(
        "serve", "--listen", alone.address
    )
    with udp_socket("127.0.0.1") as taken:
        ports = {"WIRESUM_PORTS": str(taken.getsockname()[1])}
        line = in_process.refusal("serve", "--join", env=alone.as_operator() | ports)
    assert "no free UDP port in WIRESUM_PORTS" in line


def test_joining_takes_the_operators_value_and_no_other(in_process, alone):
    secret = secret_of(alone.operator)

    def altered(at):
        other = "A" if secret[at] != "A" else "B"
        return alone.operator.replace(secret, secret[:at] + other + secret[at + 1 :])

    for value, cause in [
        (alone.controller, "needs the operator's token"),
        (altered(20), "token is missing or wrong"),
        (altered(40), "another certificate"),
        (alone.operator.replace(secret, secret[:-3]), "cut short"),
        (f"wiresum://{secret}@127.0.0.1:{free_port()}", "running 'wiresum serve --listen'"),
        (alone.address, "set WIRESUM_CONTROLLER to all of it"),
        ("OPERATORS_VALUE", "set WIRESUM_CONTROLLER to all of it"),
        (__file__, "to what the file holds"),
    ]:
        line = in_process.refusal("serve", "--join", env={"WIRESUM_CONTROLLER": value})
        assert cause in line
        assert_no_secret(line, alone.controller, alone.operator)
    assert_no_secret(in_process.refusal("serve", "--listen", alone.operator), alone.operator)
    assert switches(alone) == ()


def test_a_proxy_for_the_web_is_not_used(wiresum):
    proxy = f"http://127.0.0.1:{free_port()}"
    env = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), proxy)
    env |= dict.fromkeys(("no_proxy", "no_grpc_proxy"), "example")
    (server,) = switches(Served(wiresum, "--listen", "127.0.0.1:0", env=env))
    assert server.ready


def test_another_version_is_named(in_process, alone, monkeypatch):
    monkeypatch.setattr("wiresum.softswitch.server.summer.PROTOCOL", 1)
    result = in_process("serve", "--join", env=alone.as_operator())
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("wiresum: the server speaks protocol 1")


@pytest.mark.slow
def test_a_cabled_controller_takes_no_server(wiresum):
    topology = {
        "switches": [{"name": "s1", "address": "unix:/no-such-folder/s1.sock"}],
        "hosts": [{"name": "a", "switch": "s1", "port": 1}],
    }
    (wiresum.folder / "cluster.json").write_text(json.dumps(topology))
    cabled = wiresum.start("controller", "--topology", "cluster.json", "--listen", "127.0.0.1:0")
    address = cabled.stdout.readline().split()[-1]
    assert "cabled fabric" in wiresum.refusal(
        "serve", "--join", env={"WIRESUM_CONTROLLER": address}
    )


@pytest.mark.slow
def test_a_server_that_its_controller_cannot_reach_says_so(in_process, alone, monkeypatch):
    from wiresum.softswitch.server import enrolment, summer

    real = summer.Summer.__init__

    def behind_a_firewall(self, *arguments):
        real(self, *arguments)
        self.request.p4runtime_port = closed.getsockname()[1]

    monkeypatch.setattr(summer.Summer, "__init__", behind_a_firewall)
    monkeypatch.setattr(enrolment, "_PROGRAMMING_SECONDS", 1.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = in_process("serve", "--join", env=alone.as_operator())
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot program it at 127.0.0.1" in result.stderr
    assert "WIRESUM_PORTS" in result.stderr
    eventually(lambda: not switches(alone), 5)


@pytest.mark.slow
@needs_machines
@pytest.mark.parametrize(
    ("listen", "network"),
    [
        ("first", {"own_name_is_loopback": True}),
        ("first", {"ipv6": True}),
        ("0.0.0.0", {}),
    ],
    ids=["a name that means loopback there", "a name with only IPv6", "a wildcard"],
)
def test_an_ordinary_user_joins_from_another_machine(listen, network):
    with machines("first", "second", **network) as network:

        def serve(machine, *arguments, **env):
            command = ["wiresum", "serve", *arguments, "--json"]
            with network.start(machine, command, env, stdout=subprocess.PIPE).stdout as output:
                return json.loads(output.readline())

        operator = serve("first", "--listen", f"{listen}:9560")["operator"]
        (server,) = serve("second", "--join", WIRESUM_CONTROLLER=operator)["servers"]
        assert server["name"] == "second"
        assert network.address("second") in server["address"]


@pytest.mark.slow
@pytest.mark.parametrize("sockets", [2, 20, 40, 60])
def test_a_signal_while_it_starts_ends_it_cleanly(wiresum, sockets):
    process = wiresum.start("serve", "--listen", "127.0.0.1:0", "--cores", 16)
    watched = psutil.Process(process.pid)
    eventually(lambda: len(watched.net_connections("all")) > sockets, interval=0.001)
    process.terminate()
    _, log = process.communicate(timeout=30)
    assert process.returncode == 0
    assert "Traceback" not in log
