"""`Tape`, and the registry that it reads."""

import gc
import weakref

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed
from tracer import Tape, TracerError
from tracer.grads.families import FLAT
from tracer.grads.registry import GRADIENTS, define
from tracer.op import op_named

X, Y = np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0, 2.0])


def test_a_tape_gives_the_same_eagerly_and_under_tracing(engine):
    def gradients(params):
        with Tape() as tape:
            params = tape.watch(params)
            hidden = params["a"] * params["b"]
            loss = np.sum(hidden**2)
        return tape.gradient(loss, [params, hidden])

    expected = [{"a": 2 * X * Y * Y, "b": 2 * X * X * Y, "unused": 0.0}, 2 * X * Y]
    assert_same(replayed(gradients)({"a": X, "b": Y, "unused": 1.0}), expected)


def test_output_gradients():
    with Tape() as tape:
        x = tape.watch(X)
        target = {"square": x * x, "total": x.sum(), "constant": Y}
    assert_same(tape.gradient(target, x, {"square": Y, "total": 2, "constant": X}), 2 * X * Y + 2)


@pytest.mark.parametrize("persistent", [False, True])
def test_only_a_persistent_tape_answers_twice(persistent):
    with Tape(persistent=persistent) as tape:
        x = tape.watch(2.0)
        square, cube = x**2, x**3
    assert tape.gradient(square, x) == 4
    if persistent:
        assert (tape.gradient(cube, x), tape.gradient(square, x)) == (12, 4)
    else:
        with pytest.raises(TracerError, match="persistent=True"):
            tape.gradient(cube, x)


def test_a_gradient_can_be_taken_inside_the_block():
    with Tape(persistent=True) as tape:
        x = tape.watch(X)
        y = np.sum(x * x)
        first = tape.gradient(y, x)
        z = np.sum(first * x)
    assert_same(np.asarray(first), 2 * X)
    assert_same(tape.gradient(z, x), 2 * X)


def test_nested_tapes_give_second_derivatives():
    with Tape() as outer:
        x = outer.watch(2.0)
        with Tape() as inner:
            y = inner.watch(x)
            cube = y**3
        slope = inner.gradient(cube, y)
    assert (slope, outer.gradient(slope, x)) == (12, 12)


def test_a_function_is_differentiated_on_a_tape(engine):
    f = tracer.function(lambda x: np.sum(np.sin(x)))
    for point in (X, Y):
        with Tape() as tape:
            x = tape.watch(point)
            y = f(x)
        assert_same(tape.gradient(y, x), np.cos(point))


def test_a_target_computed_after_the_block_is_refused():
    with Tape() as tape:
        x = tape.watch(X)
        y = x * x
    with pytest.raises(TracerError, match="not computed on this Tape"):
        tape.gradient(np.sum(y), x)


def test_misuse_is_refused():
    with pytest.raises(TracerError, match="not recording"):
        Tape().watch(X)
    with Tape() as tape:
        x = tape.watch(X)
        y = x * x
        total = y.sum()
        with pytest.raises(TracerError, match="dtype int64"):
            tape.watch(3)
    for mistake, message in [
        (lambda: tape.gradient(total, X), r"x = tape.watch\(x\)"),
        (lambda: tape.gradient(y, x), "not a real scalar"),
        (lambda: tape.gradient(y, x, np.ones(2)), "should have shape"),
        (lambda: tape.watch(X), "not recording"),
        (tape.__enter__, "one block"),
    ]:
        with pytest.raises(TracerError, match=message):
            mistake()
    assert_same(tape.gradient(total, x), 2 * X)


def test_the_tape_keeps_only_what_a_rule_needs():
    with Tape() as tape:
        x = tape.watch(X)
        added, needed = x + 1, x + 2
        y = np.sum(added + np.sin(needed))
    values = [weakref.ref(np.asarray(tensor).base) for tensor in (added, needed)]
    del added, needed
    gc.collect()
    assert [value() is not None for value in values] == [False, True]
    tape.gradient(y, x)
    assert values[1]() is None


def test_a_long_tape_needs_no_recursion():
    def chain(x):
        for _ in range(5000):
            x = x + 1e-4 * x
        return x

    assert_same(tracer.grad(chain)(1.0), 1.0001**5000)


def test_an_op_has_one_gradient():
    with pytest.raises(TracerError, match="`sin` already has a gradient"):
        define("sin", FLAT)


@pytest.mark.parametrize("derivative", [lambda f: tracer.grad(f)(1.0), lambda f: tracer.jvp(f, (1.0,), (1.0,))])
def test_a_missing_rule_is_refused_at_the_line_of_its_op(derivative, monkeypatch):
    monkeypatch.delitem(GRADIENTS, op_named("sin"))
    with pytest.raises(TracerError, match=r"`sin` has no gradient.\n.*2 \* np.sin\(x\).*\n.*register_gradient"):
        derivative(lambda x: 2 * np.sin(x))
