import os
from dataclasses import replace

import pytest

from support.testbeds import leftovers, private_tmpdir
from wiresum import ControllerError, InputError
from wiresum.controller.topology import load_topology
from wiresum.testbed import FabricOptions, Job, attach, down, find_controller, run_checks, up


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fabric": "cloud"}, "--fabric must be local or mininet"),
        ({"loss": 5}, "--loss must be from 0 to 1"),
        ({"reorder": float("nan")}, "--reorder must be from 0 to 1"),
        ({"mtu": 576}, "--mtu must be from 1,500"),
        ({"slots": -1}, "--slots must be from 0"),
        ({"slots": 0, "memory": 0}, "not both"),
        ({"switch": "bmv2"}, "add --fabric mininet"),
        ({"switch": "bmv2", "fabric": "mininet", "duplicate": 0.1}, "--duplicate needs --switch"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        FabricOptions(**options)


def test_options_fill_in_only_what_the_topology_leaves_open(tmp_path):
    (tmp_path / "t.yaml").write_text(
        "switches: [{name: a, slots: 0}, b]\n"
        "hosts: [{name: h1, switch: a, rate: 5mbit}, {name: h2, switch: b}]\n"
        "links: [{a: a, b: b}]\n"
    )
    topology = FabricOptions(topology=tmp_path / "t.yaml", rate=10**8, memory=999).resolve()
    assert [cable.rate for cable in topology.hosts + topology.links] == [5 * 10**6, 10**8, 10**8]
    assert [(s.slots, s.memory) for s in topology.switches] == [(0, None), (None, 999)]


def test_bmv2_refuses_a_delay_by_its_link():
    star = load_topology("star:1")
    delayed = replace(star, hosts=(replace(star.hosts[0], delay=0.001),))
    with pytest.raises(InputError, match="the delay between h1 and s1 needs --switch embedded"):
        FabricOptions(topology=delayed, fabric="mininet", switch="bmv2").resolve()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"size": 0}, "at least one worker"),
        ({"size": 3}, "3 workers need more than the topology's 2 hosts"),
        ({"hosts": ["h1"]}, "--hosts names 1 hosts for 2 workers"),
        ({"hosts": ["h1", "h9"]}, "no host is named 'h9': the hosts are h1, h2"),
        ({"command": []}, "no command"),
        ({"command": ["no-such-program"]}, "cannot run no-such-program: command not found"),
        ({"command": [__file__]}, "not an executable"),
    ],
)
def test_bad_jobs(fields, message):
    with pytest.raises(InputError, match=message):
        Job(**{"command": ["true"], "size": 2} | fields).check_fits(load_topology("star:2"))


def test_all_that_is_missing_is_named_with_its_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    missing = {check.name for check in run_checks() if not check.ok}
    assert missing >= {"root", "mnexec", "simple_switch_grpc", "p4c-bm2-ss"}
    with pytest.raises(InputError, match=r"needs root.*sudo.*simple_switch_grpc.*p4lang-bmv2"):
        up(FabricOptions(fabric="mininet", switch="bmv2"))


def test_no_fabric():
    with private_tmpdir() as tmpdir:
        address = f"unix:{tmpdir}/gone.sock"
        with pytest.raises(ControllerError, match="wiresum up"):
            find_controller()
        with pytest.raises(ControllerError, match="no controller at"), attach(address):
            pass
        with pytest.raises(ControllerError, match="no fabric"):
            down(address)
        assert not leftovers(tmpdir)
