"""Controllers' values, the credentials behind them, and the addresses and ports that ranks use."""

import asyncio
import base64
import contextlib
import hashlib
import json
import logging
import socket
import ssl
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import wiresum
from support.in_process import InProcess
from wiresum import ControllerError, InputError
from wiresum._job.settings import Settings
from wiresum.controller.client import Client
from wiresum.rpc import access, identity, interfaces, peers, serving
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc import controller_pb2_grpc as services
from wiresum.rpc.contact import make_contact

CREDENTIALS = identity.Credentials()
VALUE = CREDENTIALS.worker_value("127.0.0.1:9560")
SECRET = VALUE.removeprefix("wiresum://").partition("@")[0]


def has_ipv6_loopback():
    return any("::1" in ips for ips in interfaces.own_addresses().values())


def shows_secret(text):
    return any(SECRET[start : start + 12] in text for start in range(len(SECRET) - 11))


class Fabric(services.ControllerServicer):
    calls = 0

    async def GetFabric(self, request, context):  # noqa: N802
        self.calls += 1
        return pb.Fabric(routed=True)


@contextlib.contextmanager
def listening(address, security=CREDENTIALS.security):
    loop, service = asyncio.new_event_loop(), Fabric()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def start():
        server, service.address = serving.listen(address, security, [], ["GetFabric"])
        services.add_ControllerServicer_to_server(service, server)
        await server.start()
        return server

    with contextlib.ExitStack() as stack:
        stack.callback(loop.close)
        stack.callback(thread.join)
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        server = asyncio.run_coroutine_threadsafe(start(), loop).result(30)
        stack.callback(lambda: asyncio.run_coroutine_threadsafe(server.stop(0), loop).result(30))
        yield service


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_a_value_is_all_that_a_client_needs(host):
    if host == "[::1]" and not has_ipv6_loopback():
        pytest.skip("needs IPv6")
    with listening(f"{host}:0") as service:
        value = CREDENTIALS.worker_value(service.address)
        with Client(f'\ufeff "{value}"\r\n') as client:
            assert client.fabric().routed
            with pytest.raises(InputError, match="operator's value"):
                client.jobs()
        datagrams, peer = peers.bind_datagrams(value)
    with datagrams:
        address = peers.address_of(peer, value)
        target = socket.inet_ntop(socket.AF_INET6, address[:16]), int.from_bytes(address[16:])
        assert datagrams.getsockname()[1] == target[1]
        assert target[0] == ("::1" if host == "[::1]" else "::ffff:127.0.0.1")


def test_the_first_address_to_answer_with_the_right_certificate_is_taken():
    impostor = serving.Security(identity=identity.make_identity())
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        socket.socket() as closed,
        listening("127.0.0.1:0", impostor) as wrong,
        listening("127.0.0.1:0") as right,
    ):
        closed.bind(("127.0.0.1", 0))
        parts = access.parse(CREDENTIALS.worker_value(right.address))
        other = access.parse(CREDENTIALS.worker_value(wrong.address)).addresses[0]
        bad = (silent.getsockname(), closed.getsockname(), other)
        started = time.monotonic()
        with Client(replace(parts, addresses=bad + parts.addresses).value) as client:
            client.fabric()
        assert time.monotonic() - started < 5
        with pytest.raises(ControllerError) as failure:
            make_contact(replace(parts, addresses=bad), timeout=0.7)
        assert (right.calls, wrong.calls) == (1, 0)
    for cause in ("nothing listens", "has another certificate", "nothing answered in 0.7 s"):
        assert cause in str(failure.value)


MALFORMED = {
    "no scheme": VALUE.removeprefix("wiresum://"),
    "another scheme": VALUE.replace("wiresum", "https"),
    "a whole command": f"export WIRESUM_CONTROLLER={VALUE}",
    "no address": f"wiresum://{SECRET}",
    "the secret alone": SECRET,
    "the secret as a host": f"{SECRET}:9560",
    "no at sign": VALUE.replace("@", ""),
    "cut short": VALUE.replace(SECRET, SECRET[:-1]),
    "wrapped": VALUE.replace(SECRET, f"{SECRET[:30]}\n{SECRET[30:]}"),
    "twice": VALUE * 2,
    "twice with a comma": f"{VALUE},{VALUE}",
    "swapped": f"wiresum://127.0.0.1:9560@{SECRET}",
    "no port": VALUE.removesuffix(":9560"),
    "port 0": VALUE.replace(":9560", ":0"),
    "bare IPv6": VALUE.replace("127.0.0.1", "::1"),
    "bad IPv6": VALUE.replace("127.0.0.1", "[1:2]"),
    "as a path": f"unix:{VALUE}",
}


@pytest.mark.parametrize("value", MALFORMED.values(), ids=list(MALFORMED))
def test_a_malformed_value_is_refused_without_its_secret(value):
    with pytest.raises(InputError, match="controller's value") as failure:
        wiresum.init(rank=0, size=1, controller=value, timeout=5)
    assert not shows_secret("".join(traceback.format_exception(failure.value)))
    assert not shows_secret(repr(Settings("job", 0, 1, value, 1.0)))


@pytest.fixture
def unreachable():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield CREDENTIALS.worker_value(f"127.0.0.1:{closed.getsockname()[1]}")


def test_a_named_controller_that_is_down_is_an_error(unreachable, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(
        ControllerError, match=r"^no controller at 127\.0\.0\.1:\d+: nothing"
    ) as bad:
        wiresum.init(rank=0, size=1, controller=unreachable)
    assert "or unset that" in str(bad.value)
    assert not shows_secret(str(bad.value) + caplog.text + repr(access.parse(unreachable)))


@pytest.mark.parametrize(
    "arguments",
    [
        "jobs",
        "down",
        "run -n 1 -- true",
        "serve --join",
        "serve --join VALUE",
        "serve --listen VALUE",
        "controller --topology star:1 --listen VALUE",
        "controller --topology VALUE",
    ],
)
def test_no_command_shows_a_value(unreachable, arguments):
    words = arguments.replace("VALUE", unreachable).split()
    with InProcess() as command:
        result = command(*words, env={"WIRESUM_CONTROLLER": unreachable})
    assert result.returncode in (1, 2)
    assert result.stderr
    assert not shows_secret(result.stdout + result.stderr)


def test_version_1_of_the_credentials_and_the_layout_of_a_value(tmp_path):
    key, certificate = map(bytes.decode, identity.make_identity())
    tokens = {"operator_token": "8" * 32, "worker_token": "0" * 32}
    file = tmp_path / "credentials.json"
    file.touch(0o600)
    file.write_text(json.dumps({"version": 1, "key": key, "certificate": certificate, **tokens}))
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).digest()
    secret = base64.urlsafe_b64encode(b"\x88" * 16 + fingerprint).decode()
    value = identity.keep_credentials(tmp_path).operator_value("[fd00::7]:9560")
    assert value == f"wiresum://{secret}@[fd00::7]:9560"


def test_credentials_are_made_once_even_in_a_race_and_are_private(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        made = set(pool.map(identity.keep_credentials, [tmp_path / "state"] * 4))
    (file,) = (tmp_path / "state").iterdir()
    assert (len(made), file.stat().st_mode & 0o777) == (1, 0o600)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert {identity.keep_credentials(file.parent)} == made
    file.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        identity.keep_credentials(file.parent)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "has version 2"),
        ({"version": True}, "has no whole number for its version"),
        ({"worker_token": "short"}, "worker_token is missing or damaged"),
        ({"key": None}, "the key or the certificate"),
        ({"key": identity.make_identity()[0].decode()}, "the key or the certificate"),
    ],
    ids=["newer", "unversioned", "token", "no key", "another key"],
)
def test_damaged_credentials_are_refused_and_left_alone(tmp_path, change, cause):
    identity.keep_credentials(tmp_path)
    file = tmp_path / identity.FILE_NAME
    file.write_text(damaged := json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        identity.keep_credentials(tmp_path)
    assert file.read_text() == damaged


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("WIRESUM_PORTS", "9-8", "rising range"),
        ("WIRESUM_PORTS", "0-9", "rising range"),
        ("WIRESUM_PORTS", "1-65536", "rising range"),
        ("WIRESUM_INTERFACE", "nosuch0", r"no running interface .* lo \(127\.0\.0\.1"),
        ("WIRESUM_INTERFACE", "198.51.100.77", "no such address"),
    ],
)
def test_bad_ports_and_interfaces_are_named(monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=f"{variable}.*{cause}"):
        peers.bind_datagrams("127.0.0.1:9560")


def test_a_full_range_of_ports_is_named(monkeypatch):
    with interfaces.bind(socket.SOCK_DGRAM, "127.0.0.1") as taken:
        monkeypatch.setenv("WIRESUM_PORTS", str(taken.getsockname()[1]))
        with pytest.raises(InputError, match="no free UDP port in WIRESUM_PORTS"):
            peers.bind_datagrams("127.0.0.1:9560")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("WIRESUM_PORTS", str(taken.getsockname()[1]))
        with pytest.raises(InputError, match="no free TCP port in"), listening("127.0.0.1:0"):
            pass
