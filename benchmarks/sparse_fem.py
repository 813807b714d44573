"""The compliance of a cantilever with 100,000 unknowns, as topology optimisation computes it.

    python benchmarks/sparse_fem.py [columns rows]

Every call gets new densities, so none can use the factors of an earlier one.
"""

import sys
import time

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.linalg import spsolve

import tracer


def element_stiffness(poisson=0.3):
    """That of a square bilinear element in plane stress, by Gauss quadrature."""
    elasticity = np.array([[1, poisson, 0], [poisson, 1, 0], [0, 0, (1 - poisson) / 2]]) / (1 - poisson**2)
    xs, ys = corners = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]])
    stiffness = np.zeros((8, 8))
    for x, y in corners.T / np.sqrt(3):
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = xs * (1 + ys * y) / 4
        strain[1, 1::2] = strain[2, ::2] = ys * (1 + xs * x) / 4
        stiffness += strain.T @ elasticity @ strain
    return stiffness


def cantilever(columns, rows):
    """The compliance as a function of the elements' densities, and the number of unknowns."""
    nodes = np.arange((columns + 1) * (rows + 1)).reshape(columns + 1, rows + 1)
    corners = np.stack([nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]], -1).reshape(-1, 4)
    dofs = (2 * corners[:, :, None] + np.arange(2)).reshape(-1, 8)
    iK, jK = np.repeat(dofs, 8, axis=1).ravel(), np.tile(dofs, 8).ravel()
    size, KE = 2 * nodes.size, element_stiffness()
    free, force = np.arange(2 * (rows + 1), size), np.zeros(size)
    force[-1] = -1.0

    def compliance(density):
        sK = (KE.reshape(64, 1) * (1e-9 + density**3)).flatten(order="F")
        K = coo_matrix((sK, (iK, jK)), shape=(size, size)).tocsc()
        u = np.zeros(size)
        u[free] = spsolve(K[free, :][:, free], force[free])
        return force @ u

    return compliance, free.size


def main(columns=316, rows=158):
    compliance, unknowns = cantilever(columns, rows)
    rng = np.random.default_rng(0)

    def seconds(function):
        density, start = rng.uniform(0.3, 1.0, columns * rows), time.process_time()
        function(density)
        return time.process_time() - start

    plain = min(seconds(compliance) for _ in range(3))
    step = tracer.function(tracer.value_and_grad(compliance))
    first, *later = (seconds(step) for _ in range(5))
    eager = seconds(tracer.value_and_grad(compliance))
    print(f"{unknowns:,} unknowns. SciPy's value alone takes {plain:.2f} s of CPU time. Value and gradient:")
    for name, taken in {"first call": first, "second call": later[0], "warm": min(later), "eager": eager}.items():
        print(f"  {name:12}{taken:6.2f} s {taken / plain:6.2f} x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
