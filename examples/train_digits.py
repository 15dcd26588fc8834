"""Trains a classifier on scikit-learn's digits, with its gradients summed in the switches.

    wiresum run -n 4 --topology leafspine:2,2,2 -- python examples/train_digits.py

The final weights depend only on the number of workers: every fabric and switch gives the same bits.
"""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

import wiresum

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

PIXELS, HIDDEN, CLASSES = 64, 64, 10
LAYER_SHAPES = [(PIXELS, HIDDEN), (1, HIDDEN), (HIDDEN, CLASSES), (1, CLASSES)]
LAYER_ENDS = np.cumsum([rows * columns for rows, columns in LAYER_SHAPES])
TRAINING_IMAGES = 1280
BATCH = 128
EPOCHS = 15
LEARNING_RATE = 0.2
MOMENTUM = 0.9


def layers(weights: Floats) -> list[Floats]:
    """Views into one flat array, so that a step takes one allreduce and fills its packets."""
    parts = np.split(weights, LAYER_ENDS[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, LAYER_SHAPES, strict=True)]


def forward(weights: Floats, images: Floats) -> tuple[Floats, Floats]:
    first, first_bias, second, second_bias = layers(weights)
    hidden = np.maximum(images @ first + first_bias, 0)
    return hidden, hidden @ second + second_bias


def gradient(weights: Floats, images: Floats, labels: Integers) -> Floats:
    """The gradient of the cross-entropy, summed over the images."""
    hidden, scores = forward(weights, images)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    error = odds / odds.sum(axis=1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    _, _, second, _ = layers(weights)
    hidden_error = error @ second.T * (hidden > 0)
    parts = [images.T @ hidden_error, hidden_error.sum(axis=0), hidden.T @ error, error.sum(axis=0)]
    return np.concatenate([part.ravel() for part in parts])


def batches() -> Iterator[Integers]:
    generator = np.random.default_rng(1)
    for _ in range(EPOCHS):
        yield from generator.permutation(TRAINING_IMAGES).reshape(-1, BATCH)


def train(batch_gradient: Callable[[Floats, Integers], Floats]) -> Floats:
    weights: Floats = np.random.default_rng(2).standard_normal(LAYER_ENDS[-1], np.float32) / 8
    velocity = np.zeros_like(weights)
    for batch in batches():
        velocity = MOMENTUM * velocity + batch_gradient(weights, batch) / BATCH
        weights -= LEARNING_RATE * velocity
    return weights


def main() -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = digits.data[order].astype(np.float32) / 16, digits.target[order]

    def alone(weights: Floats, batch: Integers) -> Floats:
        return gradient(weights, images[batch], labels[batch])

    def together(weights: Floats, batch: Integers) -> Floats:
        own_part = alone(weights, batch[comm.rank :: comm.size])
        comm.allreduce(own_part)
        return own_part

    def accuracy(weights: Floats) -> float:
        _, scores = forward(weights, images[TRAINING_IMAGES:])
        return float(np.mean(scores.argmax(axis=1) == labels[TRAINING_IMAGES:]))

    with wiresum.init() as comm:
        weights = train(together)
        stats = comm.stats()
    if comm.rank == 0:
        chunks = stats.chunks_in_switch + stats.chunks_on_host
        print(f"accuracy, data-parallel: {accuracy(weights):.2%}")
        print(f"accuracy, one process: {accuracy(train(alone)):.2%}")
        print(f"chunks summed in switches: {stats.chunks_in_switch / max(chunks, 1):.2%}")
        print(f"weights sha256: {hashlib.sha256(weights.tobytes()).hexdigest()}")


if __name__ == "__main__":
    # How BLAS splits a product among threads changes its rounding.
    with threadpool_limits(1):
        main()
