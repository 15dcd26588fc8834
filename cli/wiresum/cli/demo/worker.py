"""One rank of the demo's job: `python -m wiresum.cli.demo.worker UNITS` prints a `RankReport`."""

import hashlib
import json
import sys
import time
from dataclasses import asdict, dataclass

import numpy as np

import wiresum
from wiresum.cli.demo.check import share_of_bound
from wiresum.cli.demo.model import Network

_STEPS = 20
_TRAINING_SECONDS = 5.0
_TIMEOUT_SECONDS = 20.0


@dataclass(frozen=True)
class RankReport:
    rank: int
    losses: list[float]
    worst_share_of_bound: float
    sha256: str  # of every sum, in order
    chunks_in_switch: int
    chunks_on_host: int
    retransmits: int


def train(units: int) -> RankReport:
    network = Network(units)
    digest = hashlib.sha256()
    losses = []
    worst = 0.0
    with wiresum.init(timeout=_TIMEOUT_SECONDS) as comm:
        deadline = time.monotonic() + _TRAINING_SECONDS
        for step in range(_STEPS):
            # Only the check needs the other ranks' gradients.
            results = [network.gradient(step, rank) for rank in range(comm.size)]
            gradients = [gradient for _, gradient in results]
            total = comm.allreduce(gradients[comm.rank].copy())
            worst = max(worst, share_of_bound(total, gradients))
            digest.update(total.tobytes())
            network.descend(total / np.float32(comm.size))
            losses.append(sum(loss for loss, _ in results) / comm.size)
            if comm.allreduce(np.array([time.monotonic() > deadline]), op="max")[0]:
                break
        stats = comm.stats()
    return RankReport(
        rank=comm.rank,
        losses=losses,
        worst_share_of_bound=worst,
        sha256=digest.hexdigest(),
        chunks_in_switch=stats.chunks_in_switch,
        chunks_on_host=stats.chunks_on_host,
        retransmits=stats.retransmits,
    )


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(train(int(sys.argv[1])))))
    except wiresum.Error as error:
        sys.exit(str(error))
