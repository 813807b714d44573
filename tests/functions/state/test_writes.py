"""Writes and views behave as in NumPy: through aliases, views, helpers and arguments."""

import operator

import numpy as np
import pytest

import tracer
from tests.support import assert_same, numeric_gradient, replayed

matrix = np.arange(1.0, 7.0).reshape(2, 3) / 4


def assign(a, value):
    a[...] = value


def increment(a, value):
    a += value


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


def test_aliased_arguments_see_each_others_writes(compiled):
    def f(a, b):
        a += 1
        return b * 2

    traced = tracer.function(f)
    pairs = [lambda x: (x, x[::-1]), lambda x: (x, x.copy()), lambda x: (x, x), lambda x: (x[1:], x[:-1])]
    for pair in pairs * 2:
        ours, plain = np.arange(3.0), np.arange(3.0)
        assert_same([traced(*pair(ours)), ours], [f(*pair(plain)), plain])
    assert traced.explain().replays == 4


def test_results_alias_as_in_numpy(engine):
    state = np.zeros(4)

    def f(theta, i):
        fresh = theta * 2
        return theta, theta[:4].reshape(2, 2).T, theta[i], theta[i:][:1], fresh, fresh, fresh[::2], state[1:], theta + 0

    traced = tracer.function(f)
    for _ in range(3):
        ours, plain = np.arange(6.0), np.arange(6.0)
        found, expected = (ours, state, *traced(ours, 2)), (plain, state, *f(plain, 2))
        assert_same(found, expected)
        for test in (np.shares_memory, operator.is_):
            assert [[test(a, b) for a in found] for b in found] == [[test(a, b) for a in expected] for b in expected]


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


def into_all(outside, x):
    alias = outside
    alias += x
    return np.sum(outside**2)


def into_a_row(outside, x):
    row = outside[np.argmax(x > 9)]
    row[:] = x
    return np.sum(outside**2)


def past_an_older_view(outside, x):
    column, listed = outside[:, 1], [outside]
    np.exp(x, out=outside[1])
    return np.sum(column**2) + np.concatenate(listed).prod() + column.T[-1] + sum(column)


@pytest.mark.parametrize("f", [into_all, into_a_row, past_an_older_view])
def test_a_gradient_passes_through_an_outside_array(f, engine):
    x, ours, plain = np.array([0.3, 0.5, 0.7]), matrix.copy(), matrix.copy()
    slope = tracer.function(tracer.grad(lambda x: f(ours, x)))
    for _ in range(4):
        assert_same(slope(x), numeric_gradient(lambda x: f(plain.copy(), x), x), rtol=1e-6)
        f(plain, x)
        assert_same(ours, plain)


def test_an_outside_array_takes_no_value_that_would_outlive_its_transform():
    outside = np.zeros(3)
    for run in (
        tracer.vmap(into_all, (None, 0)),
        lambda *args: tracer.trace(lambda x: into_all(outside, x), args[1][0]),
    ):
        with pytest.raises(tracer.TracerError, match=r"(?s)made outside.*test_writes.py"):
            run(outside, matrix)
    with pytest.raises(tracer.TracerError, match="made outside"):
        tracer.grad(eval("lambda x: np.add(x, 1, out=outside).sum()", {"np": np, "outside": outside}))(matrix[0])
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


def stored(key):
    def store(value, dtype):
        array = np.zeros(2, dtype)
        array[key] = value
        return array

    return store


def stored_in_a_loop(value, dtype):
    array = np.zeros(100, dtype)
    for i in range(100):
        array[i] = value
    return array


def filled_with(value, dtype):
    (array := np.zeros(2, dtype)).fill(value)
    return array


WAYS_TO_STORE = {
    "an element": stored(0),
    "a slice": stored(slice(None)),
    "an index array": stored([0, 1]),
    "a mask": stored(np.array([True, False])),
    "a loop": stored_in_a_loop,
    "fill": filled_with,
    "a list": lambda value, dtype: np.array([value, value], dtype),
    "array": lambda value, dtype: np.array(value, dtype),
    "full": lambda value, dtype: np.full(2, value, dtype),
    "the type": lambda value, dtype: dtype(value),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("way", WAYS_TO_STORE)
def test_a_scalar_that_integers_cannot_hold_raises_where_numpy_does(way, dtype):
    def outcome(f, value):
        try:
            f(value, dtype)
        except (ValueError, OverflowError) as error:
            return type(error)

    floats, ints = [1.0, 127.9, 128.0, -0.5, -3.0, -129.0, 2.0**63, -(2.0**63), np.nan, np.inf], [1, 2, 3, 4, 300, -3]
    f = WAYS_TO_STORE[way]
    for values in (floats, ints, list(np.array(floats)), list(np.array(ints)), list(map(np.array, floats))):
        traced = tracer.function(f, engine="graph")
        assert [outcome(traced, value) for value in values] == [outcome(f, value) for value in values], values
