"""A packet's checks come out the same on processors with and without carry-less multiplication."""

import random
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

NATIVE = Path(__file__).parents[2] / "hostlib/wiresum/native"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program = tmp_path_factory.mktemp("checks") / "trace"
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-I", NATIVE]
    source = Path(__file__).with_name("check_trace.c")
    subprocess.run(["cc", *flags, source, "-o", program], check=True)
    return program


@pytest.mark.parametrize("lanes", [15, 352, 2112, 2113, 16384])
def test_the_checks_follow_their_definitions(program, lanes):
    data = random.Random(lanes).randbytes(4 * lanes)
    steps = np.arange(1, lanes + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    weighted = np.frombuffer(data, ">u4") * (steps ^ steps >> 15 | 1)
    crc = zlib.crc32(data[:60])
    output = subprocess.check_output([program], input=data, timeout=60)
    assert list(map(int, output.split())) == [crc, crc, weighted.sum(dtype=np.uint32)]
