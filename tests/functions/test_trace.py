"""`trace`, and calling the `Graph` that it returns."""

import numpy as np
import pytest

import tracer
from tests.support import assert_same
from tracer import Spec, TracerError

PARAMS, X = {"w": np.arange(6.0).reshape(3, 2) / 10, "b": 0.5}, np.arange(12.0).reshape(4, 3) / 10


def layer(params, x, activation):
    y = x @ params["w"] + params["b"]
    return {"y": np.tanh(y) if activation == "tanh" else y, "mean": y.mean()}


@pytest.mark.parametrize(
    "examples",
    [({"w": np.ones((3, 2)), "b": 0.0}, np.ones((4, 3))), ({"w": Spec((3, 2)), "b": Spec(())}, Spec((4, 3)))],
    ids=["values", "specs"],
)
def test_a_graph_is_called_like_its_function(examples, engine):
    graph = tracer.trace(layer, *examples, "tanh")
    assert [(p.name, p.shape) for p in graph.parameters] == [("params", (3, 2)), ("params_1", ()), ("x", (4, 3))]
    assert_same(graph(PARAMS, X, "tanh"), layer(PARAMS, X, "tanh"))


def test_a_graph_composes_with_the_transforms():
    graph = tracer.trace(lambda x: np.sum(np.sin(x)), Spec((3,)))
    assert_same(tracer.vmap(tracer.grad(graph))(X), np.cos(X))
    assert_same(tracer.hessian(graph)(X[1]), np.diag(-np.sin(X[1])))
    assert_same(tracer.trace(lambda x: 2 * graph(x), Spec((3,)))(X[1]), 2 * np.sum(np.sin(X[1])))
    assert_same(tracer.function(graph)(X[1]), np.sum(np.sin(X[1])))


def test_lists_and_python_numbers_convert():
    graph = tracer.trace(lambda x, a: x * a, Spec((2,), np.float32), Spec((), np.float32))
    assert_same(graph([1, 2.5], 2), np.float32([2, 5]))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((PARAMS, X[:2], "tanh"), r"`x` was traced with shape \(4, 3\), but got shape \(2, 3\)"),
        ((PARAMS, X.astype(np.float32), "tanh"), r"`x` was traced as float64\[4,3\], but got float32"),
        ((PARAMS, X, "relu"), "traced with 'tanh' fixed"),
        ((PARAMS, X), "should have the structure"),
        (({"w": PARAMS["w"]}, X, "tanh"), "should have the structure"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(args, message):
    with pytest.raises(TracerError, match=message):
        tracer.trace(layer, PARAMS, X, "tanh")(*args)


def test_a_graph_refuses_data_that_takes_another_path(engine):
    graph = tracer.trace(lambda x: x if x > 0 else -x, 1.0)
    assert graph(2.0) == 2
    with pytest.raises(TracerError, match="do not take.\n.*x if x > 0"):
        graph(-2.0)


def test_a_graph_cannot_write_into_its_argument():
    x = np.ones(3)
    with pytest.raises(TracerError, match="writes into its argument `x`"):
        tracer.trace(lambda x: np.add(x, 1, out=x), x)
    assert_same(x, np.ones(3))


def test_a_trace_that_grows_without_end_is_stopped(monkeypatch):
    def endless(x):
        while True:
            x = np.sin(x)

    monkeypatch.setattr(tracer.config, "max_graph_nodes", 50)
    with pytest.raises(TracerError, match="passed 50 ops"):
        tracer.trace(endless, 1.0)
