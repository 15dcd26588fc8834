"""TLS, tokens and limits, against a real controller and a real switch on loopback."""

import asyncio
import contextlib
import shutil
import subprocess
from pathlib import Path

import finsy
import grpc
import pytest
from grpc.aio._call import StreamStreamCall

from support.command import Command
from wiresum import ControllerError, InputError, p4
from wiresum.controller.client import Client
from wiresum.controller.drivers.connection import Connection, SwitchAccess
from wiresum.controller.drivers.election import PrimaryWatch
from wiresum.controller.server import rate_limit
from wiresum.controller.topology import Switch
from wiresum.joining import Settings, join
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc import serving
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.rpc.credentials import read_authority, read_identity, read_token
from wiresum.rpc.limits import PROTOCOL
from wiresum.rpc.serving import Security, check_listen_address
from wiresum.softswitch import daemon
from wiresum.softswitch.config import SwitchConfig

WORKER, OPERATOR, SWITCH, WRONG = (f"{n}-0123456789abcdef" for n in ("wo", "op", "sw", "no"))
TOPOLOGY = """
switches: [{name: s1, address: 'unix:absent.sock'}]
service_ip: 127.0.0.3
hosts: [{name: here, ip: 127.0.0.2, switch: s1}]
"""


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("keys")
    for name in ("ours", "other"):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        command += f" -keyout {name}.key -out {name}.crt"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def controller(keys):
    with Command() as wiresum:
        (wiresum.folder / "t.yaml").write_text(TOPOLOGY)
        (wiresum.folder / "token").write_text(f"{OPERATOR}\n")
        process = wiresum.start(
            *("controller", "--topology", "t.yaml", "--listen", "127.0.0.1:0"),
            *("--tls-cert", keys / "ours.crt", "--tls-key", keys / "ours.key"),
            *("--operator-token-file", "token"),
            env={"WIRESUM_WORKER_TOKEN": WORKER},
        )
        yield process.stdout.readline().split()[-1]
        assert "another controller is using" in wiresum.refusal(
            "controller", "--topology", "t.yaml", "--listen", "127.0.0.1:0"
        )
        process.terminate()
        assert "0123456789abcdef" not in "".join(process.communicate(timeout=60))


@pytest.fixture
def present(keys, monkeypatch):
    def set_environment(token, authority="ours.crt"):
        monkeypatch.setenv("WIRESUM_TOKEN", token)
        monkeypatch.setenv("WIRESUM_TLS_CA", authority and str(keys / authority))

    return set_environment


@pytest.mark.parametrize(
    ("token", "authority", "error", "cause"),
    [
        ("", "ours.crt", InputError, "the token is missing or wrong"),
        (WRONG, "ours.crt", InputError, "the token is missing or wrong"),
        (WORKER, "ours.crt", InputError, "needs the operator's token"),
        (OPERATOR, "other.crt", ControllerError, "not signed by WIRESUM_TLS_CA"),
        (OPERATOR, "", ControllerError, "if it uses TLS, set WIRESUM_TLS_CA"),
    ],
)
def test_an_operator_needs_tls_and_the_token(controller, present, token, authority, error, cause):
    present(token, authority)
    with Client(controller) as client, pytest.raises(error, match=cause):
        client.jobs()


def test_a_join_needs_a_token(controller, present):
    present(WRONG)
    with pytest.raises(InputError, match="the token is missing or wrong"):
        join(Settings(controller=controller, job="job", rank=0, size=1, timeout=60))


@pytest.mark.parametrize("name", ["mine", "'); DROP TABLE jobs; -- [red]$(id)"])
def test_only_a_rank_itself_can_renew_or_leave(controller, present, name):
    present(OPERATOR)
    operator = Client(controller)
    present(WORKER)
    with operator, open_channel(controller) as channel:
        stub = ControllerStub(channel)
        terms = {"job": name, "size": 1, "host": "here", "udp_port": 9, "protocol": PROTOCOL}
        updates = stub.Join(pb.JoinRequest(key=b"key", **terms))
        next(updates)
        (job,) = operator.jobs()
        assert job.name == name
        for call in (stub.Renew, stub.Leave, lambda lease: next(stub.Resume(lease))):
            with pytest.raises(grpc.RpcError, match="belongs to another process"):
                call(pb.Lease(epoch=job.epoch, key=b"guess"))
        assert operator.jobs()[0].ranks[0].state == "live"
        stub.Leave(pb.Lease(epoch=job.epoch, key=b"key"))
        assert operator.jobs() == []


def test_an_oversized_request_is_refused(controller, present):
    present(OPERATOR)
    with open_channel(controller) as channel, pytest.raises(grpc.RpcError, match="larger than max"):
        ControllerStub(channel).GetTree(pb.JobName(job="x" * 1_100_000))


@pytest.mark.parametrize(
    ("authority", "token", "cause"),
    [
        ("ours.crt", SWITCH, None),
        ("ours.crt", WRONG, "refuses the controller's switch token"),
        ("ours.crt", None, "refuses the controller's switch token"),
        ("other.crt", SWITCH, "not signed by --switch-ca"),
        (None, None, "if it uses TLS, set --switch-ca"),
    ],
)
@pytest.mark.parametrize("write_delay", [0, 0.1], ids=["prompt", "refused before it writes"])
def test_a_switch_needs_tls_and_its_token(keys, monkeypatch, write_delay, authority, token, cause):
    write = StreamStreamCall.write

    async def write_late(stream, message):
        await asyncio.sleep(write_delay)
        await write(stream, message)

    if write_delay:
        monkeypatch.setattr(StreamStreamCall, "write", write_late)
    security = Security(identity=read_identity(keys / "ours.crt", keys / "ours.key"), token=SWITCH)
    access = SwitchAccess(authority and read_authority(keys / authority), token)
    schema = finsy.P4Schema(p4.STANDARD.p4info_path, p4.STANDARD.json_path)

    async def connect():
        config = SwitchConfig(name="s", ports=(), address="127.0.0.1:0")
        async with daemon.running([config], security) as switches:
            connection = Connection(Switch(name="s", address=switches["s"].address), schema, access)
            try:
                await connection.open(PrimaryWatch())
                return await connection.read_entries()
            finally:
                await connection.close()

    with pytest.raises(ControllerError, match=cause) if cause else contextlib.nullcontext():
        assert asyncio.run(connect()) == frozenset()


@pytest.mark.parametrize(
    ("security", "cause"),
    [
        (Security(), "needs TLS and a token, or --insecure"),
        (Security(identity=(b"", b"")), "needs TLS and a token, or --insecure"),
        (Security(token=OPERATOR), "a token needs TLS"),
        (Security(token=OPERATOR, insecure=True), "a token needs TLS"),
        (Security(insecure=True), None),
        (Security(identity=(b"", b""), token=OPERATOR), None),
    ],
)
def test_what_listening_beyond_loopback_needs(monkeypatch, security, cause):
    monkeypatch.setattr(serving, "is_local", lambda address: False)
    with pytest.raises(InputError, match=cause) if cause else contextlib.nullcontext():
        check_listen_address("127.0.0.1:0", security)
    assert OPERATOR not in repr(security)


def test_a_token_never_travels_in_the_clear(present, monkeypatch):
    present(WORKER, "")
    monkeypatch.setattr("wiresum.rpc.channel.is_local", lambda address: False)
    with pytest.raises(InputError, match="only over TLS"):
        open_channel("127.0.0.1:0")


@pytest.mark.parametrize("secret", ["sesame", "open sesame 0123456789", "sésame" * 4])
def test_a_bad_token_is_refused_without_being_shown(monkeypatch, secret):
    monkeypatch.setenv("TOKEN", secret)
    for file in (None, Path(secret)):
        with pytest.raises(InputError, match="TOKEN") as refusal:
            read_token("TOKEN", file)
        assert secret not in str(refusal.value)


@pytest.mark.parametrize(
    ("certificate", "key", "cause"),
    [
        ("ours.crt", None, "both --tls-cert and --tls-key"),
        ("ours.crt", "other.key", "other.key is not the unencrypted PEM key of"),
        ("ours.key", "ours.key", "holds no PEM certificate"),
        ("absent.crt", "ours.key", "No such file"),
    ],
)
def test_bad_certificates(keys, certificate, key, cause):
    with pytest.raises(InputError, match=cause):
        read_identity(keys / certificate, key and keys / key)


def test_a_flood_is_refused_for_its_sender_alone_and_only_for_a_while():
    limit = rate_limit.RateLimit()
    for _ in range(rate_limit.BURST - 1):
        limit.admit("noisy", 0)
    with pytest.raises(rate_limit.TooManyCallsError):
        [limit.admit("noisy", 0) for _ in range(2)]
    limit.admit("quiet", 0)
    limit.admit("noisy", 0.01)
