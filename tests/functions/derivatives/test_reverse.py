"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`."""

import itertools

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed
from tracer import TracerError, grad, value_and_grad, vjp

X, Y = np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0, 2.0])


def product(x, y, scale=1.0):
    return scale * np.sum(x * x * y)


@pytest.mark.parametrize(
    ("argnums", "expected"),
    [(0, 2 * X * Y), (1, X * X), (-1, X * X), ((0,), (2 * X * Y,)), ((1, 0), (X * X, 2 * X * Y)), ([], ())],
)
def test_argnums(argnums, expected):
    assert_same(value_and_grad(product, argnums)(X, Y), (product(X, Y), expected))


def test_keywords_pass_through():
    assert_same(grad(product)(X, y=Y, scale=3), 6 * X * Y)


def test_aux_comes_back_as_plain_values(engine):
    f = lambda x: (np.sum(x * x), {"twice": 2 * x, "count": 3})
    aux = {"twice": 2 * X, "count": 3}
    assert_same(replayed(grad(f, has_aux=True))(X), (2 * X, aux))
    assert_same(replayed(value_and_grad(f, has_aux=True))(X), ((14.0, aux), 2 * X))


def test_an_outer_gradient_flows_through_aux():
    inner = grad(lambda x: (x * x, x**3), has_aux=True)
    assert grad(lambda x: inner(x)[1])(2.0) == 12


def test_the_gradient_is_shaped_like_its_argument_and_zero_where_unused(engine):
    params = {"w": [np.float32([1, 2]), None], "b": 3.0, "unused": (np.ones((2, 2), np.float16), 1j)}
    gradient = replayed(grad(lambda p: np.sum(p["w"][0] * X[:2]) * p["b"]))(params)
    assert list(gradient) == list(params)
    assert_same(gradient, {"w": [np.float32([3, 6]), None], "b": 5.0, "unused": (np.zeros((2, 2), np.float16), 0j)})


def test_a_constant_function_has_a_zero_gradient():
    assert_same(value_and_grad(lambda x: 3.0)(X), (3.0, np.zeros(3)))


def test_one_array_passed_twice_is_two_arguments():
    assert_same(grad(product, (0, 1))(X, X), (2 * X * X, X * X))


def test_any_order(engine):
    f = lambda x: np.sin(2 * x)
    fourth = grad(grad(grad(grad(f))))
    assert_same(replayed(fourth)(0.3), 16 * np.sin(0.6))


def test_python_control_flow_follows_the_values():
    def halved(x):
        while x > 1:
            x = x / 2
        return x

    assert [grad(halved)(x) for x in (0.5, 3.0, 9.0)] == [1, 1 / 4, 1 / 16]


def test_results_are_writable_and_belong_to_the_caller():
    cotangent = np.ones(3)
    y, pullback = vjp(lambda a, b: a + b, X, Y)
    same, identity = vjp(lambda a: a, X)
    results = [y, same, *pullback(cotangent), *identity(cotangent), *grad(lambda a, b: np.sum(a + b), (0, 1))(X, Y)]
    assert all(type(result) is np.ndarray and result.flags.writeable for result in results)
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations([X, Y, cotangent, *results], 2)))


def test_a_pullback_is_reusable_and_ignores_later_writes():
    x, weights = X.copy(), Y.copy()
    y, pullback = vjp(lambda x: np.exp(x * x * weights), x)
    x[:] = weights[:] = y[:] = 0
    for cotangent in (X, Y, [1, 0, 0]):
        assert_same(pullback(cotangent), (cotangent * np.exp(X * X * Y) * 2 * X * Y,))


def test_vjp_of_pytrees_with_aux_and_integer_results():
    result, pullback, aux = vjp(
        lambda p, s: ({"y": p["x"] * s, "at": p["x"].argmax()}, -s), {"x": X}, 2.0, has_aux=True
    )
    assert_same((result, aux), ({"y": 2 * X, "at": 2}, -2.0))
    assert_same(pullback({"y": Y, "at": None}), ({"x": 2 * Y}, X @ Y))


def test_stop_gradient(engine):
    def f(x):
        frozen = tracer.stop_gradient({"x": x, "label": "kept"})
        return np.sum(x * frozen["x"]) if frozen["label"] == "kept" else None

    def derivatives(x):
        return grad(f)(x), tracer.jvp(f, (x,), (Y,))[1], tracer.hessian(f)(x)

    assert_same(replayed(derivatives)(X), (X, X @ Y, np.zeros((3, 3))))
    assert_same(grad(tracer.function(f))(X), X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(np.sin)(X), r"scalar result.*shape \(3,\)"),
        (lambda: grad(np.sin)(X[:1]), r"scalar result.*shape \(1,\)"),
        (lambda: grad(lambda x: (x, x))(1.0), "scalar result(?s:.*)has_aux"),
        (lambda: grad(lambda x: None)(1.0), "scalar result.*None"),
        (lambda: grad(lambda x: "text")(1.0), "the function's result: expected numbers"),
        (lambda: grad(lambda x: x * 1j)(1.0), "real result"),
        (lambda: grad(np.sin)(3), "dtype int64(?s:.*)3.0 for 3"),
        (lambda: grad(np.sum)(X > 1), "dtype bool"),
        (lambda: grad(np.sum)("text"), "expected numbers"),
        (lambda: tracer.vmap(np.sum)(np.ma.masked_less(X, 2)), "MaskedArray"),
        (lambda: grad(np.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: grad(product, 2)(X, Y), "argnums=2"),
        (lambda: grad(product)(x=X, y=Y), "by position"),
        (lambda: grad(product, (0, -2))(X, Y), "twice"),
        (lambda: vjp(np.sin, X)[1](np.ones(2)), r"shape \(2,\), but should have shape \(3,\)"),
        (lambda: vjp(np.sin, X)[1](X * 1j), "is complex"),
        (lambda: vjp(lambda x: (x, x), X)[1](X), r"structure \(\*, \*\)"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(TracerError, match=message):
        call()
