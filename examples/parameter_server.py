"""Trains on scikit-learn's digits with a parameter server that sees only summed gradients.

    wiresum run -n 4 -- python examples/parameter_server.py

Rank 0 holds the optimiser, and the other ranks the data.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import wiresum

Named = dict[str, NDArray[np.float32]]

TRAINING_IMAGES, STEPS = 1280, 100
LEARNING_RATE, MOMENTUM = 1.0, 0.9


def initial_model() -> Named:
    return {"weights": np.zeros((64, 10), np.float32), "bias": np.zeros(10, np.float32)}


def serve(server: wiresum.ParameterServer) -> None:
    model, velocity = initial_model(), initial_model()

    def update(sums: Named) -> Named:
        for name in model:
            velocity[name] = MOMENTUM * velocity[name] + sums[name] / sums["images"]
            model[name] -= LEARNING_RATE * velocity[name]
        return model

    print(f"updates: {server.serve(update)}")


def work(server: wiresum.ParameterServer, worker: int, workers: int) -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = digits.data[order].astype(np.float32) / 16, digits.target[order]
    own, held_out = slice(worker, TRAINING_IMAGES, workers), slice(TRAINING_IMAGES, None)
    model = initial_model()
    for _ in range(STEPS):
        scores = images[own] @ model["weights"] + model["bias"]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        error = odds / odds.sum(axis=1, keepdims=True) - np.eye(10, dtype=np.float32)[labels[own]]
        gradients = {"weights": images[own].T @ error, "bias": error.sum(axis=0)}
        model = server.push({**gradients, "images": np.float32(len(error))})
    guesses = (images[held_out] @ model["weights"] + model["bias"]).argmax(axis=1)
    if worker == 0:
        print(f"accuracy: {np.mean(guesses == labels[held_out]):.2%}")


def main() -> None:
    with wiresum.init() as comm, wiresum.ParameterServer(comm, rank=0) as server:
        if comm.rank == 0:
            serve(server)
        else:
            work(server, comm.rank - 1, comm.size - 1)


if __name__ == "__main__":
    main()
