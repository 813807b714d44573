"""Deflection of a membrane by Jacobi sweeps, with swapped buffers and a sparse observation matrix."""

import numpy as np
import scipy.sparse as sp

N = 7
OBSERVE = sp.random(5, N * N, density=0.2, random_state=3, format="csr")


def make_args():
    rng = np.random.default_rng(3)
    return rng.normal(size=(N, N)), rng.normal(size=5)


def loss(load, readings):
    old, new = np.zeros((N, N)), np.empty((N, N))
    for _ in range(6):
        new[:] = old
        inner = new[1:-1, 1:-1]
        np.add(old[:-2, 1:-1] + old[2:, 1:-1], old[1:-1, :-2] + old[1:-1, 2:], out=inner)
        inner += np.tanh(load[1:-1, 1:-1])
        inner /= 4
        new[0] = new[1]
        old, new = new, old
    residual = OBSERVE @ old.ravel() - readings
    return residual.dot(residual) + 0.1 * np.sum(OBSERVE.T.dot(residual) ** 2)
