"""Starting and stopping the embedded switch, and outside clients."""

import contextlib
import os
import signal
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from support.p4client import TIMEOUT, Client
from support.panel import Panel, frame, open_tunnel
from support.switches import start_switch
from wiresum import InputError
from wiresum.p4 import STANDARD
from wiresum.softswitch.config import Edge, Interface, Port, Shaping, SwitchConfig, decode, encode
from wiresum.softswitch.launch import SwitchProcess

SHELL_PYTHON = Path(__file__).parents[2] / ".venv-p4sh/bin/python"
BARE = SwitchConfig(name="panel", ports=(), address="127.0.0.1:0")
EDGE = Edge(
    fd=0,
    host_mac="02:00:00:00:00:01",
    host_ip="10.0.0.1",
    destination_mac="02:00:00:00:00:02",
    destination_ip="10.0.0.2",
    destination_port=9,
)


def refusal(config, **options):
    with SwitchProcess([config], **options) as process, pytest.raises(InputError) as caught:
        process.wait_ready()
    return str(caught.value)


def test_a_configuration_survives_its_encoding():
    ports = (Port(1, Interface("eth0"), egress=Shaping(rate=1e8)), Port(2, EDGE))
    configs = [BARE, replace(BARE, name="other", ports=ports, seed=5)]
    assert decode(encode(configs)) == configs


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Shaping(loss=1.5), "loss must be from 0 to 1"),
        (lambda: Shaping(rate=float("nan")), "rate must be"),
        (lambda: Port(511, EDGE), "number must be"),
        (lambda: replace(BARE, mtu=10), "MTU must be"),
        (lambda: replace(BARE, ports=(Port(510, EDGE),)), "port 510 twice"),
        (lambda: replace(BARE, ports=tuple(Port(n, Interface("a")) for n in (1, 2))), "a twice"),
        (lambda: decode('{"version": 2}'), "version is 2"),
        (lambda: decode("[]"), "not valid"),
    ],
)
def test_a_bad_configuration_is_named(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ports": (Port(3, Interface("absent0")),)}, "port 3: there is no interface"),
        ({"address": "nonsense"}, "unix:PATH or HOST:PORT"),
        ({"address": "0.0.0.0:0"}, "needs TLS and a token, or --insecure"),
        ({"address": "unix:/absent/p4"}, "No such file"),
    ],
)
def test_a_switch_says_why_it_cannot_start(change, cause):
    assert cause in refusal(replace(BARE, **change))


def test_an_interface_needs_root():
    prefix = ["setpriv", "--bounding-set", "-net_raw"] if os.geteuid() == 0 else []
    assert "needs root" in refusal(replace(BARE, ports=(Port(1, Interface("lo")),)), prefix=prefix)


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_an_address_in_use_is_left_to_its_owner(tmp_path, family):
    where = ("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "p4")
    with socket.socket(family) as owner, socket.socket(family) as caller:
        owner.bind(where)
        owner.listen()
        name = owner.getsockname()
        address = f"127.0.0.1:{name[1]}" if family == socket.AF_INET else f"unix:{name}"
        assert "it is in use" in refusal(replace(BARE, address=address))
        caller.connect(name)


def test_a_file_at_the_socket_s_path_is_kept(tmp_path):
    (tmp_path / "notes").write_text("kept")
    assert "it is in use" in refusal(replace(BARE, address=f"unix:{tmp_path}/notes"))
    assert (tmp_path / "notes").read_text() == "kept"


@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "parent gone"])
def test_switches_stop_cleanly_with_controllers_connected(tmp_path, capfd, how):
    configs = [replace(BARE, name=name, address=f"unix:{tmp_path}/{name}") for name in "abc"]
    with SwitchProcess(configs) as process, contextlib.ExitStack() as stack:
        for address in process.wait_ready().values():
            stack.enter_context(contextlib.closing(Client(address))).receive()
        if how == "parent gone":
            process.process.stdin.close()
        else:
            process.process.send_signal(signal.Signals[how])
        assert process.process.wait(TIMEOUT) == 0
    assert list(tmp_path.iterdir()) == []
    assert capfd.readouterr().err == ""


def test_a_killed_switch_returns_at_the_same_addresses(tmp_path):
    with contextlib.ExitStack() as stack:
        tunnel, peer = open_tunnel(stack)
        config = replace(BARE, ports=(Port(1, tunnel),), address=f"unix:{tmp_path}/p4")
        for life in range(2):
            with SwitchProcess([config]) as process, contextlib.closing(Panel(process)) as panel:
                panel.wire(1, 1)
                peer.send(frame(life))
                assert peer.recv(99) == frame(life)
                process.process.kill()


SHELL_SESSION = """
import sys
import p4runtime_sh.shell as sh

sh.setup(device_id=1, grpc_addr=sys.argv[1], election_id=(1, 0), verbose=False)
print("tables", *sorted(table.name for table in sh.P4Objects(sh.P4Type.table)))
entry = sh.TableEntry("routes")(action="to_switch")
entry.match["destination"] = "10.1.0.0/16"
entry.action["port"] = "2"
entry.insert()
cell = sh.CounterEntry("port_received")
cell.index = 3
(found,) = cell.read()
print("counter", found.packet_count, found.byte_count)
sh.teardown()
"""


@pytest.mark.skipif(not SHELL_PYTHON.exists(), reason="p4runtime-shell is not in .venv-p4sh")
def test_p4runtime_shell_lists_tables_writes_an_entry_and_reads_a_counter():
    with start_switch("embedded") as switch:
        switch.load(STANDARD.json_path.read_text(), STANDARD.p4info_path.read_text())
        switch.send(3, frame(length=100))
        command = [SHELL_PYTHON, "-I", "-c", SHELL_SESSION, switch.address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode == 0, done.stderr
        names = sorted(table.preamble.name for table in switch.p4info.tables)
        assert {" ".join(["tables", *names]), "counter 1 100"} <= set(done.stdout.splitlines())
        route = switch.entry("routes", {"destination": (0x0A010000, 16)}, "to_switch", {"port": 2})
        assert switch.read(switch.entry("routes")) == [route]
