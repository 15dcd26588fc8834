"""The tunnels' C alone, under sanitizers. tunnel_trials.c checks each packet and each refusal."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NATIVE = ROOT / "hostlib/wiresum/native"
# From the reference implementation, whose key and messages are the bytes 0, 1, 2 and so on.
SIPHASH_VECTORS = {0: 0x726FDB47DD0E0E31, 8: 0x93F5F5799A932462, 16: 0x3F2ACC7F57C29BDB}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    program = tmp_path_factory.mktemp("tunnels") / "trials"
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Werror"]
    flags += ["-I", NATIVE, "-I", ROOT / "switch/wiresum/softswitch/native"]
    parts = ("tunnels", "fragments", "path_mtu", "siphash", "packet", "check")
    sources = [
        Path(__file__).with_name("tunnel_trials.c"),
        *(NATIVE / f"wire/{p}.c" for p in parts),
    ]
    subprocess.run(["cc", *flags, *sources, "-o", program], check=True)

    def run(name, *numbers, seed=0, mtu=0, ip=4, given=b""):
        command = [program, name, *map(str, (seed, mtu, ip, *numbers))]
        return list(map(int, subprocess.check_output(command, input=given, timeout=60).split()))

    return run


@pytest.mark.parametrize(("length", "tag"), SIPHASH_VECTORS.items())
def test_siphash_gives_the_published_tags(trial, length, tag):
    assert trial("siphash", given=bytes([*range(16), *range(length)])) == [tag]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("length", [8, 24, 248])
def test_siphash_agrees_with_openssl(trial, length):
    given = random.Random(length).randbytes(16 + length)
    command = ["openssl", "mac", "-macopt", f"hexkey:{given[:16].hex()}", "-macopt", "size:8"]
    tag = subprocess.check_output([*command, "-binary", "SIPHASH"], input=given[16:], timeout=60)
    assert trial("siphash", given=given) == [int.from_bytes(tag, "little")]


# Near 1,513 a datagram begins to hold a whole packet, and near 2,950 two of them.
@pytest.mark.parametrize("mtu", [1280, 1281, 1460, 1500, 1513, 1540, 2951, 4092, 9000])
@pytest.mark.parametrize("ip", [4, 6])
def test_packets_cross_any_mtu_in_any_order_and_a_loss_costs_only_its_own(trial, mtu, ip):
    assert trial("round_trips", 0, 0, seed=mtu, mtu=mtu, ip=ip) == [0, True]
    assert trial("round_trips", 0, 1, seed=mtu + 1, mtu=mtu, ip=ip) == [0, False]
    missing, _ = trial("round_trips", 5, 1, seed=mtu + 2, mtu=mtu, ip=ip)
    assert missing > 0


def test_nothing_is_lost_when_many_tunnels_have_packets_queued(trial):
    assert trial("many_receivers") == [0]


@pytest.mark.parametrize("seed", range(4))
def test_a_datagram_is_taken_once_unless_64_later_ones_have_come(trial, seed):
    taken, too_old = trial("replays", seed=seed)
    assert taken > 300
    assert too_old > 10


def test_a_datagram_is_refused_if_altered_misdirected_or_of_another_job_or_key(trial):
    assert trial("forgeries") == []


def test_opening_a_tunnel_again_repeats_no_counter_and_a_new_key_ends_the_old(trial):
    assert trial("reopening") == []


def test_the_end_of_a_packet_is_held_back_for_two_milliseconds(trial):
    assert trial("holding") == [2_000_000]


@pytest.mark.parametrize(
    ("mtu", "found"),
    [(1280, 1280), (1399, 1280), (1460, 1460), (1500, 1500), (8999, 8896), (9000, 9000)],
)
@pytest.mark.parametrize("ip", [4, 6])
def test_the_largest_common_mtu_is_found_within_a_second_and_kept(trial, mtu, found, ip):
    assert trial("discovery", mtu, 25, 1, mtu=mtu, ip=ip) == [found, found]


@pytest.mark.parametrize(
    ("mtu", "later", "seconds", "resends"),
    [(9000, 1460, 2, 1), (1500, 1280, 2, 1), (9000, 1500, 11, 0), (1460, 9000, 11, 0)],
)
def test_a_change_of_mtu_is_followed_and_sooner_if_packets_are_resent(
    trial, mtu, later, seconds, resends
):
    assert trial("discovery", later, seconds, resends, mtu=mtu) == [mtu, later]
