"""A worker with a real membership but no engine, steered line by line through its pipes.

As a program it takes the job, rank, size and priority; `RawWorker` is the other end.
"""

import json
import os
import select
import struct
import subprocess
import sys
import zlib

from wiresum import p4
from wiresum.joining import Settings, join

TIMEOUT = 60
_HEADER = struct.Struct("!BBHIQBB6x32sI")
_CONTRIBUTION = 0x21


class RawWorker:
    def __init__(self, testbed, host, job, rank, size, priority=0):
        command = [sys.executable, "-P", __file__, job, str(rank), str(size), str(priority)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = testbed.popen(host, command, bufsize=0, **pipes)

    def answer(self):
        assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "the worker is silent"
        return json.loads(self.process.stdout.readline())

    def ask(self, *words):
        self.process.stdin.write(json.dumps(words).encode() + b"\n")
        return self.answer()

    def kill(self):
        with self.process:
            self.process.kill()


def _contribute(membership, rank, sequence, value):
    ranks = (1 << rank).to_bytes(32)
    identity = (membership.job_id, membership.epoch, sequence)
    header = _HEADER.pack(_CONTRIBUTION, 0, *identity, rank, 0, ranks, 0)
    payload = value.to_bytes(4) * (membership.blocks * p4.BLOCK_BYTES // 4)
    membership.socket.send(header + zlib.crc32(header).to_bytes(4) + payload)


def _receive(membership):
    packet = membership.socket.recv(1 << 16)
    *_, sequence, _, _, ranks, _ = _HEADER.unpack_from(packet)
    return {
        "sequence": sequence,
        "ranks": int.from_bytes(ranks),
        "sum": int.from_bytes(packet[-4:]),
    }


def _main(job, rank, size, priority):
    try:
        settings = Settings(
            controller=os.environ["WIRESUM_CONTROLLER"],
            host=os.environ["WIRESUM_HOST"],
            job=job,
            rank=rank,
            size=size,
            priority=priority,
            timeout=TIMEOUT,
        )
        membership = join(settings)
    except KeyboardInterrupt:
        print(json.dumps("interrupted"), flush=True)
        sys.stdin.read()
        return
    membership.socket.settimeout(TIMEOUT)
    lost = set()
    membership.watch(lost.update)
    commands = {
        "contribute": lambda *arguments: _contribute(membership, rank, *arguments),
        "receive": lambda: _receive(membership),
        "lost": lambda: sorted(lost),
        "leave": membership.leave,
    }
    print(json.dumps(membership.epoch), flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(commands[name](*arguments)), flush=True)


if __name__ == "__main__":
    _main(sys.argv[1], *map(int, sys.argv[2:]))
