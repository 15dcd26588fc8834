"""A training loop that checks every sum, and `Trainers`, which runs a job of them.

Each rank can work out every other's gradient, which depends on the weights, so one wrong bit at
any step changes all that follow. The loop runs until rank 0's standard input closes.
"""

import hashlib
import json
import os
import select
import subprocess
import sys

import numpy as np

import wiresum

TIMEOUT = 120
LENGTH = 40_000


class Trainers:
    def __init__(self, testbed, name, hosts, steps=0):
        """With `steps`, the loop runs that many and does not wait to be stopped."""
        self.processes = [
            testbed.popen(
                host,
                [sys.executable, "-P", __file__, name, str(rank), str(len(hosts)), str(steps)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            for rank, host in enumerate(hosts)
        ]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            with process:
                process.kill()

    def advance(self):
        """Returns once the job has finished a step that began after this call."""
        self.processes[0].stdin.write(b"\n")
        assert self.report(0) == "advanced"

    def finish(self):
        """The number of steps and the digest of the weights, on which all ranks agree."""
        self.processes[0].stdin.close()
        first, *others = map(self.report, range(len(self.processes)))
        assert others == [first] * len(others)
        return first

    def report(self, rank):
        output = self.processes[rank].stdout
        assert select.select([output], [], [], TIMEOUT)[0], f"rank {rank} is silent"
        return json.loads(output.readline())


def _train(comm, last_step):
    targets = np.random.default_rng(1).normal(size=(comm.size, LENGTH)).astype(np.float32)
    weights = np.zeros(LENGTH, np.float32)
    step, stop = 0, False
    while not stop:
        step += 1
        asked = comm.rank == 0 and not last_step and select.select([sys.stdin], [], [], 0.005)[0]
        closed = bool(asked) and not sys.stdin.buffer.raw.read(1)
        gradients = weights - np.roll(targets, step, axis=1)
        summed = comm.allreduce(gradients[comm.rank].copy())
        assert np.allclose(summed, gradients.sum(axis=0), atol=1e-4), f"wrong sum at step {step}"
        weights -= 0.01 * summed
        stop = comm.allreduce(np.array([closed or step == last_step], np.int32))[0]
        if asked and not closed:
            print(json.dumps("advanced"), flush=True)
    return {"steps": step, "digest": hashlib.sha256(weights).hexdigest()}


def _fork_a_loader(comm):
    """The child is refused, and leaves by the ordinary way, past its parent's clean-up."""
    if os.fork() == 0:
        try:
            comm.barrier()
        except wiresum.ClosedError:
            sys.exit(0)
        sys.exit(1)
    assert os.wait()[1] == 0


def _main(job, rank, size, steps):
    with wiresum.init(job=job, rank=rank, size=size, algorithm="switch", timeout=TIMEOUT) as comm:
        _fork_a_loader(comm)
        try:
            report = _train(comm, steps)
        except KeyboardInterrupt:
            report = "interrupted"
        except wiresum.Error as error:
            report = {"error": str(error)}
            try:
                comm.barrier()
            except wiresum.Error as again:
                report["again"] = str(again)
    print(json.dumps(report), flush=True)


if __name__ == "__main__":
    _main(sys.argv[1], *map(int, sys.argv[2:]))
