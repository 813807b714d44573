"""A function that has become hot notices every change that a cold one would."""

import collections

import numpy as np
import pytest

import tracer
from tests.functions.state.test_guards import CHANGES, STATE, module_from
from tests.support import assert_same

x = np.array([1.0, 2.0])
Pair = collections.namedtuple("Pair", "a b")


def hot(f, *args, **kwargs):
    traced = tracer.function(f)
    for _ in range(12):
        traced(*args, **kwargs)
    assert traced._shortcut is not None
    return traced


@pytest.mark.parametrize(("expression", "change"), [row[:2] for row in CHANGES.values()], ids=CHANGES)
def test_changed_state(expression, change, tmp_path):
    module = module_from(f"{STATE}def f(x): return {expression}\n", tmp_path)
    traced = hot(module.f, x)
    exec(change, vars(module))
    assert_same(traced(x), module.f(x))


def described(tree, k=1, *, mode="a"):
    first = tree["p"][0]
    return first * k if first.sum() > 0 else -first, len(tree["p"]), list(tree), mode, type(tree["p"]).__name__


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (({"p": [x[:1], x], "q": None}, 2), {}),
        (({"p": [x.astype("f4"), x], "q": None}, 2), {}),
        (({"p": [x.astype(">f8"), x], "q": None}, 2), {}),
        (({"p": [-x, x], "q": None}, 2), {}),
        (({"p": [x], "q": None}, 2), {}),
        (({"p": Pair(x, x), "q": None}, 2), {}),
        (({"q": None, "p": [x, x]}, 2), {}),
        (({"p": [x, x], "q": None}, 3), {}),
        (({"p": [x, x], "q": None}, 2j), {}),
        (({"p": [x, x], "q": None},), {}),
        (({"p": [x, x], "q": None}, 2), {"mode": "b"}),
    ],
)
def test_changed_arguments(args, kwargs):
    found, expected = hot(described, {"p": [x, x], "q": None}, 2)(*args, **kwargs), described(*args, **kwargs)
    assert_same(found[0], expected[0])
    assert found[1:] == expected[1:]


def test_a_changed_engine_gradient_or_transform():
    slope = hot(tracer.grad(lambda x: np.sum(np.floor(x) + x * x)), x)
    with tracer.register_gradient(np.floor, lambda g, out, x: g, scoped=True):
        assert_same(slope(x), 2 * x + 1)
    square = hot(np.square, x)
    assert_same(tracer.jacobian(square)(x), np.diag(2 * x))
    sine = hot(np.sin, x)
    with tracer.use_engine("eager"):
        sine(x)
    assert sine.explain().eager_calls == 1


def test_large_results_on_xla_stay_their_callers_own():
    f, big = tracer.function(lambda a, b: (a, 2 * b), engine="xla"), np.arange(600_000.0)
    results = [f(big + i, big[::-1]) for i in range(12)]
    for i, (same, doubled) in enumerate(results):
        assert (same[5], doubled[-2]) == (5 + i, 2)
        same[5] = doubled[-2] = -1
