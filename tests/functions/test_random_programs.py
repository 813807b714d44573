"""Whole programs, drawn at random, against NumPy and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracer
from tests.ops.table import normal
from tests.support import assert_same, central_difference

# Each step makes a square matrix from two earlier ones. All are smooth, and none grows fast.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - 0.5 * b,
    "multiply": lambda a, b: a * np.tanh(b),
    "divide": lambda a, b: a / (1 + b**2),
    "sin": lambda a, b: np.sin(a),
    "softplus": lambda a, b: np.logaddexp(a, 0),
    "identities": lambda a, b: (a + 0) * 1,
    "constant": lambda a, b: np.ones_like(a) * 0.5,
    "matmul": lambda a, b: np.tanh(a) @ b / len(a),
    "transpose": lambda a, b: a.T,
    "reverse": lambda a, b: a[::-1],
    "reshape": lambda a, b: a.T.reshape(-1)[::-1].reshape(a.shape),
    "row": lambda a, b: a + b[0],
    "element": lambda a, b: a * np.cos(b[1, 0]),
    "centre": lambda a, b: a - b.mean(axis=1, keepdims=True),
    "broadcast": lambda a, b: np.broadcast_to(np.sin(a).sum(axis=0) / len(a), a.shape),
    "gather": lambda a, b: a[np.arange(len(a)) // 2],
    "splice": lambda a, b: np.concatenate([a[:, 1:], b[:, :1]], axis=1),
    "where": lambda a, b: np.where(np.tri(len(a), dtype=bool), a, b),
    "complex": lambda a, b: (np.exp(1j * a) * b).imag,
}
earlier = st.integers(1, 5)
programs = st.lists(st.tuples(st.sampled_from(list(STEPS)), earlier, earlier), min_size=3, max_size=12)


def function_of(program):
    def f(x, y):
        values = [x, y]
        for name, i, j in program:
            values.append(STEPS[name](values[-i % len(values)], values[-j % len(values)]))
        return np.mean(np.sin(values[-1]) * values[-2]) + np.mean(values[len(values) // 2])

    return f


# At 24 x 24 the graph engine reuses buffers.
@pytest.mark.parametrize(
    ("engine", "size", "examples"),
    [("eager", 3, 30), ("graph", 3, 30), ("graph", 24, 30), ("native", 3, 8), ("native", 47, 6), ("xla", 3, 6)],
)
def test_values_and_derivatives(engine, size, examples):
    point, direction = ([normal(size, size, seed=seed + i) for i in range(2)] for seed in (0, 10))

    @settings(max_examples=examples)
    @given(programs)
    def check(program):
        f = function_of(program)
        gradient = tracer.grad(f, (0, 1))

        def everything(x, y):
            return (
                tracer.jvp(f, (x, y), direction),
                tracer.jvp(gradient, (x, y), direction),
                tracer.vmap(f, (0, None))(np.stack([x, y]), y),
            )

        with tracer.use_engine(engine):
            run = everything if engine == "eager" else tracer.trace(everything, *[tracer.Spec((size, size))] * 2)
            (value, slope), (gradients, curvature), batch = run(*point)
        assert_same([value, batch], [f(*point), np.array([f(*point), f(point[1], point[1])])], atol=1e-12)
        expected = central_difference(f, point, direction)
        assert_same([slope, np.vdot(gradients, direction)], [expected, expected], rtol=1e-6, atol=1e-8)
        assert_same(curvature, central_difference(gradient, point, direction), rtol=1e-6, atol=1e-8)

    check()
