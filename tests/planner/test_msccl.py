import re
from collections import Counter, defaultdict, deque
from xml.etree import ElementTree

import pytest

from support.graphs import star
from wiresum import InputError
from wiresum.common.schedule import Chunk, PlannedJob, Schedule, TimeModel, Transfer
from wiresum.planner import Edge, Graph, Job, Node, plan
from wiresum.planner.msccl import selection_note, to_msccl

RANKS = range(4)


def interpret(xml):
    """Runs the steps on symbols. Each output chunk is the (rank, offset) inputs summed in it."""
    gpus = list(ElementTree.fromstring(xml))
    memory = {(r, "i", n): [(r, n)] for r in RANKS for n in range(int(gpus[r].get("i_chunks")))}
    queues, done = defaultdict(deque), set()
    blocks = [(rank, block, deque(block)) for rank in RANKS for block in gpus[rank]]
    while any(steps for _, _, steps in blocks):
        before = len(done)
        for rank, block, steps in filter(lambda entry: entry[2], blocks):
            step = steps[0].attrib
            inbox = queues[int(block.get("recv")), rank, block.get("chan")]
            waits = step["depid"] != "-1" and (rank, step["depid"], step["deps"]) not in done
            if waits or (step["type"] in ("r", "rrc") and not inbox):
                continue
            value = inbox.popleft() if step["type"] in ("r", "rrc") else []
            if step["type"] != "r":
                value = sorted(value + memory[rank, step["srcbuf"], int(step["srcoff"])])
            if step["type"] == "s":
                queues[rank, int(block.get("send")), block.get("chan")].append(value)
            else:
                memory[rank, step["dstbuf"], int(step["dstoff"])] = value
            done.add((rank, block.get("id"), steps.popleft().get("s")))
        assert len(done) > before, "deadlock"
    return {(rank, n): value for (rank, buffer, n), value in memory.items() if buffer == "o"}


def check_as_msccl_would(xml, call_bytes):
    """What MSCCL asks of a file before it runs a call by it."""
    root = ElementTree.fromstring(xml)
    gpus, per_loop = int(root.get("ngpus")), int(root.get("nchunksperloop"))
    assert re.fullmatch(r"[A-Za-z0-9_.-]{1,63}", root.get("name"))
    assert int(root.get("minBytes")) <= call_bytes < int(root.get("maxBytes"))
    assert len(root) == gpus <= 1024
    assert int(root.get("nchannels")) <= 32
    shares = {"allgather": (gpus, 1), "reduce_scatter": (1, gpus)}.get(root.get("coll"), (1, 1))
    for gpu in root:
        room = {buffer: int(gpu.get(f"{buffer}_chunks")) for buffer in "ios"}
        assert room["i"] * shares[0] == room["o"] * shares[1] == per_loop <= 2**15
        assert [int(block.get("id")) for block in gpu] == list(range(len(gpu)))
        assert len(gpu) <= 216
        assert gpus + len(list(gpu.iter())) < 4096
        for way in ("send", "recv"):
            peers = Counter(block.get("chan") for block in gpu if block.get(way) != "-1")
            assert max(peers.values(), default=0) <= 32
        assert all(len(block) <= 256 for block in gpu)
        for step in gpu.iter("step"):
            assert int(step.get("depid")) < 128
            for end in {"s": ["src"], "r": ["dst"]}.get(step.get("type"), ["src", "dst"]):
                assert int(step.get(f"{end}off")) < room[step.get(f"{end}buf")]


def direct(collective, gpus, parts=1):
    """Every block goes straight from or to rank 0. Planning so many would take long."""
    hosts, chunks, transfers = tuple(f"h{rank}" for rank in range(gpus)), [], []
    for rank, host in enumerate(hosts[1:], start=1):
        ends = ("h0", host) if collective == "scatter" else (host, "h0")
        for part in range(parts):
            transfers.append(Transfer(len(chunks), ends, 0, add=collective == "reduce_scatter"))
            block = 0 if collective == "reduce_scatter" else rank
            chunks.append(Chunk(0, block, part, parts, ends[:1], ends[1:]))
    if collective == "reduce_scatter":
        transfers = [Transfer(0, transfer.path, 0, add=True) for transfer in transfers]
    job = PlannedJob("job", collective, hosts, 4 * gpus * parts, "h0", 1, 1, 1)
    return Schedule("", "", TimeModel(1, 4), 1, 1, (job,), tuple(chunks), tuple(transfers))


EXPECTED = {
    "allgather": {(r, s): [(s, 0)] for r in RANKS for s in RANKS},
    "alltoall": {(r, s): [(s, r)] for r in RANKS for s in RANKS},
    "broadcast": {(r, 0): [(0, 0)] for r in RANKS},
    "scatter": {(r, 0): [(0, r)] for r in RANKS},
    "gather": {(0, s): [(s, 0)] for s in RANKS},
    "reduce_scatter": {(r, 0): [(s, r) for s in RANKS] for r in RANKS},
    "allreduce": {(r, b): [(s, b) for s in RANKS] for r in RANKS for b in RANKS},
}


@pytest.mark.parametrize("mode", ["forward", "sum"])
@pytest.mark.parametrize("collective", EXPECTED)
def test_the_steps_compute_the_collective(collective, mode):
    schedule = plan(star(4, mode), [Job(collective, 4000)], chunks=1)
    if (collective, mode) == ("allreduce", "sum"):
        with pytest.raises(InputError, match="a sum that a switch completes"):
            to_msccl(schedule)
    else:
        assert interpret(to_msccl(schedule)) == EXPECTED[collective]


@pytest.mark.parametrize("size", [4800, 3 << 29])
@pytest.mark.parametrize("collective", EXPECTED)
def test_msccl_would_load_and_select_it(collective, size):
    job = Job(collective, size, name='<"Gr\xfc\xdfe" & more> ' * 9 + "x")
    check_as_msccl_would(to_msccl(plan(star(3, "forward"), [job], chunks=2)), size)


@pytest.mark.parametrize(("size", "end"), [(3000, 2**27 + 1), (3 << 30, (3 << 30) + 1)])
def test_scratch_memory_bounds_the_sizes(size, end):
    line = Graph((Node("a"), Node("b"), Node("c")), (Edge("a", "b", 1e9), Edge("b", "c", 1e9)))
    root = ElementTree.fromstring(to_msccl(plan(line, [Job("scatter", size)], chunks=1)))
    assert (root[1].get("s_chunks"), int(root.get("maxBytes"))) == ("1", end)


@pytest.mark.parametrize(
    ("collective", "fits", "too_large", "limit"),
    [
        ("gather", (2, 256), (2, 257), "256 steps"),
        ("gather", (216, 1), (217, 1), "216 thread blocks on a GPU"),
        ("reduce_scatter", (130, 1), (131, 1), "128 thread blocks that others wait for"),
        ("scatter", (89, 44), (63, 63), "4,095 XML elements"),
        ("scatter", (2, 1), (1025, 1), "1,024 GPUs"),
        ("scatter", (2, 1), (129, 255), "32,768 chunks"),
    ],
)
def test_an_export_beyond_a_limit_is_refused(collective, fits, too_large, limit):
    check_as_msccl_would(to_msccl(direct(collective, *fits)), 1)
    with pytest.raises(InputError, match=f"MSCCL allows {limit}"):
        to_msccl(direct(collective, *too_large))


def test_a_count_beyond_32_bits_needs_a_power_of_two_of_chunks():
    job = Job("allgather", 3 << 30)
    check_as_msccl_would(to_msccl(plan(star(4, "forward"), [job], chunks=1)), job.size)
    with pytest.raises(InputError, match="2,147,483,647 bytes in a call of 3 chunks"):
        to_msccl(plan(star(3, "forward"), [job], chunks=1))


@pytest.mark.parametrize(
    ("job", "ending"),
    [
        (Job("allreduce", 2400), "a multiple of 6 values; set NCCL_ALGO=MSCCL,RING,TREE"),
        (Job("reduce_scatter", 4096), "6 values, which 4,096 bytes of float32 are not"),
        (Job("broadcast", 4096, root="h2"), "a multiple of 2 bytes; the root is always rank 1"),
    ],
)
def test_the_note_says_which_calls_are_selected(job, ending):
    assert selection_note(plan(star(3, "forward"), [job], chunks=2)).endswith(ending)


def test_a_relay_outside_the_job_is_skipped():
    nodes = (Node("a"), Node("relay"), Node("b"))
    graph = Graph(nodes, (Edge("a", "relay", 1000), Edge("relay", "b", 1000)))
    xml = to_msccl(plan(graph, [Job("broadcast", 10, ("a", "b"))]))
    assert [step.get("type") for step in ElementTree.fromstring(xml).iter("step")] == [
        "cpy",
        "s",
        "r",
    ]
