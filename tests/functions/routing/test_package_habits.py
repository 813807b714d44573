"""What packages do around their numerical work: write signatures with `exec`, and keep lists of objects."""

import math
import time
import warnings

import numpy as np
import pytest

import tracer
from tests.support import assert_same
from tracer.functions.routing.forwarding import forwards_to
from tracer.functions.state.journal import Journal


def written(source, **namespace):
    exec(source, namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "source, forwards",
    [
        ("def f(): return g()", True),
        ("def f(a, b=1): return g(a, b)", True),
        ("def f(a, b=1, **named): return g(a, b=b, **named)", True),
        ("def f(a, *more, c=2, **named): return g(a, *more, c=c, **named)", True),
        ("def f(a, *, c): return g(a, c=c)", True),
        ("def f(a): return g(*a)", False),
        ("def f(a): return g(a[0])", False),
        ("def f(a): return g(a) + a", False),
        ("def f(a): return a.g(a)", False),
        ("def f(a, b): return g(a, c=b)", False),
    ],
)
def test_which_functions_only_forward(source, forwards):
    assert forwards_to(written(source).__code__) == ("g" if forwards else None)


def test_routing_goes_on_behind_a_function_that_only_forwards():
    f = written("def f(x, *, scale=2.0): return g(x, scale=scale)", g=lambda x, scale: scale * math.sin(x))
    slope = tracer.function(tracer.grad(lambda x: f(x)), engine="graph")
    for change, expected in [
        (lambda: None, 2 * math.cos(1)),
        (lambda: f.__kwdefaults__.update(scale=3.0), 3 * math.cos(1)),
        (lambda: f.__globals__.update(g=lambda x, scale: scale * math.exp(x)), 3 * math.e),
    ]:
        change()
        assert_same([slope(1.0), slope(1.0)], [expected] * 2)
    assert not slope.explain().eager_calls


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_nothing_more_is_guarded_once_code_without_source_is_known_not_to_be_pure(monkeypatch):
    reads, read = [], Journal.read
    monkeypatch.setattr(Journal, "read", lambda *args: reads.append(args) or read(*args))
    f = written("def f(x): return x * len(table) * (time() > 0)", time=time.time, table=[[[[{}] * 2000]]])
    assert tracer.function(lambda x: f(x))(2.0) == 2.0
    assert 0 < len(reads) < 100


class Joint:
    def complain(self):
        warnings.warn("loose", stacklevel=1)


def test_comparisons_that_do_not_look_into_objects_are_replayed():
    joints = [Joint(), Joint()]
    hinges = joints[:1]

    def f(x):
        return x * ((joints[1] in hinges) + 2 * (hinges == []) + 4 * (hinges != []) + 8 * (Joint() in joints))

    compiled = tracer.function(f, engine="graph")
    for change in (lambda: None, lambda: hinges.append(joints[1]), hinges.clear):
        change()
        assert_same([compiled(np.ones(2)), compiled(np.ones(2))], [f(np.ones(2))] * 2)
    assert not compiled.explain().eager_calls
