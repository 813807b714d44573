"""Mean squared error of a batch-normalised multilayer perceptron on assays with missing measurements."""

import itertools

import numpy as np

SEED = 116


class Assays:
    def __init__(self, features, targets):
        self.features = features
        self.targets = targets

    @property
    def measured(self):
        return ~np.isnan(self.targets)


def make_args():
    rng = np.random.default_rng(SEED)
    X = rng.normal(size=(64, 5))
    Y = np.column_stack([np.sin(X[:, 0]) * X[:, 1], X[:, 2] ** 2 - X[:, 3]])
    Y[rng.random(Y.shape) < 0.2] = np.nan
    sizes = [5, 10, 8, 2]
    layers = [
        {"W": rng.normal(size=(m, n)) / np.sqrt(m), "b": 0.1 * rng.normal(size=n)} for m, n in itertools.pairwise(sizes)
    ]
    return layers, Assays(X, Y)


def standardise_columns(z):
    """Centre and scale in place."""
    z -= z.mean(axis=0)
    z /= z.std(axis=0) + 1e-5


def loss(layers, data):
    h = data.features
    for layer in layers[:-1]:
        z = np.dot(h, layer["W"])
        standardise_columns(z)
        z += layer["b"]
        h = np.where(z > 0, z, np.expm1(z))
    predicted = np.dot(h, layers[-1]["W"]) + layers[-1]["b"]
    seen = data.measured
    mse = np.mean((predicted[seen] - data.targets[seen]) ** 2)
    return mse + 1e-3 * sum((layer["W"] ** 2).sum() for layer in layers)
