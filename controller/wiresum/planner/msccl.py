"""Writes a schedule as MSCCL's XML. No output of this module has been run on MSCCL.

Each GPU gets one thread block for each peer that it sends to, and one for each that it receives
from. MSCCL knows no switches, so what a switch would copy or sum is sent from GPU to GPU.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from wiresum import InputError
from wiresum._schedule import Chunk, Schedule, Transfer

_MAX_STEPS = 256
_PEERS_PER_CHANNEL = 15
_NOBODY = -1
# Whether the input, and the output, hold a block for each rank and not just one.
_LAYOUTS = {
    "allgather": (False, True),
    "alltoall": (True, True),
    "broadcast": (False, False),
    "scatter": (True, False),
    "gather": (False, True),
    "reduce_scatter": (True, False),
    "allreduce": (True, True),
}

_Slot = tuple[str, int]
"""A buffer, `i`, `o` or `s` for input, output or scratch, and a chunk's offset in it."""


@dataclass
class _Gpu:
    element: Element
    rank: int
    channels: int
    blocks: dict[tuple[int, int], Element] = field(default_factory=dict)
    written: dict[int, tuple[_Slot, Element, Element]] = field(default_factory=dict)
    """For each chunk received: where it is, and the thread block and step that put it there."""
    scratch: int = 0

    def step(
        self, kind: str, peers: tuple[int, int], source: _Slot, target: _Slot, after: int = _NOBODY
    ) -> tuple[Element, Element]:
        """Adds a step that waits for the last write of the chunk `after`."""
        if peers not in self.blocks:
            channel = (self.rank + max(peers)) % self.channels
            self.blocks[peers] = _child(
                self.element, "tb", id=len(self.blocks), send=peers[0], recv=peers[1], chan=channel
            )
        block = self.blocks[peers]
        if len(block) == _MAX_STEPS:
            raise InputError(f"MSCCL allows {_MAX_STEPS} steps to one peer: use fewer chunks")
        step = _child(block, "step", s=len(block), type=kind, srcbuf=source[0], srcoff=source[1])
        _set(step, dstbuf=target[0], dstoff=target[1], cnt=1, depid=-1, deps=-1, hasdep=0)
        if after in self.written:
            _, earlier_block, earlier = self.written[after]
            _set(step, depid=earlier_block.get("id"), deps=earlier.get("s"))
            _set(earlier, hasdep=1)
        return block, step


def to_msccl(schedule: Schedule) -> str:
    job = schedule.jobs[0]
    if len(schedule.jobs) > 1 or job.collective not in _LAYOUTS or schedule.model.divisible:
        raise InputError(
            "MSCCL's XML holds one collective in whole chunks: not several jobs, "
            "a demand matrix or a plan of the LP"
        )
    count, parts = len(job.hosts), schedule.chunks[0].parts
    inputs, outputs = (parts * (count if wide else 1) for wide in _LAYOUTS[job.collective])
    channels = math.ceil(count / _PEERS_PER_CHANNEL)
    name = "custom" if job.collective in ("scatter", "gather") else job.collective
    root = Element("algo")
    _set(root, name=f"wiresum-{job.name}", proto="Simple", nchannels=channels, ngpus=count)
    _set(root, nchunksperloop=max(inputs, outputs), coll=name, inplace=0, outofplace=1)
    _set(root, minBytes=0, maxBytes=0)
    gpus = {
        host: _Gpu(_child(root, "gpu", id=rank, i_chunks=inputs, o_chunks=outputs), rank, channels)
        for rank, host in enumerate(job.hosts)
    }
    for host, gpu in gpus.items():
        own = gpu.rank * (count + 1) if job.collective == "alltoall" else gpu.rank
        if job.collective in ("allgather", "alltoall") or host == job.root:
            for part in range(parts):
                slots = _slots(schedule, Chunk(0, own, part, parts, (), ()))
                gpu.step("cpy", (_NOBODY, _NOBODY), *slots)
    for sender, transfer in _messages(schedule, set(job.hosts)):
        _add_message(schedule, gpus[sender], gpus[transfer.path[-1]], transfer)
    for gpu in gpus.values():
        _set(gpu.element, s_chunks=gpu.scratch)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _messages(schedule: Schedule, hosts: set[str]) -> Iterator[tuple[str, Transfer]]:
    """Each transfer that ends at a rank, once for each rank that its data last left."""
    senders: list[list[str]] = []
    for transfer in schedule.transfers:
        start = transfer.path[0]
        senders.append(
            [start] if start in hosts else [s for n in transfer.after for s in senders[n]]
        )
        if len(senders[-1]) > 1 and not transfer.add:
            raise InputError(
                "MSCCL's XML cannot hold a sum that a switch completes: plan with --switches copy"
            )
        if transfer.path[-1] in hosts:
            yield from ((sender, transfer) for sender in senders[-1])


def _add_message(schedule: Schedule, sender: _Gpu, receiver: _Gpu, transfer: Transfer) -> None:
    number, chunk = transfer.chunk, schedule.chunks[transfer.chunk]
    own, final = _slots(schedule, chunk)
    source, held = (gpu.written.get(number, (own,))[0] for gpu in (sender, receiver))
    if transfer.path[-1] in chunk.targets:
        target = final
    elif number in receiver.written:
        target = held
    else:
        target, receiver.scratch = ("s", receiver.scratch), receiver.scratch + 1
    sender.step("s", (receiver.rank, _NOBODY), source, target, number)
    kind, operand = ("rrc", held) if transfer.add else ("r", source)
    receipt = receiver.step(kind, (_NOBODY, sender.rank), operand, target, number)
    receiver.written[number] = target, *receipt


def _slots(schedule: Schedule, chunk: Chunk) -> tuple[_Slot, _Slot]:
    """Where a chunk is in its origin's input, and in its target's output."""
    job = schedule.jobs[0]
    wide_input, wide_output = _LAYOUTS[job.collective]
    column = row = chunk.block
    if job.collective == "alltoall":
        row, column = divmod(chunk.block, len(job.hosts))
    return (
        ("i", wide_input * column * chunk.parts + chunk.part),
        ("o", wide_output * row * chunk.parts + chunk.part),
    )


def _child(parent: Element, tag: str, **attributes: object) -> Element:
    return _set(SubElement(parent, tag), **attributes)


def _set(element: Element, **attributes: object) -> Element:
    element.attrib.update((key, str(value)) for key, value in attributes.items())
    return element
