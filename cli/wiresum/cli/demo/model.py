"""A small network that learns to copy a fixed random one. It exists to make real gradients."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

INPUTS = 246
OUTPUTS = 10
WEIGHTS_PER_UNIT = INPUTS + OUTPUTS
_BATCH = 64
_LEARNING_RATE = 0.5


class Network:
    """One hidden layer of `units` tanh units, with all its weights in one flat array."""

    def __init__(self, units: int) -> None:
        generator = np.random.default_rng(0)
        self._teacher = generator.standard_normal((INPUTS, OUTPUTS), np.float32)
        self._weights = generator.standard_normal(units * WEIGHTS_PER_UNIT, np.float32) / 16
        self._first = self._weights[: units * INPUTS].reshape(INPUTS, units)
        self._second = self._weights[units * INPUTS :].reshape(units, OUTPUTS)

    def gradient(self, step: int, rank: int) -> tuple[float, Floats]:
        """The cross-entropy of one rank's batch, and its gradient."""
        generator = np.random.default_rng([1, step, rank])
        inputs = generator.standard_normal((_BATCH, INPUTS), np.float32)
        right = np.arange(_BATCH), (inputs @ self._teacher).argmax(axis=1)
        hidden = np.tanh(inputs @ self._first)
        scores = hidden @ self._second
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        error = odds / odds.sum(axis=1, keepdims=True)
        loss = -float(np.log(error[right]).mean())
        error[right] -= 1
        first = inputs.T @ (error @ self._second.T * (1 - hidden**2))
        return loss, np.concatenate([first.ravel(), (hidden.T @ error).ravel()]) / _BATCH

    def descend(self, gradient: Floats) -> None:
        self._weights -= _LEARNING_RATE * gradient
