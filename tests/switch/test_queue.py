"""The order of a port's queue, under sanitizers. A frame is its flow, rank and length."""

import random
import subprocess
from pathlib import Path

import pytest

import wiresum.softswitch.config

NATIVE = Path(wiresum.softswitch.config.__file__).with_name("native")
PLAIN, LOW, HIGH, EQUAL = (0, 0, 1500), (1, 0, 1500), (2, 9, 1500), (3, 9, 1500)


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """Pushes frames, pops at each None and at the end. Returns each leaver's number and depth."""
    program = tmp_path_factory.mktemp("queue") / "trace"
    sources = [Path(__file__).with_name("queue_trace.c"), NATIVE / "queue.c"]
    flags = ["-Wall", "-Wextra", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *flags, "-I", NATIVE, *sources, "-o", program], check=True)

    def run(steps, limit=1000):
        lines = [" ".join(map(str, step or ["pop"])) for step in [*steps, *[None] * len(steps)]]
        output = subprocess.check_output(
            [program, str(limit)], input="\n".join(lines), text=True, timeout=60
        )
        return dict(map(int, line.split()) for line in output.splitlines())

    return run


def test_a_higher_rank_overtakes_and_sees_only_its_equals(trace):
    left = trace([LOW, LOW, HIGH, EQUAL, HIGH])
    assert list(left.items()) == [(2, 2), (3, 1), (4, 0), (0, 1), (1, 0)]


def test_a_frame_without_a_flow_keeps_its_turn(trace):
    assert list(trace([LOW, LOW, PLAIN, HIGH, HIGH, HIGH])) == [3, 4, 2, 5, 0, 1]


def test_a_flow_whose_rank_rises_stays_in_order(trace):
    assert list(trace([HIGH, LOW, LOW, (1, 10, 1500)])) == [1, 2, 3, 0]


@pytest.mark.parametrize(("length", "places"), [(1500, [63, 127]), (100, [5, 11])])
def test_the_lowest_rank_keeps_a_sixty_fourth_of_the_bytes(trace, length, places):
    order = list(trace([(1, 0, length)] * 2 + [HIGH] * 200))
    assert [order.index(0), order.index(1)] == places


def test_each_rank_has_the_limit_to_itself(trace):
    assert sorted(trace([LOW] * 5 + [HIGH, EQUAL] * 2, limit=3)) == [0, 1, 2, 5, 6, 7]
    assert len(trace([(rank, rank, 1500) for rank in range(1, 30)], limit=3)) == 24


@pytest.mark.parametrize("frame", [(99, 99, 1500), PLAIN])
def test_many_lower_ranks_leave_room_for_the_highest_and_for_other_traffic(trace, frame):
    lower = [(rank, rank, 1500) for rank in range(40, 0, -1)]
    assert sorted(trace([*lower, *[frame] * 2], limit=3)) == [*range(21), 40, 41]


@pytest.mark.parametrize("seed", range(5))
def test_equal_ranks_make_one_plain_queue(trace, seed):
    chance, waiting, wanted, pushed = random.Random(seed), [], [], 0
    steps = chance.choices([PLAIN, HIGH, EQUAL, None, None, None], k=3000)
    for step in [*steps, *[None] * 20]:
        if step and len(waiting) < 20:
            waiting.append(pushed)
        elif not step and waiting:
            wanted.append((waiting.pop(0), len(waiting)))
        pushed += bool(step)
    assert list(trace(steps, limit=20).items()) == wanted


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_ranks_every_frame_leaves_once_and_in_its_flows_order(trace, seed):
    chance = random.Random(seed)
    steps = [
        (chance.randrange(6), chance.randrange(4), chance.choice([60, 1500]))
        if chance.random() < 0.55
        else None
        for _ in range(3000)
    ]
    flows = [step[0] for step in steps if step]
    by_flow = sorted(trace(steps), key=flows.__getitem__)
    assert by_flow == sorted(range(len(flows)), key=flows.__getitem__)
