from collections import defaultdict, deque
from xml.etree import ElementTree

import pytest

from support.graphs import star
from wiresum import InputError
from wiresum.planner import Edge, Graph, Job, Node, plan
from wiresum.planner.msccl import to_msccl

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


def test_a_relay_outside_the_job_is_skipped():
    nodes = (Node("a"), Node("relay"), Node("b"))
    graph = Graph(nodes, (Edge("a", "relay", 1000), Edge("relay", "b", 1000)))
    xml = to_msccl(plan(graph, [Job("broadcast", 10, ("a", "b"))]))
    assert [step.get("type") for step in ElementTree.fromstring(xml).iter("step")] == [
        "cpy",
        "s",
        "r",
    ]
