"""Control flow against the same programs written with Python's own `if`, `for` and `while`."""

import tracemalloc
import types

import numpy as np
import optree
import pytest

import tracer
from tests.support import assert_same, central_difference, replayed


def python_scan(f, carry, xs=None, length=None, reverse=False, **_):
    length = len(optree.tree_leaves(xs)[0]) if length is None else length
    ys = [None] * length
    for i in range(length)[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, optree.tree_map(lambda x, i=i: x[i], xs))
    return carry, optree.tree_map(lambda *y: np.stack(y), *ys)


def python_while(test, step, value):
    while test(value):
        value = step(value)
    return value


def python_fori(lower, upper, step, value):
    for i in range(lower, upper):
        value = step(i, value)
    return value


python = types.SimpleNamespace(
    cond=lambda pred, yes, no, *args: (yes if pred else no)(*args),
    scan=python_scan,
    while_loop=python_while,
    fori_loop=python_fori,
    remat=lambda f: f,
)


def branching(t, x):
    y = t.cond(x[0] > 0, lambda p: {"a": np.sqrt(x[0]) * p, "b": 1.0}, lambda p: {"b": x[1], "a": np.sin(p)}, x * x)
    return np.sum(y["a"]) * y["b"]


def recurrence(t, x, **options):
    def step(state, u):
        h = np.tanh(state["h"] * x + u[0]) * u[1]
        return {"n": state["n"] + 1, "h": h, "total": state["total"] + np.sum(h) / (state["n"] + 1)}, h[0] * h[1]

    inputs = (
        np.outer(np.linspace(0, 1, 11), x) if t is python else np.linspace(0, 1, 11)[:, None] * x,
        np.linspace(1, 2, 11),
    )
    last, ys = t.scan(step, {"h": x, "n": 0, "total": 0.0}, inputs, **options)
    return last["total"] + np.sum(ys * np.arange(11))


def growth(t, x):
    steps, y = t.while_loop(
        lambda s: np.sum(s[1]) < 20, lambda s: (s[0] + 1, s[1] * (1.2 + x**2) + 0.1), (0, np.exp(x))
    )
    return np.sum(np.log(y) ** 2) / steps


def filling(t, x):
    def step(i, out):
        out[i] = np.sin(out[i - 1]) * x[i]
        return out

    return np.sum(t.fori_loop(1, 3, step, x * 2) ** 2)


def nested(t, x):
    def step(c, u):
        c = t.while_loop(lambda v: v < 3, lambda v: v * 1.5 + u * u, c)
        return t.cond(u > 0, lambda: np.sin(c) ** 2 + 0.5, lambda: c / 4), c

    return np.sum(t.scan(step, 0.7, x)[1] ** 2)


PROGRAMS = {
    "cond": branching,
    "scan": recurrence,
    "reversed scan in blocks": lambda t, x: recurrence(t, x, reverse=True, checkpoint=True),
    "while": growth,
    "fori": filling,
    "fori to a traced bound": lambda t, x: np.sum(
        t.fori_loop(0, np.sum(x > 0) + 1, lambda i, v: np.cos(v) * x[i - 1], x)
    ),
    "nested": nested,
    "remat": lambda t, x: np.sum(t.remat(lambda y, k: np.sin(y * x) ** k)(np.exp(x), 2)),
}
POINTS = np.array([[0.3, -0.6, 0.9], [-0.4, 0.2, -0.1]])
DIRECTION = np.array([0.5, -1.0, 0.25])


def truth(program, x):
    value = lambda x: program(python, x)
    slope = lambda x: central_difference(value, [x], [DIRECTION], 1e-5)
    return value(x), slope(x), central_difference(slope, [x], [DIRECTION], 1e-4)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_value_and_both_modes(program, engine):
    f = lambda x: program(tracer, x)
    both = replayed(lambda x: (f(x), tracer.grad(f)(x) @ DIRECTION, tracer.jvp(f, (x,), (DIRECTION,))[1]))
    for x in POINTS:
        value, slope, _ = truth(program, x)
        assert_same(both(x), (value, slope, slope), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "on"), [(name, "graph") for name in PROGRAMS] + [("cond", "xla"), ("scan", "xla"), ("while", "xla")]
)
def test_second_order_and_vmap(name, on):
    program = PROGRAMS[name]
    f = lambda x: program(tracer, x)
    slope = lambda x: tracer.grad(f)(x) @ DIRECTION

    def everything(xs):
        x = xs[0]
        curvatures = [tracer.grad(slope)(x) @ DIRECTION, tracer.jvp(slope, (x,), (DIRECTION,))[1]]
        slopes = [tracer.vmap(slope)(xs), tracer.grad(lambda xs: np.sum(tracer.vmap(f)(xs)))(xs) @ DIRECTION]
        return tracer.vmap(f)(xs), slopes, curvatures

    values, slopes, curvatures = np.transpose([truth(program, x) for x in POINTS])
    assert_same(replayed(everything, on)(POINTS), (values, [slopes] * 2, [curvatures[0]] * 2), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["cond", "scan", "while", "nested"])
def test_hessian(name):
    program = PROGRAMS[name]
    found = DIRECTION @ tracer.hessian(lambda x: program(tracer, x))(POINTS[0]) @ DIRECTION
    assert found == pytest.approx(truth(program, POINTS[0])[2], rel=1e-5)


def test_reverse_mode_needs_no_bound_on_the_trips(engine):
    def power(x, n):
        return tracer.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * x), (0, 1.0))[1]

    slope = replayed(tracer.grad(power))
    for n in (0, 1, 33, 1025, 20_011):
        assert slope(1.0001, np.int64(n)) == pytest.approx(n * 1.0001 ** (n - 1), rel=1e-9)


def test_a_branch_not_taken_does_nothing(engine):
    table = np.array([1.0, 2.0])

    def f(x, i):
        return tracer.cond(i < 2, lambda: table[i] * np.sqrt(x), lambda: x)

    slopes = replayed(tracer.vmap(tracer.grad(f)))(np.array([4.0, -1.0]), np.array([1, 7]))
    assert_same(slopes, np.array([0.5, 1.0]))
    assert replayed(tracer.grad(f))(-1.0, np.int64(7)) == 1.0


def test_what_a_branch_ignores_is_discarded():
    def f(x):
        root = np.sqrt(x)
        return tracer.cond(x > 0, lambda: root, lambda: 3 * x)

    assert tracer.grad(f)(0.0) == 3.0


DISCARDING = {
    "the last output": lambda t, x: t.scan(lambda c, u: (c, np.sqrt(u)), 0.0, x)[1][-1],
    "an input": lambda t, x: t.scan(lambda c, u: (c, 2 * u), 0.0, np.sqrt(x))[1][0],
    "by where": lambda t, x: np.sum(np.where(x > 0, t.scan(lambda c, u: (c + u, np.sqrt(u) * c), 1.0, x)[1], 0)),
    "after the carry fails": lambda t, x: t.scan(lambda c, u: (np.sqrt(c * u) * x[2], c), x[2], x)[1][1],
}


@pytest.mark.parametrize(("name", "on"), [(name, "graph") for name in DISCARDING] + [("after the carry fails", "xla")])
def test_a_discarded_output_of_scan_contributes_nothing(name, on):
    slope = lambda x: tracer.grad(lambda x: DISCARDING[name](tracer, x))(x) @ DIRECTION
    with np.errstate(invalid="ignore"):
        found = replayed(lambda x: (slope(x), tracer.grad(slope)(x) @ DIRECTION), on)(POINTS[0])
        assert_same(found, truth(DISCARDING[name], POINTS[0])[1:], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["cond", "while"])
def test_an_empty_batch(name):
    assert_same(tracer.vmap(tracer.grad(lambda x: PROGRAMS[name](tracer, x)))(POINTS[:0]), POINTS[:0])


def test_an_error_in_a_body_is_numpys_own(engine):
    f = tracer.function(lambda x, n: tracer.fori_loop(0, n, lambda i, total: total + x[i], 0.0))
    assert f(np.ones(3), np.int64(3)) == 3.0
    with pytest.raises(IndexError):
        f(np.ones(3), np.int64(4))


def test_a_body_is_traced_once_whatever_the_length():
    calls = []

    def step(total, x):
        calls.append(x)
        return total + x, None

    slope = tracer.grad(lambda xs: tracer.scan(step, 0.0, xs)[0] ** 2)
    short, long = (tracer.trace(slope, tracer.Spec((length,), float)) for length in (10, 10**7))
    assert len(calls) == 2
    assert len(list(short.walk())) == len(list(long.walk()))


@tracer.function(engine="graph")
def kinked(v):
    return np.sin(v) if v[0] > 0 else v * v


def writing(t, x):
    def block(v):
        v[0] = v[1] ** 2
        fresh[1:] = v[:2] * x[2]
        return v

    y, fresh = x * 2, np.zeros(3)
    head = y[:2]
    return np.sum(t.remat(block)(y)) * np.sum(head * fresh[1:])


def stale_view(t, x):
    y = x * 2
    tail = y[1:]
    y[1] = x[0] ** 2
    return t.fori_loop(0, 2, lambda i, total: total + tail[i], 0.0) * tail[0]


ON_OUTER_VALUES = {
    "remat branches": lambda t, x: t.remat(lambda v: np.sum(v[v > 0] ** 3) if np.sin(v[0]) > 0 else np.prod(v))(x),
    "remat iterates": lambda t, x: t.remat(python_while)(lambda v: v < 9, lambda v: v * (2 + x[0]), x[1] ** 2),
    "remat writes": writing,
    "a body branches": lambda t, x: t.scan(lambda c, u: (c + u * u if x[0] > 0 else c * u, None), 1.0, x)[0],
    "an inner body masks": lambda t, x: t.fori_loop(
        0, 2, lambda _, c: t.cond(c > 0, lambda: c * np.sum((x * x)[x > 0]), lambda: c), 1.0
    ),
    "a body calls a guarded function": lambda t, x: t.fori_loop(0, 3, lambda i, c: c + kinked(x)[i], 0.0),
    "a body reads a stale view": stale_view,
}


@pytest.mark.parametrize("program", ON_OUTER_VALUES.values(), ids=ON_OUTER_VALUES)
def test_python_can_look_at_outer_values(program):
    f = lambda x: program(tracer, x)
    traced = tracer.function(f, engine="graph")
    for slope in (tracer.grad(f), tracer.function(tracer.grad(f), engine="graph"), tracer.grad(traced)):
        for x in (*POINTS, *POINTS):
            assert slope(x) @ DIRECTION == pytest.approx(truth(program, x)[1], rel=1e-6)


@pytest.mark.parametrize("make", [lambda x: np.zeros(3), lambda x: x * 2], ids=["plain", "traced"])
@pytest.mark.parametrize(
    "run",
    [
        lambda f, x: tracer.scan(lambda c, u: (f(c), None), 0.0, x)[0],
        lambda f, x: tracer.while_loop(lambda c: f(c) < 0, np.exp, x[0]),
        lambda f, x: tracer.cond(x[0] < 0, f, np.sin, x[1]),
    ],
    ids=["scan", "while", "cond"],
)
def test_a_write_to_an_outer_array_is_refused(make, run):
    def f(x):
        outer = make(x)

        def step(c):
            outer[1:][0] += 1
            return c + outer[1]

        return run(step, x)

    for call in (f, tracer.grad(f), tracer.function(f, engine="graph")):
        with pytest.raises(tracer.TracerError, match=r"(?s)writes into `outer`.*test_control_flow.py"):
            call(np.ones(3))


def test_a_body_cannot_reassign_an_outer_number():
    weight = 1.0

    def step(total, x):
        nonlocal weight
        weight *= 2
        return total + weight * x, None

    with pytest.raises(tracer.TracerError, match="writes into `weight`"):
        tracer.scan(step, 0.0, np.ones(3))


@pytest.mark.parametrize("source", [np.random, np.random.default_rng(0)], ids=["global", "generator"])
def test_a_body_cannot_draw_random_numbers(source):
    with pytest.raises(tracer.TracerError, match="random numbers"):
        tracer.fori_loop(0, 3, lambda _, x: x + source.normal(), 0.0)


def test_python_scalars_stay_weak():
    x = np.ones(2, np.float32)
    assert tracer.scan(lambda c, u: (c + u, None), 0.0, x)[0].dtype == np.float32
    assert tracer.fori_loop(0, 3, lambda i, v: v * i, x).dtype == np.float32
    assert (
        tracer.vmap(lambda n, v: tracer.fori_loop(0, n, lambda i, v: v + i, v))(np.array([2, 3]), x).dtype == np.float32
    )


def test_an_empty_loop_gives_its_first_carry(engine):
    f = replayed(lambda x: tracer.scan(lambda c, u: (c * u, c), x, np.ones((0, 2))))
    assert_same(f(np.ones(2)), (np.ones(2), np.ones((0, 2))))


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (lambda x: tracer.cond(True, lambda: x, lambda: x[:2]), r"true : float64\[3\]\s+false: float64\[2\]"),
        (lambda x: tracer.cond(True, lambda: (x, x), lambda: x), r"true : \(float64\[3\], float64\[3\]\)"),
        (
            lambda x: tracer.while_loop(lambda v: False, lambda v: v.astype("f4"), x),
            r"in : float64\[3\]\s+out: float32",
        ),
        (lambda x: tracer.scan(lambda c, u: ({"a": c}, u), x, x), r"out: \{'a': float64\[3\]\}"),
        (lambda x: tracer.scan(lambda c, u: c, 0.0, x), "must return a pair"),
        (lambda x: tracer.scan(lambda c, u: (c, u), 0.0, (x, x[:2])), r"one length.*\[3, 2\]"),
        (lambda x: tracer.cond(x > 0, lambda: 1, lambda: 2), "must be a scalar"),
        (lambda x: tracer.scan(lambda c, u: (c if u > 0 else -c, u), 0.0, x), "tracer.cond"),
    ],
)
def test_mistakes_are_explained(call, shown):
    with pytest.raises(tracer.TracerError, match=shown):
        call(np.ones(3))


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_recomputation_saves_memory(monkeypatch):
    monkeypatch.setattr(tracer.config, "loop_memory", 4 << 20)
    x, steps = np.linspace(0, 1, 4000), 900
    drift = 0.1 * x
    step = lambda v: np.sin(v) + drift

    def block(v):
        return python_fori(0, 30, lambda _, v: step(v), v)

    programs = [
        lambda v: tracer.scan(lambda c, _: (step(c), None), v, length=steps, checkpoint=True)[0],
        lambda v: tracer.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, step(s[1])), (0, v))[1],
        lambda v: python_fori(0, steps // 30, lambda _, v: tracer.remat(block)(v), v),
    ]
    for program in programs:
        assert peak_bytes(lambda: tracer.grad(lambda v: np.sum(program(v)))(x)) < 0.25 * steps * x.nbytes  # noqa: B023


@pytest.mark.filterwarnings("error")
def test_an_arm_that_no_example_takes_gives_no_warning():
    f = tracer.vmap(lambda x: tracer.cond(x > 0, lambda: np.log(x), lambda: np.log(-x)))
    assert_same(f(np.array([1.0, 2.0])), np.log([1.0, 2.0]))
