"""Training that goes on when a worker is killed, and takes its replacement back.

`python examples/survivors.py` starts a fabric and four workers, kills one, and starts it again.
On a cluster, run it with `--worker` under any launcher that restarts only the worker that ended.
"""

import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import numpy.typing as npt

import wiresum
from wiresum.testbed import FabricOptions, start_fabric

WORKERS, FEATURES, BATCH = 4, 500, 256
TRUE_WEIGHTS = np.random.default_rng(0).standard_normal(FEATURES, np.float32)
STEP_SECONDS = 0.05  # Stands for a larger model's computation.
STEPS_TOGETHER = 40  # Training ends once all workers have taken this many steps in a row.

Weights = npt.NDArray[np.float32]


def gradient(weights: Weights) -> Weights:
    time.sleep(STEP_SECONDS)
    inputs = np.random.default_rng().standard_normal((BATCH, FEATURES), np.float32)
    return np.asarray(inputs.T @ (inputs @ (weights - TRUE_WEIGHTS)) / BATCH, np.float32)


def train(comm: wiresum.Communicator, step: int, weights: Weights) -> tuple[int, Weights]:
    """Trains to the end. It starts from the state of the rank that is furthest."""
    steps = comm.allgather(np.array(step))
    step, weights = int(steps.max()), comm.broadcast(weights.copy(), root=int(steps.argmax()))
    last_step = step + STEPS_TOGETHER
    saved = {comm.collectives_started: (step, weights)}  # By the collective that led to each.
    whole: Future[wiresum.Communicator] | None = None
    while step < last_step or whole:
        has_rejoined = whole is not None and whole.done()
        try:
            total = comm.allreduce(np.append(gradient(weights), np.float32(has_rejoined)))
        except (wiresum.PeerError, wiresum.DeadlineError) as error:
            comm = comm.shrink()
            # This rank may have finished a step that another did not, so all go back to the same.
            step, weights = saved[max(comm.last_completed, min(saved))]
            saved = {0: (step, weights)}
            report(comm, f"step {step}: {error}; going on without {comm.gone}")
            # The replacement calls `init` as any worker does, and then these calls return too.
            whole = whole or ThreadPoolExecutor(1).submit(wiresum.init)
            continue
        step, weights = step + 1, weights - np.float32(0.2 / comm.size) * total[:-1]
        saved[comm.collectives_started] = step, weights
        saved.pop(comm.collectives_started - 2, None)
        if step % 10 == 0:
            loss = np.square(weights - TRUE_WEIGHTS).mean()
            report(comm, f"step {step}: {comm.size} workers, loss {loss:.2g}")
        if whole and round(total[-1]) == comm.size:
            comm.close()
            return train(whole.result(), step, weights)
    comm.close()
    return step, weights


def report(comm: wiresum.Communicator, line: str) -> None:
    if comm.rank == 0:
        print(line, flush=True)


def work() -> None:
    step, weights = train(wiresum.init(), 0, np.zeros(FEATURES, np.float32))
    print(f"finished at step {step}, with weights that add up to {weights.sum():.6f}", flush=True)


def supervise() -> None:
    with start_fabric(FabricOptions(topology=f"star:{WORKERS}")) as fabric:

        def start(rank: int, output: int | None = None) -> subprocess.Popen[str]:
            place = {"RANK": str(rank), "WORLD_SIZE": str(WORKERS), "WIRESUM_JOB": "survivors"}
            command = [sys.executable, __file__, "--worker"]
            return fabric.popen(f"h{rank + 1}", command, place, stdout=output, text=True)

        workers = [start(0, subprocess.PIPE), *map(start, range(1, WORKERS))]
        for line in workers[0].stdout or ():
            print(line, end="", flush=True)
            if line.startswith(f"step 10: {WORKERS} workers"):
                print("killing rank 2", flush=True)
                workers[2].kill()
            elif "going on without" in line:
                print("starting rank 2 again", flush=True)
                workers[2] = start(2)
        sys.exit(any(worker.wait(60) for worker in workers))


if __name__ == "__main__":
    if "--worker" in sys.argv:
        work()
    else:
        supervise()
