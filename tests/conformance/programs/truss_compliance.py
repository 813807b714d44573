"""Compliance plus material volume of a plane cantilever truss, over bar areas and joint positions."""

import numpy as np

SEED = 128

BARS = [(0, 2), (2, 4), (1, 3), (3, 5), (2, 3), (4, 5), (0, 3), (1, 2), (2, 5)]
YOUNG = 200.0


def make_args():
    rng = np.random.default_rng(SEED)
    nodes = np.array([[i, j] for i in range(3) for j in range(2)], dtype=float)
    load = np.zeros(12)
    load[9] = -2.0
    params = {"areas": rng.uniform(0.5, 1.5, len(BARS)), "nodes": nodes + 0.05 * rng.normal(size=nodes.shape)}
    return params, load, [0, 1, 2, 3]


def loss(params, load, fixed):
    nodes = params["nodes"]
    ndof = nodes.size
    K = np.zeros((ndof, ndof))
    volume = 0.0
    for (i, j), area in zip(BARS, params["areas"], strict=False):
        span = nodes[j] - nodes[i]
        length = np.linalg.norm(span)
        direction = np.append(-span, span) / length
        dofs = [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        K[np.ix_(dofs, dofs)] += YOUNG * area / length * np.outer(direction, direction)
        volume += area * length
    free = np.setdiff1d(np.arange(ndof), fixed)
    u = np.zeros(ndof)
    u[free] = np.linalg.solve(K[free][:, free], load[free])
    return load @ u + 0.02 * volume
