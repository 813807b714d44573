"""Graphs built by hand with `TracingContext`, and their text."""

import numpy as np
import pytest

import tracer
from tests.support import assert_same
from tracer import Spec, TracerError, TracingContext

X = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize("example", [Spec((2, 3)), np.ones((2, 3))], ids=["spec", "value"])
def test_a_graph_built_by_hand_runs_and_differentiates(example, engine):
    with TracingContext("norms") as context:
        x = context.add_parameter(example, "x")
        total = context.apply("sum", x * x, axis=1, name="total")
        graph = context.finalize({"norms": np.sqrt(total)})
    norms = np.sqrt(np.sum(X * X, axis=1))
    assert [node.name for node in graph.nodes] == ["multiply", "total", "sqrt"]
    assert_same(graph(X), {"norms": norms})
    assert_same(tracer.grad(lambda x: graph(x)["norms"].sum())(X), X / norms[:, None])


@pytest.mark.parametrize(
    ("name", "constants", "attrs", "expected"),
    [
        ("exp", (), {}, np.exp(X)),
        ("add", (2,), {}, X + 2),
        ("multiply", ([1, 2, 3],), {}, X * [1, 2, 3]),
        ("matmul", (X.T,), {}, X @ X.T),
        ("sum", (), {}, X.sum()),
        ("sum", (), {"axis": (0,), "keepdims": True}, X.sum(0, keepdims=True)),
        ("mean", (), {"axis": -1}, X.mean(-1)),
        ("reshape", (), {"shape": (3, -1)}, X.reshape(3, 2)),
        ("reshape", ((3, 2),), {}, X.reshape(3, 2)),
        ("sum", (0,), {}, X.sum(0)),
        ("transpose", (), {"axes": (1, 0)}, X.T),
        ("concatenate", (X,), {"axis": 0}, np.concatenate([X, X])),
        ("getitem", (), {"index": (1, slice(1, None))}, X[1, 1:]),
    ],
)
def test_ops_are_applied_by_name(name, constants, attrs, expected):
    with TracingContext() as context:
        x = context.add_parameter(Spec((2, 3)))
        graph = context.finalize(context.apply(name, x, *constants, name="result", **attrs))
    assert graph.nodes[-1].name == "result"
    assert_same(graph(X), expected)


def test_a_context_works_without_a_with_block():
    context = TracingContext()
    a, b = context.add_parameter(Spec((), float), "a"), context.add_parameter(Spec(3, np.float32), "b")
    graph = context.finalize((a + b, b))
    assert_same(graph(1.0, np.ones(3, np.float32)), (np.full(3, 2.0), np.ones(3, np.float32)))


def test_names_are_unique():
    with TracingContext() as context:
        x, y = context.add_parameter(1.0, "sin"), context.add_parameter(1.0, "sin")
        z = context.apply("cos", x, name="sin_2")
        graph = context.finalize(np.sin(np.sin(y + z)))
    names = [value.name for value in graph.parameters] + [node.name for node in graph.nodes]
    assert len(set(names)) == len(names) == 6


def test_a_constant_is_fixed_when_it_is_used():
    weights = np.ones(3)
    with TracingContext() as context:
        y = context.add_parameter(Spec((3,))) * weights
        weights[:] = 5
        graph = context.finalize(y + weights)
    weights[:] = 7
    assert_same(graph(np.ones(3)), np.full(3, 6.0))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda context, x: context.apply("no_such_op", x), "no op named 'no_such_op'"),
        (lambda context, x: context.apply("sin", x, name="x"), "'x' is already used"),
        (lambda context, x: context.add_parameter("text"), "expected numbers"),
        (lambda context, x: (context.finalize(x), context.apply("sin", x)), "has ended"),
        (lambda context, x: (context.finalize(x), context.add_parameter(1.0)), "has ended"),
        (lambda context, x: (context.finalize(x), context.finalize(x)), "has ended"),
        (lambda context, x: TracingContext().finalize(x), "traced value from outside"),
    ],
)
def test_misuse_is_refused(mistake, message):
    with TracingContext() as context, pytest.raises(TracerError, match=message):
        mistake(context, context.add_parameter(Spec((3,)), "x"))


def layer(w, x):
    hidden = np.tanh(x @ w)
    return np.sum(hidden * 2.0, axis=0)


def test_the_text_form_shows_types_attributes_and_lines():
    first = layer.__code__.co_firstlineno + 1
    assert str(tracer.trace(layer, Spec((3, 2), np.float32), Spec((5, 3), np.float32))).splitlines() == [
        "graph layer(w: float32[3,2], x: float32[5,3]):",
        f"  matmul: float32[5,2] = matmul(x, w)  # test_tracing.py:{first}",
        f"  tanh: float32[5,2] = tanh(matmul)  # test_tracing.py:{first}",
        f"  multiply: float32[5,2] = multiply(tanh, 2.0)  # test_tracing.py:{first + 1}",
        f"  sum: float32[2] = sum(multiply, axis=(0,), keepdims=False)  # test_tracing.py:{first + 1}",
        "  return sum",
    ]


def test_the_backward_pass_points_to_the_lines_that_it_differentiates():
    graph = tracer.trace(tracer.grad(lambda w, x: layer(w, x)[0]), Spec((3, 2)), Spec((5, 3)))
    products = [(node.source.text, node.source.backward) for node in graph.nodes if node.op.name == "matmul"]
    assert products == [("hidden = np.tanh(x @ w)", False), ("hidden = np.tanh(x @ w)", True)]


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [((-1,), float, ValueError), (None, float, TypeError), ((1.5,), float, TypeError), ((2,), str, TypeError)],
)
def test_a_bad_spec_is_refused(shape, dtype, error):
    with pytest.raises(error):
        Spec(shape, dtype)
