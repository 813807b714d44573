"""Ordinary NumPy programs, unmodified, against NumPy and central differences.

Each module in `programs/` defines `make_args()` and `loss(params, ...)`.
"""

import importlib
import pkgutil

import numpy as np
import optree
import pytest

import tracer
from tests.conformance import programs
from tests.support import central_difference


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(programs.__path__)])
def test_value_and_gradient(name, engine):
    program = importlib.import_module(f"{programs.__name__}.{name}")
    start, *data = program.make_args()
    step, rng = tracer.function(tracer.value_and_grad(program.loss)), np.random.default_rng(0)

    def random_direction():
        return optree.tree_map(lambda x: (np.abs(x) + 0.1) * rng.standard_normal(np.shape(x)), start)

    def moved(point, distance):
        return optree.tree_map(lambda x, d: x + distance * d, point, random_direction())

    def check(point):
        value, gradient = step(point, *data)
        np.testing.assert_allclose(value, program.loss(point, *data), rtol=1e-9)
        for direction in (random_direction(), random_direction()):
            terms = optree.tree_leaves(optree.tree_map(np.multiply, gradient, direction))
            slope = central_difference(lambda x: program.loss(x, *data), [point], [direction], step=1e-7)
            scale = sum(np.sum(np.abs(term)) for term in terms)
            np.testing.assert_allclose(sum(map(np.sum, terms)), slope, atol=1e-6 * scale, rtol=0)

    # A distant point may take other branches, and on xla each new path is another compilation.
    for base in [start] if engine == "xla" else [start, moved(start, 1e-3), moved(start, 1e-2)]:
        check(base)
        replays = step.explain().replays
        check(moved(base, 1e-6))
        assert engine == "eager" or step.explain().replays == replays + 1, step.explain()
