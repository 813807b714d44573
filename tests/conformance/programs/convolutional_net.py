"""A small convolutional network of layer objects, with dropout drawn from a fixed seed."""

import numpy as np


class Conv:
    def __init__(self, kernel):
        self.kernel = kernel

    def forward(self, x):
        n, h, w = x.shape
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1)), mode="edge")
        out = np.zeros((n, h, w))
        for i, j in np.ndindex(*self.kernel.shape):
            out += self.kernel[i, j] * padded[:, i : i + h, j : j + w]
        return np.maximum(out, 0.1 * out, out=out)


class Pool:
    def forward(self, x):
        n, h, w = x.shape
        return x.reshape(n, h // 2, 2, w // 2, 2).max(axis=(2, 4)).reshape(n, -1)


def make_args():
    rng = np.random.default_rng(11)
    images = rng.integers(0, 256, (5, 4, 4), dtype=np.uint8)
    return [rng.normal(size=(3, 3)), rng.normal(size=(4, 3))], images, [0, 2, 1, 1, 0]


def loss(params, images, labels):
    x = images.astype(np.float32) / 255
    for layer in (Conv(params[0]), Pool()):
        x = layer.forward(x)
    x *= np.random.RandomState(0).binomial(1, 0.8, x.shape) / 0.8
    logits = x @ params[1]
    one_hot = np.zeros_like(logits)
    one_hot[range(len(labels)), labels] = 1
    return np.mean(np.log(np.exp(logits).sum(1)) - (one_hot * logits).sum(1))
