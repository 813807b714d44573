"""Writes and views behave as in NumPy: through aliases, views, helpers and arguments."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracer
from tests.support import assert_same, numeric_gradient, replayed

matrix = np.arange(1.0, 7.0).reshape(2, 3) / 4

VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: a[..., :2],
    lambda a: a[0] if a.ndim > 1 else a[1:],
    lambda a: a[None],
    lambda a: a.reshape(-1),
    lambda a: a.reshape(a.shape[::-1]),
    lambda a: a.ravel(),
    lambda a: np.swapaxes(a, 0, -1),
    lambda a: np.flip(a, -1),
    lambda a: np.asarray(a),
    lambda a: np.array(a),
    lambda a: a.flatten(),
    lambda a: a.copy(),
    lambda a: a * 1.5,
    lambda a: np.roll(a, 0),
    lambda a: np.zeros_like(a),
    lambda a: np.ones(a.shape),
]


def assign(a, value):
    a[...] = value


def set_first(a, value):
    a[..., :1] = value


def increment(a, value):
    a += value


def scale_part(a, value):
    a[1:] *= np.sin(value)


def through_out(a, value):
    np.multiply(a, value, out=a)


def shift(a, value):
    a[1:] = a[:-1]


def masked(a, value):
    a[a > 0.9] = value


def fill(a, value):
    a.fill(0.25)


WRITES = [assign, set_first, increment, scale_part, through_out, shift, masked, fill]
choice = st.integers(0, 20)
steps = st.lists(st.tuples(st.sampled_from(VIEWS + WRITES), choice, choice), min_size=2, max_size=10)


def program_of(steps):
    def program(x):
        arrays = [x, np.ones((2, 3)), np.ones((3, 2)).T]
        for step, i, j in steps:
            a = arrays[i % len(arrays)]
            if step in WRITES:
                step(a, np.sum(np.cos(arrays[j % len(arrays)])) / 7)
            else:
                arrays.append(step(a))
        return arrays

    return program


@settings(max_examples=150)
@given(steps, st.sampled_from("CF"))
def test_random_programs_agree_with_numpy(steps, order):
    program = program_of(steps)
    loss = lambda x: sum(np.sum(np.sin(a * n)) for n, a in enumerate(program(x), 1))
    traced = tracer.function(program, engine="graph")
    for layout in (order, order, "C"):
        mine, theirs = np.array(matrix, order=layout), np.array(matrix, order=layout)
        assert_same([traced(mine), mine], [program(theirs), theirs])
    x = np.array(matrix, order=order)
    expected = numeric_gradient(lambda x: loss(np.array(x, order=order)), x)
    for slope in (tracer.grad(loss), replayed(tracer.grad(loss), "graph")):
        assert_same(slope(x), expected, rtol=1e-5, atol=1e-6)
    assert_same(x, matrix)


@settings(max_examples=6)
@given(steps)
def test_random_programs_agree_with_numpy_on_xla(steps):
    program, mine, theirs = program_of(steps), matrix.copy(), matrix.copy()
    assert_same([tracer.function(program, engine="xla")(mine), mine], [program(theirs), theirs])


def test_a_changed_argument_is_written_back(engine):
    def step(params, rate):
        params["w"] -= rate * params["w"] ** 2
        return params["w"]

    traced, big = tracer.function(step), np.ones(6, ">f8")
    params, expected = {"w": big[::2]}, {"w": np.ones(3)}
    for _ in range(3):
        assert traced(params, 0.1) is params["w"]
        assert_same(big[::2].astype(float), step(expected, 0.1))
    assert_same(big[1::2].astype(float), np.ones(3))


def test_writes_before_an_exception_happen_once(engine):
    def f(x, i):
        x += 1
        return x[i]

    traced, x = tracer.function(f), np.zeros(2)
    for calls, i in enumerate([5, 0, 5], 1):
        try:
            traced(x, np.array([i]))
        except IndexError:
            assert i == 5
        assert_same(x, np.full(2, float(calls)))


def test_a_read_only_argument_cannot_be_written(engine):
    traced, x = tracer.function(increment), np.zeros(2)
    for attempt in range(2):
        with pytest.raises(ValueError, match="read-only"):
            traced(np.broadcast_to(x, 2), 1.0)
        traced(x, 1.0)
        assert_same(x, np.full(2, attempt + 1.0))


def test_aliased_arguments_are_refused_or_run_as_python(compiled):
    def f(a, b):
        a += 1
        return b * 2

    traced, x = tracer.function(f), np.zeros(2)
    with pytest.raises(tracer.TracerError, match="shares memory"):
        traced(x, x[::-1])
    assert_same(x, np.zeros(2))
    traced(np.zeros(2), np.zeros(2))
    assert_same(traced(x, x), np.full(2, 2.0))


def test_a_scalar_is_not_changed_in_place(engine):
    def f(x):
        total = first = x[0]
        total += x[1]
        box = alias = np.array(x[0])
        box += 1
        return total, first, alias, x

    assert_same(replayed(f)(matrix[0]), f(matrix[0]))


def test_a_traced_index_gives_a_view(engine):
    def f(x):
        x = x.copy()
        row = x[np.argmax(x[:, 0])]
        row *= 2
        return x

    assert_same(replayed(f)(matrix), f(matrix))


def test_an_overwritten_buffer_does_not_corrupt_the_gradient():
    weights, x = np.ones(200), np.ones(200)

    def f(w):
        total = np.sum(w * weights) + np.sum(w * w)
        weights[:] = x[:] = 100.0
        return total

    assert_same(tracer.grad(f)(x), np.full(200, 3.0))


outside = np.zeros(3)


def into_outside(x):
    alias = outside
    alias += x
    return np.sum(outside)


def into_a_row(x):
    row = matrix[np.argmax(x > 9)]
    row[:] = x
    return np.sum(matrix)


@pytest.mark.parametrize(
    "f", [into_outside, into_a_row, lambda x: np.sum(np.exp(x, out=outside)), lambda x: assign(outside, x)]
)
def test_a_gradient_cannot_be_written_into_an_outside_array(f):
    with pytest.raises(tracer.TracerError, match=r"(?s)made outside.*test_writes.py"):
        tracer.grad(f)(np.ones(3))
    assert not outside.any()


def test_a_write_through_a_reshape_of_unknown_layout_is_refused():
    with pytest.raises(tracer.TracerError, match="view or a copy"):
        tracer.trace(lambda x: assign((x * 2).reshape(-1), 0), tracer.Spec((2, 3)))


def test_writes_reach_the_caller_through_other_transforms(engine):
    x = matrix.copy()
    tracer.vmap(lambda row: increment(row, row[0]))(x)
    assert_same(x, matrix + matrix[:, :1])

    def f(x):
        y = x * 2
        for _ in range(2):
            inner(y, x[0, 0])
        return np.sum(y**2)

    inner = tracer.function(increment)
    assert_same(tracer.grad(f)(matrix), numeric_gradient(f, matrix), rtol=1e-6)
