"""The translator's quicker ways to hash and to read wide registers give the plain ways' answers."""

import random
import zlib

import pytest

from support.bare_program import bare_program, call, field, number, operation, start

pytestmark = pytest.mark.usefixtures("program_cache")


def crc16(data):
    remainder = 0
    for byte in data:
        remainder ^= byte
        for _ in range(8):
            remainder = remainder >> 1 ^ 0xA001 * (remainder & 1)
    return remainder


def csum16(data):
    total = int.from_bytes(data + bytes(len(data) % 2))
    return 0xFFFF - ((total - 1) % 0xFFFF + 1 if total else 0)


def test_hashes_of_every_kind_of_length():
    lengths = [*range(1, 10), 60, 256, 257]
    hashes = {"crc16": crc16, "crc32": zlib.crc32, "csum16": csum16}
    cases = {f"{name}_{length}": (name, length) for name in hashes for length in lengths}
    fields = [[f"in{length}", 8 * length] for length in lengths] + [[case, 32] for case in cases]
    ingress = [
        call(
            "modify_field_with_hash_based_offset",
            *(field(case), number(0), {"type": "calculation", "value": case}, number(1 << 32)),
        )
        for case in cases
    ]
    calculations = [
        {"name": case, "algo": name, "input": [field(f"in{length}")]}
        for case, (name, length) in cases.items()
    ]
    datapath = start(bare_program(fields, ingress, calculations=calculations))
    for make in bytes, lambda length: b"\xff" * length, *[random.Random(0).randbytes] * 20:
        inputs = {length: make(length) for length in lengths}
        head = b"".join(inputs.values())
        digests = b"".join(hashes[name](inputs[n]).to_bytes(4) for name, n in cases.values())
        assert datapath.process(0, head + bytes(len(digests))) == [(0, head + digests)]


def test_a_wide_field_keeps_what_it_read_whatever_happens_to_the_cell():
    """Random reads, writes, additions and jumps, with indexes in and out of range."""
    rng, names, cells = random.Random(0), "abc", {"type": "array", "value": "cells"}
    kinds = ["read", "read", "read", "add", "add", "write", "skip"]
    steps = [(rng.choice(kinds), *rng.choices(names, k=2), rng.randrange(4)) for _ in range(80)]
    ingress = [
        {
            "read": call("register_read", field(one), cells, field(f"index{i}")),
            "write": call("register_write", cells, field(f"index{i}"), field(one)),
            "add": call("assign", field(one), operation("+", field(one), field(other))),
            "skip": call("_jump_if_zero", field(f"index{i}"), number(position + 3)),
        }[kind]
        for position, (kind, one, other, i) in enumerate(steps)
    ]
    fields = [[f"index{i}", 8] for i in range(4)] + [[name, 512] for name in names]
    arrays = [{"name": "cells", "size": 3, "bitwidth": 512}]
    datapath = start(bare_program(fields, ingress, register_arrays=arrays))
    stored = dict.fromkeys(range(3), 0)
    for _ in range(100):
        indexes = bytes(rng.choices(range(4), k=4))
        values = {name: rng.getrandbits(512) for name in names}
        frame = indexes + b"".join(value.to_bytes(64) for value in values.values())
        resume = 0
        for position, (kind, one, other, i) in enumerate(steps):
            if position < resume:
                continue
            if kind == "read":
                values[one] = stored.get(indexes[i], values[one])
            elif kind == "write" and indexes[i] in stored:
                stored[indexes[i]] = values[one]
            elif kind == "add":
                values[one] = (values[one] + values[other]) % 2**512
            elif kind == "skip" and not indexes[i]:
                resume = position + 3
        expected = indexes + b"".join(value.to_bytes(64) for value in values.values())
        assert datapath.process(0, frame) == [(0, expected)]
