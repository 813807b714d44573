"""`function`: the ways to call it, and its cache."""

import collections
import gc
import inspect
import pickle
import weakref

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed

X = np.array([1.0, 2.0, 3.0])
Point = collections.namedtuple("Point", "x y")


@tracer.function
def affine(x, scale=2.0, *, shift=0.0):
    """Scale, then shift."""
    return x * scale + shift


class Model:
    def __init__(self, weight):
        self.weight = weight

    @tracer.function
    def predict(self, x):
        return self.weight * x

    @classmethod
    @tracer.function
    def double(cls, x):
        return 2 * x

    @staticmethod
    @tracer.function
    def triple(x):
        return 3 * x


def test_it_looks_like_the_function():
    assert (affine.__name__, affine.__doc__) == ("affine", "Scale, then shift.")
    assert list(inspect.signature(affine).parameters) == ["x", "scale", "shift"]
    assert pickle.loads(pickle.dumps(affine)) is affine


def test_keywords_and_defaults(compiled):
    for _ in range(2):
        assert_same(affine(X), 2 * X)
        assert_same(affine(X, scale=3.0, shift=1.0), 3 * X + 1)
        assert_same(affine(X, shift=3.0, scale=1.0), X + 3)
        assert_same(affine(shift=X, x=1.0), X + 2)
    with pytest.raises(TypeError, match="offset"):
        affine(X, offset=1.0)


def test_methods(engine):
    first, second = Model(X), Model(-X)
    for _ in range(2):
        assert_same([first.predict(X), second.predict(X), Model.predict(first, X)], [X * X, -X * X, X * X])
        assert_same([Model.double(X), first.double(X), first.triple(X)], [2 * X, 2 * X, 3 * X])
    assert first.predict.explain().engine == engine


def test_pytrees_keep_their_types_and_order(compiled):
    def f(tree):
        return {"z": Point(tree["b"].y, [tree["a"] * 2, None]), "a": list(tree), "n": 3}

    for tree in ({"b": Point(X, -X), "a": 1.0}, {"a": 1.0, "b": Point(X, -X)}):
        result = replayed(f)(tree)
        assert_same(result["z"], f(tree)["z"])
        assert (list(result), result["a"], result["n"]) == (["z", "a", "n"], list(tree), 3)


def test_a_nested_function_joins_the_outer_graph(compiled):
    outer = tracer.function(lambda x: np.sum(affine(np.sin(x), shift=x)))
    for x in (X, -X):
        assert_same(outer(x), np.sum(2 * np.sin(x) + x))
    assert (outer.explain().traces, outer.explain().replays) == (1, 1)
    assert [node.op.name for node in outer.explain().graph.walk()] == ["sin", "multiply", "add", "sum"]


def test_recursion():
    @tracer.function
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    for n in (3, 5, 3, 2):
        assert_same(power(X, n), X**n)
        assert_same(tracer.grad(lambda x, n=n: power(x, n).sum())(X), n * X ** (n - 1))


def test_it_traces_once_for_each_shape_dtype_and_static_value():
    f = tracer.function(lambda x, rate, axis: np.sum(x * rate, axis), engine="graph")
    calls = [(X, 0.1, 0), (X[:2], 0.1, 0), (X.astype(np.float32), 0.1, 0), (X, 0.1, None)]
    for scale in (1.0, 2.0, 3.0):
        for x, rate, axis in calls:
            assert_same(f(x * scale, rate * scale, axis), np.sum(x * scale * (rate * scale), axis))
    assert (f.explain().traces, f.explain().replays) == (4, 8)


def test_equal_durations_are_told_apart_by_their_unit():
    f = tracer.function(lambda x, step: x * step.astype(int))
    assert [f(1.0, np.timedelta64(1, "m")), f(1.0, np.timedelta64(60, "s"))] == [1, 60]


def test_python_scalars_are_weak_and_numpys_are_not(compiled):
    f = lambda x, a: (x * a, x * (a + 1), a * 2)
    x = np.ones(2, np.float32)
    for a in (0.5, np.float64(0.5), np.array(0.5), 2, 1j):
        found, expected = replayed(f)(x, a), f(x, a)
        assert_same(found, expected)
        assert type(found[2]) is type(expected[2])


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(tracer.config, "cache_size", 4)
    f, graphs = tracer.function(np.sum, engine="graph"), []
    for n in range(12):
        assert [f(np.ones(n)) for _ in range(3)] == [n] * 3
        graphs.append(weakref.ref(f.explain().graph))
    gc.collect()
    assert sum(graph() is not None for graph in graphs) == 4


def test_arguments_are_not_kept_alive():
    f, x = tracer.function(lambda x: np.sin(x) * x, engine="graph"), np.ones(3)
    f(x)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None
