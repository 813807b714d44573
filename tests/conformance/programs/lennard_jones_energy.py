"""Truncated and shifted Lennard-Jones energy per atom in a periodic box, by the minimum-image rule."""

import numpy as np

SEED = 107


def make_args():
    rng = np.random.default_rng(SEED)
    spacing = 1.2
    lattice = spacing * np.mgrid[0:4, 0:4, 0:3].reshape(3, -1).T
    positions = lattice + 0.05 * rng.standard_normal(lattice.shape)
    return positions.ravel(), spacing * np.array([4.0, 4.0, 3.0])


def pair_energy(r, epsilon=1.0, sigma=1.0):
    sr6 = (sigma / r) ** 6
    return 4 * epsilon * (sr6**2 - sr6)


def loss(coords, box, cutoff=1.75):
    pos = coords.reshape(-1, 3)
    i, j = np.triu_indices(len(pos), k=1)
    delta = pos[i] - pos[j]
    delta = delta - box * np.round(delta / box)
    r = np.linalg.norm(delta, axis=1)
    return np.sum((pair_energy(r) - pair_energy(cutoff)) * (r < cutoff)) / len(pos)
