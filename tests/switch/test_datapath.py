"""Tables, counters, groups and registers, seen through frames."""

import random

import pytest

from support.bare_program import bare_program, call, field, number, start
from support.unrelated_programs import FIREWALL, SKETCH, ipv4
from wiresum import InputError
from wiresum.softswitch.entries import (
    Action,
    Between,
    ConstantError,
    Count,
    Entry,
    ExistsError,
    FullError,
    Masked,
    MissingError,
    Prefix,
)

pytestmark = pytest.mark.usefixtures("program_cache")

DENY = Action("deny")


@pytest.fixture
def firewall():
    return start(FIREWALL.document())


def frame(source=0, destination=0, port=0):
    return bytes(12) + b"\x08\x00" + ipv4(source, destination) + port.to_bytes(4)


def forward(port):
    return Action("forward", {"port": port})


def ports(outputs):
    return [port for port, _ in outputs]


def test_longest_prefix_wins_while_routes_come_and_go(firewall):
    rng, table, routes = random.Random(1), firewall.table("routes"), {}
    for _ in range(1500):
        length = rng.randint(0, 32)
        prefix = Prefix(
            (rng.getrandbits(32) & 0x83010181) >> (32 - length) << (32 - length), length
        )
        if routes.pop(prefix, None):
            table.delete({"destination": prefix})
        else:
            routes[prefix] = rng.randrange(2, 500)
            table.insert(Entry({"destination": prefix}, forward(routes[prefix])))
        address = rng.getrandbits(32) & 0x83010181
        covering = [one for one in routes if (one.value ^ address) >> (32 - one.length) == 0]
        expected = routes.get(max(covering, key=lambda one: one.length, default=None), 1)
        assert ports(firewall.process(0, frame(destination=address))) == [expected]
    assert len(table.entries()) == len(routes)


def test_highest_priority_wins_and_counts(firewall):
    table, telnet, odd = (
        firewall.table("access"),
        {"port": Between(23, 25)},
        {"source": Masked(1, 1)},
    )
    table.insert(Entry(telnet, DENY, 1))
    table.insert(Entry(odd, Action("classify", {"class": 1}), 2))
    assert ports(firewall.process(0, frame(source=2, port=25))) == []
    assert ports(firewall.process(0, frame(source=3, port=25))) == [1]
    table.modify(Entry(odd, DENY, 2))
    assert ports(firewall.process(0, frame(source=3))) == []
    assert table.read_counter(odd, 2) == (2, 2 * len(frame()))
    table.write_counter(telnet, 1, Count(5, 6))
    assert table.read_counter(telnet, 1) == (5, 6)


def test_default_action_changes_and_returns(firewall):
    routes = firewall.table("routes")
    routes.set_default(forward(9))
    assert (routes.default, ports(firewall.process(0, frame()))) == (forward(9), [9])
    routes.set_default(None)
    assert (routes.default, ports(firewall.process(0, frame()))) == (forward(1), [1])


def test_groups_are_replaced_and_deleted(firewall):
    firewall.table("routes").set_default(Action("flood", {"group": 65535}))
    firewall.set_group(65535, [(3, 1), (3, 2)])
    assert ports(firewall.process(0, frame())) == [3, 3]
    firewall.set_group(65535, [(4, 1)])
    assert ports(firewall.process(0, frame())) == [4]
    firewall.delete_group(65535)
    assert (firewall.groups, firewall.process(0, frame())) == ({}, [])


def test_indexed_counters(firewall):
    firewall.write_counter("arrivals", 2, Count(10, 100))
    firewall.process(2, bytes(30))
    assert firewall.read_counters("arrivals") == [(0, 0), (0, 0), (11, 130), (0, 0)]
    assert firewall.read_counters("arrivals", 2, 1) == [(11, 130)]


def test_instances_share_nothing():
    first, second, frames = SKETCH.datapath(), SKETCH.datapath(), list(SKETCH.frames(50))
    fresh = [first.process(*arrival) for arrival in frames]
    assert [second.process(*arrival) for arrival in frames] == fresh
    assert [first.process(*arrival) for arrival in frames] != fresh


def test_indexes_out_of_range_change_nothing():
    cells, counter = ({"type": "array", "value": name} for name in ("cells", "counter"))
    ingress = [
        call("register_write", cells, field("index"), number(9)),
        call("register_read", field("value"), cells, field("index")),
        call("count", counter, field("index")),
    ]
    document = bare_program(
        [["index", 32], ["value", 8]],
        ingress,
        register_arrays=[{"name": "cells", "size": 2, "bitwidth": 8}],
        counter_arrays=[{"name": n, "size": 2, "is_direct": False} for n in ("counter", "next")],
    )
    datapath = start(document)
    values = [datapath.process(0, i.to_bytes(4) + b"\5")[0][1][4] for i in (1, 2, 2**32 - 1)]
    assert values == [9, 5, 5]
    assert datapath.read_counters("next") == [(0, 0), (0, 0)]


def test_time_is_given_in_nanoseconds_and_read_in_microseconds():
    ingress, egress = (
        [call("assign", field(name), field(f"{name}_global_timestamp", "standard_metadata"))]
        for name in ("ingress", "egress")
    )
    datapath = start(bare_program([["ingress", 8], ["egress", 8]], ingress, egress))
    assert datapath.process(0, bytes(2), now_ns=7999) == [(0, b"\7\7")]


def test_parser_that_never_ends_times_out():
    error = field("parser_error", "standard_metadata")
    port = field("egress_spec", "standard_metadata")
    document = bare_program([["byte", 8]], [call("assign", port, error)])
    state = document["parsers"][0]["parse_states"][0]
    state.update(parser_ops=[], transitions=[{"type": "default", "next_state": "start"}])
    assert start(document).process(0, b"a") == [(dict(document["errors"])["ParserTimeout"], b"a")]


@pytest.mark.parametrize(
    ("table", "entry", "error", "cause"),
    [
        ("nothing", Entry({}, DENY), MissingError, "no table nothing"),
        ("routes", Entry({"colour": 1}, forward(1)), InputError, "no key colour"),
        ("routes", Entry({}, DENY), InputError, "no action deny"),
        ("routes", Entry({}, Action("forward")), InputError, "needs the parameter port"),
        ("routes", Entry({}, forward(512)), InputError, "9 bits, not 512"),
        ("routes", Entry({}, forward(1), 4), InputError, "no priority"),
        ("routes", Entry({"destination": Prefix(0, 33)}, forward(1)), InputError, "32-bit lpm"),
        ("routes", Entry({"destination": Masked(0, 1)}, forward(1)), InputError, "32-bit lpm"),
        ("routes", Entry({"destination": -1}, forward(1)), InputError, "32 bits, not -1"),
        ("routes6", Entry({}, forward(1)), InputError, "side needs a value"),
        ("access", Entry({}, DENY), InputError, "priority above 0"),
        ("access", Entry({"port": Between(2, 1)}, DENY, 1), InputError, "empty"),
        ("tagging", Entry({"tagged": 1}, Action("untag"), 1), ConstantError, "const"),
    ],
)
def test_bad_entry_is_named_and_changes_nothing(firewall, table, entry, error, cause):
    before = firewall.process(0, frame())
    with pytest.raises(error, match=cause):
        firewall.table(table).insert(entry)
    assert firewall.process(0, frame()) == before


def test_entry_exists_is_missing_or_does_not_fit(firewall):
    table = firewall.table("access")
    for priority in range(1, 33):
        table.insert(Entry({}, DENY, priority))
    with pytest.raises(ExistsError):
        table.insert(Entry({}, DENY, 1))
    with pytest.raises(FullError, match="32"):
        table.insert(Entry({}, DENY, 33))
    with pytest.raises(MissingError):
        table.modify(Entry({}, DENY, 33))


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda switch: switch.table("tagging").set_default(None), "const"),
        (lambda switch: switch.table("routes").read_counter({}), "no direct counter"),
        (lambda switch: switch.read_counters("arrivals", 3, 2), "4 cells"),
        (lambda switch: switch.read_counters("hits"), "no indexed counter"),
        (lambda switch: switch.write_counter("arrivals", -1, Count(0, 0)), "4 cells"),
        (lambda switch: switch.set_group(0, []), "group 0"),
        (lambda switch: switch.set_group(1, [(1, 1), (1, 1)]), "twice"),
        (lambda switch: switch.set_group(1, [(512, 1)]), "port"),
        (lambda switch: switch.delete_group(1), "no multicast group 1"),
    ],
)
def test_other_misuse_is_named(firewall, misuse, cause):
    with pytest.raises(InputError, match=cause):
        misuse(firewall)
