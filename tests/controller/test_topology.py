import codecs
import json
import re
from collections import Counter
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from wiresum import InputError
from wiresum.common.files import MAX_FILE_BYTES
from wiresum.controller.topology import (
    Link,
    load_topology,
    parse_rate,
    parse_size,
    parse_time,
    write_topology,
)
from wiresum.controller.topology.document import parse_document
from wiresum.controller.topology.resolve import resolve

SAMPLE = """\
version: 1
switches:
  - name: leaf1
    address: 127.0.0.1:9559
    memory: 10MB
  - {name: leaf2, slots: 0}
  - {name: spine, aggregate: false}
hosts:
  - name: h1
    switch: leaf1
    ip: 192.168.7.20
    mac: 02:00:00:00:aa:01
    rate: 100mbit
  - {name: h2, switch: leaf2, delay: 1.5ms}
links:
  - {a: leaf1, a_port: 1, b: spine, rate: 1gbit}
  - {a: leaf2, b: spine, b_port: 7}
"""
AS_JSON = json.dumps(yaml.safe_load(SAMPLE), indent="\t")


def read(content):
    return resolve(parse_document(content.encode() if isinstance(content, str) else content, "t"))


def test_what_a_file_leaves_out_is_assigned():
    topology = read(SAMPLE)
    h1, h2 = topology.hosts
    assert (h1.port, h1.rate, h1.mac) == (2, 100_000_000, "02:00:00:00:aa:01")
    assert (h2.port, h2.delay, str(h2.ip)) == (1, 0.0015, "192.168.7.21")
    assert topology.links == (
        Link(a="leaf1", a_port=1, b="spine", b_port=1, rate=10**9),
        Link(a="leaf2", a_port=2, b="spine", b_port=7),
    )
    assert [(s.memory, s.slots, s.aggregate) for s in topology.switches] == [
        (10**7, None, True),
        (None, 0, True),
        (None, None, False),
    ]


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(codecs.BOM_UTF8 + SAMPLE.encode(), id="byte-order mark"),
        pytest.param(SAMPLE.encode("utf-16"), id="UTF-16"),
        pytest.param(SAMPLE.encode("utf-16-be"), id="UTF-16 unmarked"),
        pytest.param(("# caf\xe9\n" + SAMPLE).encode("latin-1"), id="Latin-1 comment"),
        pytest.param(SAMPLE.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(SAMPLE.replace("  ", "\t"), id="tabs of two"),
        pytest.param(SAMPLE.replace("\n    ", "\n\t"), id="tabs of four"),
        pytest.param(SAMPLE.replace("  - {name: spine", "\t- {name: spine"), id="one tab"),
        pytest.param(SAMPLE.replace("\n    ", "\r\t").replace("\n", "\r"), id="tabs and CR"),
        pytest.param(SAMPLE.replace("  - ", "-\t").replace("    ", "\t"), id="tab after dash"),
        pytest.param(SAMPLE.encode("utf-32"), id="UTF-32"),
        pytest.param(SAMPLE.encode("utf-16-le"), id="UTF-16 unmarked, little-endian"),
        pytest.param(SAMPLE.replace(" ", "\xa0"), id="no-break spaces"),
        pytest.param(SAMPLE.replace("100mbit", "100 Mbps"), id="rate"),
        pytest.param(SAMPLE.replace("02:00:00:00:aa:01", "02-00-00-00-AA-01"), id="Windows MAC"),
        pytest.param(SAMPLE.replace("02:00:00:00:aa:01", "0200.0000.aa01"), id="dotted MAC"),
        pytest.param(SAMPLE.replace("false", "No"), id="no"),
        pytest.param(SAMPLE.replace("version: 1", "---\nmtu:"), id="no version, empty value"),
        pytest.param(SAMPLE.replace("{a: leaf2,", "{<<: {a: leaf2, b: leaf1},"), id="merge key"),
        pytest.param(AS_JSON, id="JSON with tabs"),
        pytest.param("// racks\n" + AS_JSON, id="JSON with a comment"),
        pytest.param(json.dumps(json.loads(AS_JSON), separators=",:"), id="compact JSON"),
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == read(SAMPLE)


@pytest.mark.parametrize("name", ["no", "on", "010", "1.10", "1e3", "2024-01-01", "null", "NULL"])
def test_names_and_macs_stay_as_written(name, tmp_path):
    topology = read(f"switches: [s]\nhosts:\n- name: {name}\n  switch: s\n  mac: 10:20:30:40:50:59")
    assert (topology.hosts[0].name, topology.hosts[0].mac) == (name, "10:20:30:40:50:59")
    write_topology(topology, tmp_path / "t.yaml")
    assert load_topology(tmp_path / "t.yaml") == topology


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate: 100", "rat: 100", "t:13: hosts[0]: unknown key 'rat'; did you mean 'rate'?"),
        ("version: 1", "colour: red", "t:1: unknown key 'colour'; the keys are version, mtu"),
        ("version: 1", "version: 2\nnew: x", "t:1: version: format 2 is newer"),
        ("version: 1", "mtu: 1400", "t:1: mtu: '1400' is not a whole number from 1500"),
        ("version: 1", "service_ip: 192.168.7.20", "t:11: hosts[0].ip: IP address 192.168.7.20 is"),
        ("rate: 100mbit", "name: h3", "t:13: duplicate key 'name', first given on line 9"),
        ("rate: 100mbit", "port: 1", "t:16: links[0].a_port: port 1 of leaf1 is used twice: by h1"),
        (
            "rate: 100mbit",
            "port: 510",
            "t:13: hosts[0].port: '510' is not a whole number from 1 to",
        ),
        ("rate: 100mbit", "rate: 100", "t:13: hosts[0].rate: '100' is not a rate"),
        ("rate: 100mbit", "rate: [1]", "t:13: hosts[0].rate: expected a single value"),
        ("name: h2", "name: leaf1", "t:14: hosts[1].name: the name leaf1 is used twice"),
        ("name: h2", 'name: "\\e[2J"', "t:14: hosts[1].name: '\\x1b[2J' is not a name"),
        ("name: h2, ", "", "t:14: hosts[1]: the key 'name' is missing"),
        (
            "delay: 1.5ms",
            "mac: 02-00-00-00-AA-01",
            "t:14: hosts[1].mac: MAC address 02:00:00:00:aa",
        ),
        ("delay: 1.5ms", "mac: ff-ff-ff-ff-ff-ff", "is not a unicast MAC address"),
        ("192.168.7.20", "192.168.7.256", "t:11: hosts[0].ip: '192.168.7.256' is not an IPv4"),
        ("127.0.0.1:9559", "9559", "t:4: switches[0].address: '9559' is not an address and port"),
        ("slots: 0", "slots: 0, memory: 1MB", "t:6: switches[1]: give 'memory' or 'slots', not"),
        ("switch: leaf2", "switch: Leaf2", "no switch is named Leaf2; did you mean 'leaf2'?"),
        ("a: leaf2", "a: h2", "t:17: links[1].a: no switch is named h2; a host is attached by"),
        ("a: leaf2", "a: spine", "t:17: links[1]: the link joins spine to itself"),
        ("a: leaf2", "a: leaf1", "t:14: hosts[1]: host h2 is cut off"),
        ("hosts:", "  - spare\nhosts:", "t:8: switches[3]: switch spare is cut off"),
        ("links:", "---\nlinks:", "t:16: a second document"),
        ("slots: 0}", "slots: 0", "not valid YAML or JSON"),
        ("  - {name: leaf2", "\t\t\t- {name: leaf2", "the line has a tab, so try spaces"),
        ("1gbit", "2,5gbit", "t:16: '2,5gbit' is ambiguous"),
        ("version: 1", "mtu: 9.000", "t:1: mtu: '9.000' is ambiguous"),
        ("version: 1", "```yaml", ", at '```yaml'"),
        ("h1", "h\x01", "t: not a text file"),
        pytest.param(SAMPLE, "# nothing", "t: the file is empty", id="empty"),
        pytest.param(SAMPLE, "[" * 50 + "]" * 50, "t:1: nested deeper", id="deep"),
        pytest.param(SAMPLE, "hosts: &a [*a]", "t:1: the alias *a has no anchor", id="cycle"),
        pytest.param(
            SAMPLE,
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "more than the limit of 1,000,000 values",
            id="aliases",
        ),
        pytest.param(
            SAMPLE,
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [[[*a{n}]]]\n" for n in range(400)),
            "t:7: nested deeper",
            id="deep aliases",
        ),
    ],
)
def test_a_fault_is_named_with_its_place(old, new, message):
    with pytest.raises(InputError) as raised:
        read(SAMPLE.replace(old, new))
    assert message in str(raised.value)
    assert str(raised.value).isprintable()


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.integers(0, len(SAMPLE)),
    st.integers(0, 12),
    st.text("[]{}:,-*&!|>?'\"<#\n\t\0 a1\xe9", max_size=6),
)
def test_a_damaged_file_loads_or_gets_one_line(start, length, inserted):
    try:
        outcome = read(SAMPLE[:start] + inserted + SAMPLE[start + length :]).hosts[0].name
    except InputError as error:
        outcome = str(error)
    assert outcome.isprintable()


@pytest.mark.parametrize(
    ("source", "hosts", "switches", "links"),
    [
        ("star:509", 509, 1, 0),
        ("leafspine:2,3,4", 12, 5, 6),
        ("Leaf-Spine: 1, 2, 2", 4, 3, 2),
        ("fattree:4", 16, 20, 32),
        ("fattree:16", 1024, 320, 2048),
    ],
)
def test_generators(source, hosts, switches, links):
    topology = load_topology(source)
    assert list(topology.host_by_name) == [f"h{n}" for n in range(1, hosts + 1)]
    assert (len(topology.switches), len(topology.links)) == (switches, links)
    leaves = [list(topology.switch_by_name).index(host.switch) for host in topology.hosts]
    assert leaves == sorted(leaves)
    assert len({host.ip for host in topology.hosts} | {topology.service_ip}) == hosts + 1
    assert len({host.mac for host in topology.hosts} | {topology.service_mac}) == hosts + 1


def test_every_fat_tree_switch_uses_k_ports():
    topology = load_topology("fattree:6")
    ends = [host.switch for host in topology.hosts]
    ends += [name for link in topology.links for name in (link.a, link.b)]
    assert set(Counter(ends).values()) == {6}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("star", "write star:HOSTS"),
        ("star:0", "write star:HOSTS"),
        ("star:510", "from 1 to 509"),
        ("leafspine:2,2", "write leafspine:SPINES,LEAVES,HOSTS_PER_LEAF"),
        ("leafspine:300,2,300", "509 ports"),
        ("leafspine:2,500,500", "the limit is 32,768 hosts"),
        ("fattree:3", "K must be even"),
        ("ring:4", "neither a file nor a generator"),
        ("/", "cannot read /"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(InputError, match=message):
        load_topology(source)


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "t.yaml").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        load_topology(tmp_path / "t.yaml")


@pytest.mark.parametrize(
    ("ips", "subnet"),
    [
        (["10.1.2.17", "10.1.2.18"], "10.1.2.16/29"),
        (["10.1.2.253", "10.1.2.254"], "10.1.2.248/29"),
        (["10.1.2.1", "10.1.2.254"], "10.1.2.0/24"),
    ],
)
def test_the_service_address_is_on_the_smallest_subnet_with_room(ips, subnet):
    hosts = [{"name": ip, "ip": ip, "switch": "s"} for ip in ips]
    topology = read(json.dumps({"switches": ["s"], "hosts": hosts}))
    assert topology.subnet == IPv4Network(subnet)
    assert topology.service_ip in set(topology.subnet.hosts()) - set(map(IPv4Address, ips))


@pytest.mark.parametrize("name", ["t.yaml", "t.json"])
def test_a_written_file_loads_as_the_same_topology(name, tmp_path):
    topology = read(SAMPLE.replace("1.5ms", "7us, gateway: '127.0.0.1:4000'") + "mtu: 9000")
    write_topology(topology, str(tmp_path / name))
    assert load_topology(str(tmp_path / name)) == topology
    assert topology.jumbo


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_rate, "100mbit", 10**8),
        (parse_rate, " 100 Mbps", 10**8),
        (parse_rate, "2.5Gbit/s", 25 * 10**8),
        (parse_rate, "10G", 10**10),
        (parse_rate, "12.5MB/s", 10**8),
        (parse_rate, "1.25 GB/S", 10**10),
        (parse_rate, "1.25 GB / sec", 10**10),
        (parse_rate, "1.25 gigabytes per second", 10**10),
        (parse_rate, "12.5MBps", 10**8),
        (parse_rate, "100 MBPS", 10**8),
        (parse_rate, "100 MBIT/S", 10**8),
        (parse_rate, "100mb/s", 10**8),
        (parse_rate, "941 Mbits/sec", 941 * 10**6),
        (parse_rate, "112 MBytes/sec", 896 * 10**6),
        (parse_rate, "10Gb", 10**10),
        (parse_rate, "10GbE", 10**10),
        (parse_rate, "25GE", 25 * 10**9),
        (parse_rate, "1 GigE", 10**9),
        (parse_rate, "100 MiB/s", 800 * 2**20),
        (parse_rate, "100 Mibit/s", 100 * 2**20),
        (parse_rate, "10 000 Mbps", 10**10),
        (parse_size, "0", 0),
        (parse_size, "512 bytes", 512),
        (parse_size, "2 MBytes", 2 * 10**6),
        (parse_size, "16Mi", 2**24),
        (parse_size, "1_048_576", 2**20),
        (parse_size, "1.024MB", 1_024_000),
        (parse_size, "1.024e3", 1024),
        (parse_time, "1h", 3600),
        (parse_time, "5 sec", 5),
        (parse_time, "2 Minutes", 120),
        (parse_time, "250 usecs", 2.5e-4),
        (parse_time, "1 day", 86_400),
        (parse_size, "10MB", 10**7),
        (parse_size, "16 MiB", 2**24),
        (parse_size, "64k", 2**16),
        (parse_time, "0", 0),
        (parse_time, "50\N{MICRO SIGN}s", 5e-5),
        (parse_time, "1.5 s", 1.5),
    ],
)
def test_units(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_rate, "0mbit"),
        (parse_rate, "-1mbit"),
        (parse_rate, "1,5gbit"),
        (parse_size, "nan"),
        (parse_size, "1e99"),
        (parse_size, "10 mbit"),
        (parse_time, "5"),
        (parse_rate, "10 G/s"),
        (parse_rate, "10E"),
    ],
)
def test_bad_units(parse, text):
    with pytest.raises(InputError, match=text):
        parse(text)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_rate, "1,5gbit"),
        (parse_rate, "10GB"),
        (parse_rate, "100 mib/s"),
        (parse_size, "1,024"),
        (parse_size, "1.024"),
        (parse_time, "5m"),
        (parse_time, "0,5 s"),
    ],
)
def test_ambiguous_units(parse, text):
    with pytest.raises(InputError, match=f"'{text}' is ambiguous: write"):
        parse(text)


@pytest.mark.parametrize("width", [2, 4, 8])
@pytest.mark.parametrize("step", [2, 4])
def test_a_tab_is_as_wide_as_the_indents_need(width, step):
    data = {"jobs": [{"a": "x: [", "matrix": [["0", "1"], ["2", "3"]], "b": {"c": {"d": "e"}}}] * 2}
    text = yaml.safe_dump(json.loads(json.dumps(data)), indent=step)
    tabbed = re.sub(f"(?m)^( {{{width}}})+", lambda run: "\t" * (len(run[0]) // width), text)
    assert parse_document(tabbed.encode(), "t").data == data


@pytest.mark.parametrize("ending", ["", "\t\t\t- x\n"], ids=["good", "bad"])
def test_a_file_with_tabs_is_parsed_once(monkeypatch, ending):
    texts, parse = [], yaml.parse
    monkeypatch.setattr(yaml, "parse", lambda text, **how: texts.append(text) or parse(text, **how))
    with suppress(InputError):
        read(SAMPLE.replace("  ", "\t") + ending)
    assert [text[: len(SAMPLE)] for text in texts] == [SAMPLE]
