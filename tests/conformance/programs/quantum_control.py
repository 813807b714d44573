"""Infidelity of a qubit gate driven by piecewise constant pulses."""

import numpy as np
from scipy.linalg import expm

X, Y, Z = (np.array(m, dtype=complex) for m in ([[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]))
HADAMARD = (X + Z) / np.sqrt(2)


def make_args():
    return (np.random.default_rng(4).normal(size=(3, 2)),)


def loss(pulses):
    U = np.eye(2, dtype=np.complex128)
    for u, v in pulses:
        U = expm(-0.4j * (0.3 * Z + u * X + v * Y)) @ U
    state = np.kron(U[:, 0], U[:, 1].conj())
    overlap = np.trace(HADAMARD.conj().T @ U) / 2
    return 1 - abs(overlap) ** 2 + 0.1 * np.vdot(state, np.roll(state, 1)).real
