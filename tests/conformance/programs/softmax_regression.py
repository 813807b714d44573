"""Class-weighted cross-entropy of multinomial logistic regression with an elastic-net penalty."""

import numpy as np

SEED = 103


def make_args():
    rng = np.random.default_rng(SEED)
    centres = rng.normal(size=(4, 8))
    labels = rng.integers(0, 4, 120)
    X = centres[labels] + 1.5 * rng.normal(size=(120, 8))
    return {"W": 0.3 * rng.normal(size=(8, 4)), "b": 0.1 * rng.normal(size=4)}, X, labels


def loss(params, X, labels, l1=1e-3, l2=1e-2):
    W, b = params["W"], params["b"]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    scores = X.dot(W) + b
    e = np.exp(scores - np.max(scores, axis=1, keepdims=True))
    probs = e / e.sum(axis=1)[:, np.newaxis]
    picked = np.clip(probs[np.arange(X.shape[0]), labels], 1e-12, None)
    class_weight = 1.0 / np.bincount(labels)
    data_term = np.average(-np.log(picked), weights=class_weight[labels])
    return data_term + l1 * np.abs(W).sum() + 0.5 * l2 * np.linalg.norm(W, "fro") ** 2
