"""The commands of docs/network.md, typed by an ordinary user on machines behind a router."""

import re
import subprocess

import pytest

from support.guides import ROOT
from support.machines import NODES, machines, needs_machines, printed
from support.polling import eventually

pytestmark = [needs_machines, pytest.mark.slow, pytest.mark.timeout(600)]

PAGE = (ROOT / "docs/network.md").read_text()
DIRECT, LISTEN, JOIN, SERVED, SLOTS, DOCTOR = re.findall(r"(?s)```sh\n(.*?)```", PAGE)
SPARES = ["spare1", "spare2"]


@pytest.fixture
def network(monkeypatch):
    monkeypatch.chdir(ROOT)
    with machines(*NODES, *SPARES) as network:
        yield network


def places(block):
    place = re.match(r"# On (.*)", block)[1]
    return NODES if place == "each worker" else [place]


def run(network, block):
    """Both streams of all the machines on which the block says to run it."""
    programs = [(name, ["sh", "-ec", f"exec 2>&1\n{block}"], {}) for name in places(block)]
    return "".join(printed(network.run_together(programs, timeout=240)))


def start(network, block):
    """Leaves it running, and returns what it printed once ready."""
    (name,) = places(block)
    log = network.directory / f"{name}.log"
    with log.open("w") as output:
        network.start(name, ["sh", "-ec", block], stdout=output, stderr=subprocess.STDOUT)
    eventually(lambda: "summing on UDP" in log.read_text(), explain=log.read_text)
    return log.read_text()


def accuracy(output):
    (percent,) = re.findall(r"accuracy: ([\d.]+)%", output)
    return float(percent)


def test_ddp_trains_alike_with_nothing_set_up_and_with_one_exported_value(network):
    direct = run(network, DIRECT)
    assert accuracy(direct) > 90
    assert direct.count("no switch is summing") == direct.count("`wiresum serve`") == 1

    banner = start(network, LISTEN)
    workers = re.search(r"export WIRESUM_CONTROLLER=(\S+)", banner)[1]
    file = network.home("spare1") / ".local/state/wiresum/operator-9560"
    assert file.name in banner
    start(network, JOIN.replace("OPERATORS_VALUE", file.read_text().strip()))
    served = run(network, SERVED.replace("WORKERS_VALUE", workers))
    assert accuracy(served) == accuracy(direct)
    assert "no switch is summing" not in served
    assert workers.strip("'").partition("@")[0] not in served
    assert all(network.link_bytes(name)[1] > 200_000 for name in SPARES)

    listing = run(network, SLOTS)
    assert all(name in listing for name in SPARES)
    assert network.fragments() == 0


def test_the_doctor_checks_every_path(network):
    report = " ".join(run(network, DOCTOR).split())
    assert "4 ranks on 4 machines" in report
    assert "ok UDP between machines" in report
