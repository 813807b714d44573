"""Graphs as values: traced once for every size, called, differentiated and nested."""

import numpy as np
import pytest

import tracer
from tests.support import assert_same
from tracer import Spec


def regression(w, x, y):
    residual = np.tanh(x @ w) - y
    return np.mean(residual**2) + np.max(residual) / len(y)


def stencil(u):
    out = np.zeros_like(u)
    out[1:-1] = u[2:] - 2 * u[1:-1] + u[:-2]
    return np.sum(np.concatenate([out, u[::2], np.ones(len(u))]) ** 2) / np.sqrt(u.size)


def matrices(a, b):
    n = a.shape[0]
    return np.linalg.slogdet(a @ a.T + np.eye(n))[1] + np.sum(np.linalg.solve(a, b).reshape(-1) * np.arange(2 * n))


def looping(xs):
    total, ys = tracer.scan(lambda c, x: (np.sin(c + x), c), np.zeros(xs.shape[1]), xs)
    return np.sum(total) + np.sum(tracer.vmap(lambda y: y[0] * np.std(y + np.arange(len(y))))(ys))


CASES = [
    (regression, [(3,), (None, 3), (None,)], lambda n: [(3,), (n, 3), (n,)]),
    (stencil, [(None,)], lambda n: [(n,)]),
    (matrices, [("n", "n"), ("n", 2)], lambda n: [(n, n), (n, 2)]),
    (looping, [("t", "k")], lambda n: [(n, n + 1)]),
]


@pytest.mark.parametrize(("f", "declared", "shapes"), CASES, ids=lambda case: getattr(case, "__name__", ""))
def test_one_trace_serves_every_size(f, declared, shapes, engine):
    specs = [Spec(shape, float) for shape in declared]
    value, both = tracer.trace(f, *specs), tracer.trace(tracer.value_and_grad(f), *specs)
    for n in (4, 7) if engine != "xla" else (5,):
        args = [np.random.default_rng(n).normal(size=shape) for shape in shapes(n)]
        expected = f(*args), tracer.grad(f)(*args)
        assert_same(both(*args), expected)
        assert_same(tracer.value_and_grad(value)(*args), expected)


CALLS = {
    "sort": lambda v: np.sort(v)[1:] * np.median(v),
    "rfft": lambda v: np.fft.irfft(np.fft.rfft(v) ** 2, len(v)),
    "pinv": lambda v: np.linalg.pinv(np.stack([v, v * v], 1)),
    "arithmetic on sizes": lambda v: v * 2.0 ** -len(v) + 9 // len(v) + 9 % len(v) + abs(5 - len(v)),
    "halves": lambda v: v * (len(v) // 2 + (len(v) + 1) // 2),
    "jacobian": lambda v: tracer.jacobian(np.cumprod)(v),
    "hessian": lambda v: tracer.hessian(lambda u: np.sum(u**2) ** 2)(v),
    "a constant branch": lambda v: tracer.cond(v[0] > 0, lambda: np.zeros(len(v)), lambda: v),
    "mapped cond": tracer.vmap(tracer.grad(lambda u: tracer.cond(u > 0, np.sqrt, np.sin, u))),
    "a loop that may be empty": lambda v: tracer.fori_loop(5, len(v), lambda i, total: total + v[i], v[0]),
    "a loop on constants": lambda v: v * tracer.while_loop(lambda i: i < len(v), lambda i: i + 2, 0),
    "a size as carry": lambda v: v * tracer.while_loop(lambda i: i > 2, lambda i: i - 3, len(v)),
    "a known branch": lambda v: v * tracer.cond(True, lambda: np.arange(len(v)), lambda: np.zeros(len(v), int)),
    "function": tracer.function(lambda v: v / len(v), engine="graph"),
    "a user's op": lambda v: v * tracer.vmap(tracer.define_op(np.cos))(tracer.stop_gradient(v)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_calls_that_need_no_actual_size(call):
    both = tracer.value_and_grad(lambda v: np.sum(np.sin(call(v))))
    graph = tracer.trace(both, Spec(("n",)))
    for n in (4, 7):
        v = np.random.default_rng(n).normal(size=n)
        with tracer.use_engine("graph"):
            assert_same(graph(v), both(v))


def test_a_graph_is_usable_inside_other_traces():
    inner = tracer.trace(lambda x: x[1:] / len(x), Spec(("n",)))
    outer = tracer.trace(lambda x: inner(inner(x)), Spec(("m",)))
    assert str(outer.results[0]) == "float64[m-2]"
    assert_same(outer(np.ones(4)), np.ones(2) / 12)
    assert_same(tracer.function(tracer.vmap(inner))(np.ones((2, 4))), np.ones((2, 3)) / 4)


def test_a_mismatch_is_reported_at_the_users_line():
    with pytest.raises(ValueError, match=r"\(n,\) \(m,\)") as caught:
        tracer.trace(lambda x, y: x + y, Spec(("n",)), Spec(("m",)))
    assert any(entry.name == "<lambda>" for entry in caught.traceback)


@pytest.mark.parametrize(
    ("f", "specs", "shapes", "cause"),
    [
        (np.add, [(None,), (None,)], [(2,), (3,)], r"got shape \(3,\)"),
        (np.trace, [("n", "n")], [(2, 3)], r"here \(2, 2\)"),
        (lambda x: np.mean(x[:3]), [(None,)], [(2,)], "this small"),
    ],
)
def test_a_call_that_breaks_what_was_assumed_is_refused(f, specs, shapes, cause):
    graph = tracer.trace(f, *map(Spec, specs))
    with pytest.raises(tracer.TracerError, match=cause):
        graph(*map(np.ones, shapes))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: list(x),
        lambda x: range(len(x)),
        lambda x: len(x) > 2,
        lambda x: x.shape == (1,),
        lambda x: {3: x}.get(len(x)),
        lambda x: len(x) in (1, 3),
        lambda x: {len(x)},
        lambda x: [3].count((x * 2).shape[0]),
        tracer.grad(lambda x: x.sum() * (len(x) == 3)),
        tracer.function(lambda x: x * (len(x) != 3), engine="eager"),
        tracer.function(lambda x: x * (len(x) != 3), engine="graph"),
        tracer.remat(lambda x: x * (len(x) == 3)),
        lambda x: tracer.vmap(lambda y: y * (len(x) == 3))(x),
        lambda x: tracer.cond(x[0] > 0, lambda: x * (len(x) == 3), lambda: x),
        lambda x: np.apply_along_axis(lambda y: y * (len(y) == 3), 0, x),
    ],
)
def test_code_that_needs_the_number_is_told_so(f):
    with pytest.raises(tracer.TracerError, match=r"(?s)actual number.*test_symbolic_sizes.py"):
        tracer.trace(f, Spec((None,)))


def test_sizes_are_strict_without_source_and_in_a_graph_built_by_hand():
    with pytest.raises(tracer.TracerError, match="actual number"):
        tracer.trace(eval("lambda x: x.shape[0] == 3"), Spec(("n",)))
    with pytest.raises(tracer.TracerError, match="actual number"), tracer.TracingContext() as context:
        x = context.add_parameter(Spec(("n",)))
        assert (x[1:] + x[:-1]).shape == (x.shape[0] - 1,)
        assert x.shape != (3,)
    assert Spec(("n",)) != Spec((3,))


def through_a_view(v):
    out = np.stack([v, v], 1)
    column = out[:, 0]
    out *= v[:, None]
    return np.sin(column)


def on_a_tape(v):
    with tracer.Tape() as tape:
        w = tape.watch(v)
        y = np.sum(w[:, None] * w)
    return tape.gradient(y, w)


@pytest.mark.parametrize(
    "f",
    [
        through_a_view,
        on_a_tape,
        lambda v: np.r_[v, 1.0, v],
        lambda v: np.arange(9.0)[(v > 0) * 1] * v,
        lambda v: np.arange(9.0).take((v > 0) * 1),
        lambda v: np.polynomial.Polynomial([1, 2, 3])(v),
        lambda v: tracer.ops.softmax(v) + tracer.ops.logsumexp(v) + tracer.ops.gelu([v, v]),
        lambda v: v[:, None].T.real * (len(v) // 2 == len(v) // 2),
        tracer.function(lambda v: v[:, None] * v),
    ],
)
def test_our_own_code_may_compare_sizes(f):
    v = np.array([0.5, -1.0, 2.0])
    assert_same(tracer.trace(f, Spec(("n",)))(v), f(v))


def test_a_body_cannot_branch_on_a_symbolic_size():
    step = lambda _, total: total if np.sum(np.ones(size)) > 2 else -total
    (size,) = Spec(("n",)).shape
    with pytest.raises(tracer.TracerError, match="has none here"):
        tracer.trace(lambda x: tracer.fori_loop(0, 2, step, x), Spec(("n",)))


def test_the_rank_must_be_known():
    with pytest.raises(tracer.TracerError, match="rank"):
        Spec(None, float)


def chain(x, steps):
    for _ in range(steps):
        x = np.sin(x[::-1])
    return np.sum(x)


def test_a_long_program_needs_no_recursion():
    x = np.array([0.5, 1.0])
    assert_same(tracer.trace(tracer.grad(chain), x, 3000)(x, 3000), tracer.grad(chain)(x, 3000))


def test_past_the_limit_tracing_stops_and_points_to_scan(monkeypatch):
    monkeypatch.setattr(tracer.config, "max_graph_nodes", 100)
    with pytest.raises(tracer.TracerError, match=r"(?s)100 ops.*tracer.scan"):
        tracer.trace(chain, np.ones(2), 10**9)
