import os
import socket
import subprocess
import sys
from collections import defaultdict

import pytest
import typer

from support.stock_buffers import build_stock_buffers
from wiresum.cli.app import app

COMMANDS = list(typer.main.get_command(app).commands)
CLUSTER = """
switches: [{name: s1, address: "unix:/no-such-folder/s1.sock"}]
hosts: [{name: a, switch: s1, port: 1}, {name: b, switch: s1, port: 2}]
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name):
    example = typer.main.get_command(app).commands[name].help.partition("Example:")[2]
    assert f"wiresum {name}" in example


def options():
    for name, command in typer.main.get_command(app).commands.items():
        yield from ((name, each) for each in command.params if each.param_type_name == "option")


def test_every_option_says_what_it_is_for():
    bare = [(name, o.name) for name, o in options() if not (o.help or "").partition("[")[0]]
    assert bare == []


def test_a_flag_takes_the_same_kind_of_value_everywhere():
    kinds = defaultdict(set)
    for _, option in options():
        kind = option.metavar or ""
        kinds[max(option.opts, key=len)].add(kind.removesuffix(",..."))
    # A daemon's topology must be a file, since only a file has the switches' addresses.
    assert {flag: kind for flag, kind in kinds.items() if len(kind) > 1} == {
        "--topology": {"SPEC", "FILE"}
    }


def test_a_short_flag_stands_for_one_long_flag():
    meanings = defaultdict(set)
    for name, option in options():
        # bench has the short flags of nccl-tests.
        for short in (flag for flag in option.opts if len(flag) == 2 and name != "bench"):
            meanings[short].add(max(option.opts, key=len))
    assert meanings["-n"] == {"--workers"}
    assert all(len(meaning) == 1 for meaning in meanings.values())


def test_no_arguments_lists_the_commands(in_process):
    listed = in_process.output().partition("Commands:\n")[2]
    assert [line.split()[0] for line in listed.splitlines()] == COMMANDS


def test_version(wiresum):
    assert wiresum.output("--version").startswith("wiresum ")


def test_help_loads_nothing_slow():
    program = "import sys, wiresum.cli; wiresum.cli.main(['run', '-h']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"finsy", "networkx", "rich", "wiresum.testbed"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rnu", "'run'"),
        ("demo --colour", "--colour"),
        ("demo --fabric cloud", "--fabric"),
        ("demo --rate 100", "--rate"),
        ("demo --loss 2", "loss"),
        ("demo --topology ring:4", "ring:4"),
        ("up --memory 1MB --slots 2", "slots"),
        ("run -n 2", "CMD"),
        ("run -n 0 -- true", "-n"),
        ("run -n 5 --topology star:4 -- true", "4 hosts"),
        ("run -n 2 --hosts h1,h9 -- true", "h9"),
        ("run -n 2 -- no-such-program", "no-such-program"),
        ("run -n 2 train.py", "-- python train.py"),
        ("demo --loss 1%", "such as 0.01"),
        ("priority job -1", "from 0 to"),
        ("jobs", "wiresum up"),
        ("top --interval 5us", "from 100ms"),
        ("top --interval 500ms", "wiresum up"),
        ("bench --congestion reno -N 5", "takes only"),
        ("down", "wiresum up"),
        ("controller --topology absent.yaml", "absent.yaml"),
        ("switch s9 --topology cluster.yaml", "no switch 's9'"),
        ("switch s1 --topology cluster.yaml --port 1=x", "--port 2=INTERFACE"),
        ("switch s1 --topology cluster.yaml --port 3=x", "nothing to port 3"),
        ("switch s1 --topology cluster.yaml --port eth1", "N=INTERFACE"),
        ("switch s1 --topology cluster.yaml --port 1=x --port 1=y", "port 1 twice"),
    ],
)
def test_bad_input_is_one_line_that_names_the_cause(in_process, arguments, cause):
    (in_process.folder / "cluster.yaml").write_text(CLUSTER)
    assert cause in in_process.refusal(*arguments.split())
    assert in_process.files_left() == []


@pytest.mark.parametrize("arguments", ["slots", "down", "run -n 1 -- true"])
def test_no_controller_at_the_address(wiresum, arguments):
    address = f"unix:{wiresum.folder}/absent.sock"
    line = wiresum.refusal(*arguments.split(), env={"WIRESUM_CONTROLLER": address})
    assert address in line
    assert "unset WIRESUM_CONTROLLER" in line


def test_a_port_in_use(wiresum):
    (wiresum.folder / "cluster.yaml").write_text(CLUSTER)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = wiresum.refusal("controller", "--topology", "cluster.yaml", "--listen", address)
    assert address in line
    assert "in use" in line


@pytest.mark.parametrize("arguments", ["--help", "doctor", "doctor --json"])
def test_a_closed_pipe_is_quiet(wiresum, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    result = wiresum(*arguments.split(), stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


def test_a_missing_stdout_is_no_error(wiresum):
    result = wiresum("doctor", prefix=["sh", "-c", 'exec "$@" >&-', "sh"])
    assert (result.returncode, result.stderr) == (0, "")


def test_doctor_says_how_to_get_what_is_missing(in_process):
    bare = {"PATH": str(in_process.folder)}
    missing = [check for check in in_process.json("doctor", env=bare)["checks"] if not check["ok"]]
    text = in_process.output("doctor", env=bare)
    assert all(check["remedy"] and check["remedy"] in text for check in missing)
    assert all(tool in str(missing) for tool in ("mnexec", "simple_switch_grpc", "p4c"))


def test_doctor_names_the_cap_on_socket_buffers(wiresum):
    text = wiresum.output("doctor", env={"LD_PRELOAD": build_stock_buffers(wiresum.folder)})
    assert "caps them at 212,992 bytes" in text
    assert "sysctl -w net.core.rmem_max=4194304" in text


def test_bmv2_not_installed(in_process):
    arguments = ["demo", "--fabric", "mininet", "--switch", "bmv2"]
    assert "simple_switch_grpc" in in_process.refusal(
        *arguments, env={"PATH": str(in_process.folder)}
    )


@pytest.mark.skipif(os.geteuid() == 0, reason="needs a user who is not root")
def test_mininet_without_root(in_process):
    assert "root" in in_process.refusal("up", "--fabric", "mininet")
