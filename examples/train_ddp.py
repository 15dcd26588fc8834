"""An ordinary PyTorch script: it trains on scikit-learn's digits with DDP or FSDP2.

    wiresum run -n 4 -- python examples/train_ddp.py [--backend gloo] [--fsdp | --lanes16]

It imports wiresum only for --lanes16.
"""

import argparse

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

TRAINING_IMAGES, BATCH = 1280, 128


def parallel_model(options: argparse.Namespace) -> nn.Module:
    layers = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    if options.fsdp:
        for module in (layers[0], layers[2], layers):
            fully_shard(module)
        return layers
    model = DistributedDataParallel(layers)
    if options.lanes16:
        from wiresum.torch import ErrorFeedback, lanes16_hook

        model.register_comm_hook(ErrorFeedback(), lanes16_hook)
    return model


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.data, dtype=torch.float32)[order] / 16
    labels = torch.tensor(digits.target)[order]
    model = parallel_model(options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    for _ in range(options.epochs):
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            own = batch[dist.get_rank() :: dist.get_world_size()]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[own]), labels[own]).backward()
            optimizer.step()
    with torch.no_grad():
        right = model(images[TRAINING_IMAGES:]).argmax(dim=1) == labels[TRAINING_IMAGES:]
    if dist.get_rank() == 0:
        print(f"accuracy: {right.float().mean():.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a classifier on digits.")
    parser.add_argument("--backend", default="wiresum")
    parser.add_argument("--epochs", type=int, default=10)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--fsdp", action="store_true", help="shard the model with FSDP2")
    choice.add_argument("--lanes16", action="store_true", help="send gradients in 16-bit lanes")
    options = parser.parse_args()
    dist.init_process_group(options.backend)
    train(options)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
