"""Compares ways to round gradients to 8-bit lanes, in a NumPy model. docs/numbers.md has the table.

    python benchmarks/rounding.py    # Needs `pip install transformers`

The gradients are one block in a hundred of distilgpt2's, for rows of text, with its weights fixed.
"""

import itertools

import numpy as np
import torch
from numpy.typing import NDArray
from time_to_loss import rows_of_text
from transformers import AutoModelForCausalLM

Floats = NDArray[np.float32]

BLOCK, GROUP, ROWS, STEPS = 1408, 128, 64, 16
generator = np.random.default_rng(0)
hadamard = np.array([[(-1) ** (i & j).bit_count() for j in range(GROUP)] for i in range(GROUP)])
ROTATION = (hadamard * generator.choice([-1, 1], (GROUP, 1)) / GROUP**0.5).astype(np.float32)


def gradients() -> Floats:
    """By row of text, block and value."""
    torch.manual_seed(0)
    model, found = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), []
    for row in rows_of_text(0, 1)[1][:ROWS].split(1):
        parts = torch.autograd.grad(model(row, labels=row).loss, list(model.parameters()))
        long = (each.flatten() for each in parts if each.numel() >= BLOCK)
        found.append(torch.cat([each.unfold(0, BLOCK, BLOCK)[3::100] for each in long]).numpy())
    return np.array(found)


def rounded(values: Floats, rotates: bool, is_stochastic: bool) -> Floats:
    """What the lanes carry of each rank's blocks."""
    bits, shape = 7 - (len(values) - 1).bit_length(), values.shape
    if rotates:
        values = (values.reshape(-1, GROUP) @ ROTATION).reshape(shape)
    exponent = np.frexp(np.abs(values).max(axis=(0, 2), keepdims=True).clip(1e-30))[1]
    unit = np.ldexp(np.float32(1), exponent - bits)
    offset = generator.random(shape, np.float32) if is_stochastic else 0.5
    sent: Floats = np.floor(values / unit + offset).clip(1 - 2**bits, 2**bits - 1) * unit
    return (sent.reshape(-1, GROUP) @ ROTATION.T).reshape(shape) if rotates else sent


def adam(steps: Floats) -> Floats:
    """How far Adam moves the weights, in units of its rate."""
    mean, square, moved = np.zeros((3, *steps.shape[1:]), np.float32)
    for count, step in enumerate(steps, 1):
        mean, square = 0.9 * mean + 0.1 * step, 0.999 * square + 0.001 * step**2
        moved += mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
    return np.asarray(moved)


def error(found: Floats, true: Floats) -> str:
    return (
        f"{np.linalg.norm((found - true).astype(float)) / np.linalg.norm(true.astype(float)):.3f}"
    )


def main() -> None:
    rows = gradients()
    for ranks in (4, 16, 32):
        steps = np.arange(STEPS * ranks).reshape(STEPS, ranks) % ROWS
        true = np.array([rows[step].mean(axis=0) for step in steps])
        for rotates, is_stochastic in itertools.product((False, True), repeat=2):
            residuals, found = np.zeros_like(rows[:ranks]), np.zeros_like(true)
            for average, step in zip(found, steps, strict=True):
                residuals += rows[step]
                residuals -= (sent := rounded(residuals, rotates, is_stochastic))
                average[:] = sent.mean(axis=0)
            way = "rotated, " * rotates + ("stochastic" if is_stochastic else "nearest")
            print(
                f"{ranks} ranks, {way}: each step {error(found, true)}, "
                f"total {error(found.sum(0), true.sum(0))}, Adam {error(adam(found), adam(true))}",
                flush=True,
            )


if __name__ == "__main__":
    main()
