"""Each pass does its rewrite, and none changes a result beyond rounding."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracer
from tests.ops.table import normal
from tests.support import assert_same
from tracer.passes import PASSES, optimise

square, wide = normal(6, 6) + 4 * np.eye(6), normal(40, 30, 8)


def run_without(names, f, *args):
    graph = tracer.trace(f, *args)
    before, tracer.config.disabled_passes = tracer.config.disabled_passes, names
    try:
        with tracer.use_engine("graph"):
            return graph(*args), collections.Counter(node.op.name for node in optimise(graph, "graph").nodes)
    finally:
        tracer.config.disabled_passes = before


def likelihood(a):
    return np.sum(np.linalg.solve(a, np.ones(6)) ** 2) + np.linalg.slogdet(a)[1]


def valley(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


# A pass, a function and its argument, and an op of which the pass leaves fewer.
REWRITES = [
    ("common_subexpressions", lambda x: np.sin(x) + np.sin(x), square, "sin"),
    ("identities", lambda x: (x * 1.0).T.T / 1 + -x, square, "transpose"),
    ("broadcasts", lambda x: np.sin(np.broadcast_to(x[0], (6, 6))) + x, square, "broadcast_to"),
    ("signs", tracer.grad(lambda x: np.sum(np.sin(1 - 3 * (2 * np.cos(x))))), square, "multiply"),
    ("blocks", tracer.value_and_grad(valley), normal(300_001), "multiply"),
    ("blocks", tracer.value_and_grad(valley), np.asfortranarray(normal(601, 500)), "add_at"),
    ("factorisations", tracer.value_and_grad(likelihood), square, "solve"),
    ("products", tracer.grad(lambda x: np.sum(np.sin(x @ x[:, :1]))), square, "matmul"),
    (
        "short_axes",
        lambda x: [x.sum(-1), x.sum(0), (x > 0).sum((1, 2)), (x * np.cos(x)).sum(2, keepdims=True)],
        wide,
        "sum",
    ),
]


@pytest.mark.parametrize(("name", "f", "x", "op"), REWRITES)
def test_a_pass_saves_ops_and_keeps_the_result(name, f, x, op):
    (found, with_it), (expected, without) = run_without((), f, x), run_without({name}, f, x)
    assert with_it[op] < without[op]
    assert_same(found, expected)


def test_dead_code_goes_unless_it_could_raise():
    def f(x):
        np.sin(x), np.linalg.cholesky(x @ x.T)
        return x

    assert set(run_without((), f, square)[1]) == {"transpose", "matmul", "cholesky"}


def test_the_gradient_of_a_transposed_factor_has_its_layout():
    slope = tracer.grad(lambda w: np.sum(np.sin(square @ w.T)))
    found = run_without((), slope, square)[0]
    assert found.flags.c_contiguous
    assert_same(found, np.cos(square @ square.T).T @ square)


def test_constants_are_folded():
    with tracer.TracingContext() as context:
        graph = context.finalize(context.add_parameter(1.0) + context.apply("exp", np.zeros(2)))
    assert [node.op.name for node in optimise(graph, "graph").nodes] == ["add"]


def test_an_unknown_pass_is_an_error_that_lists_the_known_ones():
    with pytest.raises(ValueError, match="known ones are .*dead_code"):
        tracer.config.disabled_passes = {"nonesuch"}


def shifted(a, b):
    a = a.copy()
    a[1:] += b[:-1]
    return a


STEPS = [
    lambda a, b: a * b,
    lambda a, b: a - b,
    lambda a, b: -a + 1.0 * b,
    lambda a, b: a / (2 + b**2),
    lambda a, b: np.tanh(3 * a) * 0.5,
    lambda a, b: np.where(a > b, a, 0.5 * b),
    lambda a, b: a - b.max(-1, keepdims=True),
    lambda a, b: a * np.cos((a * b).sum(-1, keepdims=True)),
    lambda a, b: a + (a * b).mean(0),
    lambda a, b: a - np.sum(b**2) / b.size,
    lambda a, b: np.broadcast_to(a[0], a.shape) * b,
    lambda a, b: a @ b[0, :8] / 8,
    lambda a, b: a.swapaxes(0, 1).swapaxes(0, 1)[::-1],
    shifted,
]
choice = st.integers(0, 9)


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), choice, choice), min_size=1, max_size=8),
    st.sampled_from([(3, 8, 8), (70, 9, 8), (2100, 16, 8)]),
    st.sampled_from("fd"),
)
def test_random_programs_agree_with_passes_on_and_off(steps, shape, dtype):
    def loss(x):
        values = [x, np.cos(x)]
        for step, i, j in steps:
            values.append(step(values[-1 - i % len(values)], values[-1 - j % len(values)]))
        return np.mean(np.sin(values[-1])) + np.mean(values[-2] ** 2), values[-1]

    f, x = tracer.value_and_grad(loss, has_aux=True), normal(*shape).astype(dtype)
    untouched, tolerance = x.copy(), 1e-3 if dtype == "f" else 1e-10
    expected = f(x)
    for disabled in ((), PASSES):
        (value, aux), slope = run_without(disabled, f, x)[0]
        assert_same([value, aux, slope * x.size], [*expected[0], expected[1] * x.size], tolerance, tolerance)
    assert_same(x, untouched, 0, 0)


def test_a_blockwise_chain_takes_a_large_constant_by_rows():
    weights, x = np.arange(600_000.0).reshape(600, 1000), np.ones((600, 1000))
    f = lambda x: np.sqrt(np.abs(np.sin(x) * (weights + 0)) + 1) - 2
    graph = tracer.trace(f, tracer.Spec(x.shape))
    assert "blockwise" in graph.numpy_source()
    with tracer.use_engine("graph"):
        assert_same(graph(x), f(x))
