"""Train a small network, written in plain NumPy, on handwritten digits, once on each engine.

The images are the UCI optical digits that ship with scikit-learn.
"""

import itertools
import time
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from tqdm.auto import trange

import tracer

ENGINES = ("eager", "graph", "native", "xla")


class Digits(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


def load_data(held_out=397, seed=0):
    """The training set and the held-out set, with pixels scaled to [0, 1]."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(labels))
    return tuple(Digits(images[rows] / 16, labels[rows]) for rows in (order[held_out:], order[:held_out]))


def init_params(widths=(64, 64, 10), seed=0):
    rng = np.random.default_rng(seed)
    return [{"w": rng.normal(0, m**-0.5, (m, n)), "b": np.zeros(n)} for m, n in itertools.pairwise(widths)]


def predict(params, images):
    """A score for each digit."""
    x = images
    for layer in params[:-1]:
        x = np.tanh(x @ layer["w"] + layer["b"])
    return x @ params[-1]["w"] + params[-1]["b"]


def loss(params, images, labels):
    """The mean cross-entropy."""
    scores = predict(params, images)
    scores = scores - scores.max(axis=1, keepdims=True)
    log_probabilities = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return -np.mean(log_probabilities[np.arange(len(labels)), labels])


def accuracy(params, images, labels):
    return np.mean(predict(params, images).argmax(axis=1) == labels)


@tracer.function
def step(params, images, labels, rate):
    """One step of gradient descent. Returns the new parameters, and the loss at the old ones."""
    value, gradients = tracer.value_and_grad(loss)(params, images, labels)
    pairs = zip(params, gradients, strict=True)
    return [{name: layer[name] - rate * gradient[name] for name in layer} for layer, gradient in pairs], value


def train(data, epochs=40, batch_size=50, rate=0.5, label=None):
    """Returns the trained parameters, and the mean loss of each epoch."""
    params, losses, rng = init_params(), [], np.random.default_rng(0)
    progress = trange(epochs, desc=label, unit="epoch", leave=False, disable=None)
    for epoch in progress:
        order = rng.permutation(len(data.labels))
        values = []
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            params, value = step(params, data.images[rows], data.labels[rows], rate * (1 - epoch / epochs))
            values.append(value)
        losses.append(np.mean(values))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return params, np.array(losses)


def main():
    training, held_out = load_data()
    print(f"{len(training.labels)} training images, {len(held_out.labels)} held out.")
    print("Times include tracing and compiling, and for xla the import of JAX.\n")
    print(f"{'engine':8}{'final loss':>16}{'held-out accuracy':>20}{'time':>10}")
    for engine in ENGINES:
        start = time.perf_counter()
        with tracer.use_engine(engine):
            params, losses = train(training, label=engine)
        elapsed = time.perf_counter() - start
        print(f"{engine:8}{losses[-1]:16.12f}{accuracy(params, *held_out):20.1%}{elapsed:8.2f} s")


if __name__ == "__main__":
    main()
