"""Writes a schedule as MSCCL's XML, within what MSCCL's loader takes.

Each GPU gets one thread block for each peer that it sends to, and one for each that it receives
from. MSCCL knows no switches, so what a switch would copy or sum is sent from GPU to GPU.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from wiresum import InputError
from wiresum.common.schedule import ROOTED, Chunk, PlannedJob, Schedule, Transfer

_MAX_GPUS = 1024
_MAX_CHANNELS = 32
_MAX_THREAD_BLOCKS = 216
_MAX_STEPS = 256
_MAX_ELEMENTS = 4095
_MAX_NAME_LENGTH = 63
# The loader narrows these two to 8 and 16 bits without a word.
_MAX_AWAITED_BLOCKS = 128
_MAX_CHUNKS = 2**15
_DEFAULT_MAX_BYTES = 128 << 20
_ANY_SIZE = 2**62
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
    waits: list[tuple[Element, Element]] = field(default_factory=list)
    """Steps, each with the thread block that it waits for."""
    scratch: int = 0

    def step(
        self, kind: str, peers: tuple[int, int], source: _Slot, target: _Slot, after: int = _NOBODY
    ) -> tuple[Element, Element]:
        """Adds a step that waits for the last write of the chunk `after`."""
        if peers not in self.blocks:
            channel = (self.rank + max(peers)) % self.channels
            self.blocks[peers] = _set(
                Element("tb"), id=_NOBODY, send=peers[0], recv=peers[1], chan=channel
            )
        block = self.blocks[peers]
        _require(len(block) + 1, _MAX_STEPS, "steps to one peer", "chunks")
        step = _child(block, "step", s=len(block), type=kind, srcbuf=source[0], srcoff=source[1])
        _set(step, dstbuf=target[0], dstoff=target[1], cnt=1, depid=-1, deps=-1, hasdep=0)
        if after in self.written:
            _, earlier_block, earlier = self.written[after]
            self.waits.append((step, earlier_block))
            _set(step, deps=earlier.get("s"))
            _set(earlier, hasdep=1)
        return block, step

    def finish(self, gpus: int) -> None:
        """Numbers the thread blocks, first those that a step waits for."""
        awaited = dict.fromkeys(block for _, block in self.waits)
        blocks = list(awaited | dict.fromkeys(self.blocks.values()))
        _require(len(blocks), _MAX_THREAD_BLOCKS, "thread blocks on a GPU", "hosts")
        _require(len(awaited), _MAX_AWAITED_BLOCKS, "thread blocks that others wait for", "hosts")
        # A rank keeps the root, every GPU's element, and its own thread blocks and steps.
        elements = 1 + gpus + len(blocks) + sum(map(len, blocks))
        _require(elements, _MAX_ELEMENTS, "XML elements for a GPU", "chunks or hosts")
        self.element.extend(_set(block, id=number) for number, block in enumerate(blocks))
        for step, block in self.waits:
            _set(step, depid=block.get("id"))
        _set(self.element, s_chunks=self.scratch)


def to_msccl(schedule: Schedule) -> str:
    job = schedule.jobs[0]
    if len(schedule.jobs) > 1 or job.collective not in _LAYOUTS or schedule.model.divisible:
        raise InputError(
            "MSCCL's XML holds one collective in whole chunks: not several jobs, "
            "a demand matrix or a plan of the LP"
        )
    count, parts = len(job.hosts), schedule.chunks[0].parts
    per_loop = _chunks_per_loop(schedule)
    _require(count, _MAX_GPUS, "GPUs", "hosts")
    _require(per_loop, _MAX_CHUNKS, "chunks in a buffer", "chunks")
    if job.collective != "alltoall" and per_loop.bit_count() > 1:
        # It tests for a multiple in 32 bits, which beyond them works only for a power of two.
        unit, size = _unit(job)
        _require(job.size // size, 2**31 - 1, f"{unit} in a call of {per_loop} chunks", unit)
    inputs, outputs = (parts * (count if wide else 1) for wide in _LAYOUTS[job.collective])
    collective: str = job.collective
    if collective in ("scatter", "gather"):
        # A custom collective must declare buffers of one size, however little of them it uses.
        collective, inputs, outputs = "custom", per_loop, per_loop
    channels = min(math.ceil(count / _PEERS_PER_CHANNEL), _MAX_CHANNELS)
    # The loader knows no escapes, and does not check a value's length.
    name = re.sub(r"[^\w.-]", "_", f"wiresum-{job.name}", flags=re.ASCII)[:_MAX_NAME_LENGTH]
    root = _set(Element("algo"), name=name, proto="Simple", nchannels=channels, ngpus=count)
    _set(root, nchunksperloop=per_loop, coll=collective, inplace=0, outofplace=1)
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
        gpu.finish(count)
    # The range leaves out its end. MSCCL sets aside scratch memory for the largest call at once.
    has_scratch = any(gpu.scratch for gpu in gpus.values())
    largest = max(job.size, _DEFAULT_MAX_BYTES) if has_scratch else _ANY_SIZE
    _set(root, minBytes=0, maxBytes=largest + 1)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def selection_note(schedule: Schedule) -> str:
    """Which calls MSCCL runs by the XML. It runs all others its usual way, and does not say so."""
    job, chunks = schedule.jobs[0], _chunks_per_loop(schedule)
    unit, size = _unit(job)
    note = f"MSCCL selects it for out-of-place calls on a multiple of {chunks:,} {unit}"
    if job.size % (size * chunks):
        note += f", which {job.size:,} bytes{' of float32' if size > 1 else ''} are not"
    if job.collective == "allreduce":
        note += "; set NCCL_ALGO=MSCCL,RING,TREE"
    if job.collective in ROOTED and job.root in job.hosts:
        note += f"; the root is always rank {job.hosts.index(job.root)}"
    return note


def _unit(job: PlannedJob) -> tuple[str, int]:
    """What MSCCL counts in a call, and its bytes if the values are float32."""
    return ("bytes", 1) if job.collective in ("allgather", "broadcast") else ("values", 4)


def _chunks_per_loop(schedule: Schedule) -> int:
    """The chunks in the larger of the input and the output."""
    job = schedule.jobs[0]
    return schedule.chunks[0].parts * (len(job.hosts) if any(_LAYOUTS[job.collective]) else 1)


def _require(count: int, most: int, what: str, fewer: str) -> None:
    if count > most:
        raise InputError(f"MSCCL allows {most:,} {what}, and this plan has more: use fewer {fewer}")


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
