"""Fine-tunes distilgpt2 on four ranks, and estimates each variant's time to Gloo's loss.

    python benchmarks/time_to_loss.py losses FILE [VARIANT ...]
    sudo python benchmarks/time_to_loss.py times FILE [VARIANT ...]

A step in float32 takes over 40 s at 100 Mbit/s, so the two factors are measured apart. `losses`
trains on unshaped links, since no loss depends on a link's rate. `times` makes a few of the same
steps at 100 Mbit/s under Mininet. Each adds its figures to the JSON in FILE, and prints all that
FILE then holds. Both need `pip install transformers`.
"""

import json
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from four_ranks import LAUNCH
from torch_ranks import timed_into
from wiresum_command import launch

MODEL = "distilbert/distilgpt2"
STEPS, TOKENS, STEPS_PER_CHECK, HELD_OUT_ROWS = 100, 32, 5, 4
TOLERANCE = 0.01
UNCOMPRESSED_STEPS = 2  # The fewest that PowerSGD allows before it starts.
VARIANTS = ("gloo", "lanes8", "float16", "powersgd4")
_LAUNCHES = {"losses": "-n 4 --hosts h1,h1,h1,h1 -- python", "times": LAUNCH}
_DEADLINE = 4 * 3600


def rows_of_text(rank: int, size: int) -> tuple[Any, Any]:
    """This rank's held-out rows of Python's language reference, and a row for each step."""
    import torch
    from transformers import AutoTokenizer

    text = " ".join(" ".join(dict.fromkeys(topics.values())).split())
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    rows = torch.tensor(tokens[: len(tokens) // TOKENS * TOKENS]).view(-1, TOKENS)
    own = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))][rank::size]
    return own[:HELD_OUT_ROWS], own[HELD_OUT_ROWS:][:STEPS]


def trainer(variant: str, uncompressed_steps: int) -> tuple[Any, Callable[[Any], None]]:
    """The model, and a function that trains it on one row."""
    import torch
    import torch.distributed as dist
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained(MODEL)
    group = None if variant == "lanes8" else dist.new_group(backend="gloo")
    is_low_rank = variant.startswith("powersgd")
    parallel = torch.nn.parallel.DistributedDataParallel(
        model.train(),
        process_group=group,
        gradient_as_bucket_view=True,
        init_sync=False,
        # PowerSGD starts calls from callbacks, which Gloo keeps in order only within one bucket.
        bucket_cap_mb=1024 if is_low_rank else None,
    )
    if variant == "lanes8":
        from wiresum.torch import ErrorFeedback, lanes8_hook

        parallel.register_comm_hook(ErrorFeedback(), lanes8_hook)
    elif variant == "float16":
        parallel.register_comm_hook(group, default_hooks.fp16_compress_hook)
    elif is_low_rank:
        state = powerSGD_hook.PowerSGDState(
            group,
            matrix_approximation_rank=int(variant.removeprefix("powersgd")),
            start_powerSGD_iter=UNCOMPRESSED_STEPS,
            orthogonalization_epsilon=1e-8,
        )
        state.iter = UNCOMPRESSED_STEPS - uncompressed_steps
        parallel.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.AdamW(parallel.parameters(), lr=5e-5, fused=True)
    torch.manual_seed(dist.get_rank())  # The same dropout in every variant.

    def step(row: Any) -> None:
        optimizer.zero_grad()
        parallel(row[None], labels=row[None]).loss.backward()
        optimizer.step()

    return model, step


def losses(variant: str, held_out: Any, rows: Any) -> list[float]:
    """The loss on all ranks' held-out rows, at the start and then every few steps."""
    import torch
    import torch.distributed as dist

    model, step = trainer(variant, UNCOMPRESSED_STEPS)
    curve = []
    for done in range(STEPS + 1):
        if done % STEPS_PER_CHECK == 0:
            with torch.no_grad():
                loss = model.eval()(held_out, labels=held_out).loss
            model.train()
            dist.all_reduce(loss, dist.ReduceOp.AVG)
            curve.append(loss.item())
            if dist.get_rank() == 0:
                print(f"{variant}, step {done}: {curve[-1]:.4f}", flush=True)
        if done < STEPS:
            step(rows[done])
    return curve


def times(variant: str, held_out: Any, rows: Any) -> float:
    """The slowest rank's seconds for a step, after the first, in which DDP arranges its buckets."""
    import torch.distributed as dist

    _, step = trainer(variant, uncompressed_steps=0)
    seconds: list[float] = []
    for row in rows[: 2 if variant in ("gloo", "float16") else 4]:
        with timed_into(seconds):
            step(row)
        if dist.get_rank() == 0:
            print(f"{variant}, step {len(seconds)}: {seconds[-1]:.2f} s", flush=True)
    return statistics.median(seconds[1:])


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {"losses": {}, "times": {}}


def report(curves: dict[str, list[float]], seconds: dict[str, float]) -> None:
    for variant, each in seconds.items():
        print(f"{variant}: {each:.2f} s a step")
    if "gloo" not in curves:
        return
    goal = curves["gloo"][-1] * (1 + TOLERANCE)
    print(
        f"The loss starts at {curves['gloo'][0]:.4f}. The goal is {goal:.4f}, 1% over Gloo's last."
    )
    for variant, curve in curves.items():
        line = f"{variant}: {curve[-1]:.4f} after {STEPS} steps"
        line += f" ({curve[-1] / curves['gloo'][-1] - 1:+.2%})"
        steps = next((at * STEPS_PER_CHECK for at, loss in enumerate(curve) if loss <= goal), None)
        line += ", short of the goal" if steps is None else f", at the goal after {steps}"
        if steps is not None and {variant, "gloo"} <= set(seconds):
            whole = UNCOMPRESSED_STEPS * variant.startswith("powersgd")
            total = whole * seconds["gloo"] + (steps - whole) * seconds[variant]
            line += f", an estimated {total:.0f} s (steps x a step's time)"
        print(line)


def worker(part: str, path: Path, variant: str) -> None:
    import torch.distributed as dist

    dist.init_process_group("wiresum")
    text = rows_of_text(dist.get_rank(), dist.get_world_size())
    found = (losses if part == "losses" else times)(variant, *text)
    if dist.get_rank() == 0:
        figures = read(path)
        figures[part][variant] = found
        path.write_text(json.dumps(figures))
    dist.destroy_process_group()


def download() -> None:
    """Mininet's hosts cannot reach the model's hub, so the ranks must find it in the cache."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    AutoTokenizer.from_pretrained(MODEL)
    AutoModelForCausalLM.from_pretrained(MODEL)
    os.environ["HF_HUB_OFFLINE"] = "1"


def main(arguments: list[str]) -> int | str:
    if len(arguments) < 2 or arguments[0] not in _LAUNCHES or set(arguments[2:]) - set(VARIANTS):
        return f"usage: time_to_loss.py losses|times FILE [{' '.join(VARIANTS)}]"
    part, path, variants = arguments[0], Path(arguments[1]), arguments[2:] or list(VARIANTS)
    if "RANK" in os.environ:
        worker(part, path, variants[0])
        return 0
    download()
    for variant in variants:  # Each has processes of its own, which give their memory back.
        if status := launch(_LAUNCHES[part], [__file__, part, str(path), variant], _DEADLINE):
            return status
    report(read(path)["losses"], read(path)["times"])
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
