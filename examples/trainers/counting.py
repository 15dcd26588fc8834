"""What the three recipes share: a toy task, which is to continue a count, and their options."""

import argparse
from pathlib import Path

import torch
from torch import nn

TOKENS, BATCH, LEARNING_RATE = 64, 8, 3e-3


def sequences() -> torch.Tensor:
    """Each row counts up from another token."""
    return (torch.arange(TOKENS)[:, None] + torch.arange(16)) % TOKENS


def small_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Embedding(TOKENS, 64), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, TOKENS)
    )


def next_token_loss(model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch[:, :-1]).transpose(1, 2), batch[:, 1:])


def option_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Trains a small model to count.")
    parser.add_argument("folder", type=Path, help="for checkpoints; training resumes from the last")
    parser.add_argument("--backend", default="wiresum")
    parser.add_argument("--epochs", type=int, default=4, help="in all, counting earlier runs")
    return parser
