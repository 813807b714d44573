"""Programs with replicas, for any engine. Each case gives a result, and the same without `parallel`."""

import numpy as np
import pytest

import tracer
from tests.support import assert_same, central_difference, numeric_gradient, replayed
from tracer import all_gather, grad, parallel, pmean, psum, vmap

W = np.array([0.3, -0.2, 0.5])


def collectives(x):
    def f(row):
        return {"centred": row - pmean(row), "all": all_gather(row), "sums": psum([row, 1, row > 0])}

    found = parallel(f, out_axes={"centred": 0, "all": None, "sums": None})(x)
    return found, {"centred": x - x.mean(0), "all": x, "sums": [x.sum(0), len(x), (x > 0).sum(0)]}


def dtypes(x):
    arrays = [x.astype(np.float32), (x * 40).astype(np.int8), x + 2j * x, x > 0, np.full(len(x), 6e4, np.float16)]
    found = parallel(lambda a: (psum(a[:4]), pmean(a), all_gather(a)), out_axes=None)(arrays)
    return found, ([a.sum(0) for a in arrays[:4]], [a.mean(0) for a in arrays], arrays)


def axes_and_awkward_arguments(x):
    def f(column, scale, mode, *, shift):
        return column * scale + shift if mode == "affine" else column

    awkward = x.T.astype(">f4")[::-1]
    found = parallel(f, (-1, None, None), 1)(awkward, 2.0, "affine", shift=x.astype(np.float32))
    return found, awkward * 2.0 + x.T.astype(np.float32)


def mean_of_gradients_inside(x):
    found = parallel(lambda w, row: pmean(grad(lambda w: np.sin(w @ row))(w)), (None, 0), None)(W, x)
    return found, np.cos(x @ W) @ x / len(x)


def _coupled(w, row):
    return np.sum(np.tanh(w * row - pmean(row**2)) * np.sin(all_gather(row * w)[0]))


def _coupled_whole(w, x):
    return np.sum(np.tanh(w * x - np.mean(x**2, 0)) * np.sin(x[0] * w), axis=1)


def gradient_through_collectives_inside(x):
    found = parallel(grad(_coupled, 1), (None, 0))(W, x)
    return found, numeric_gradient(lambda x: _coupled_whole(W, x).sum(), x)


def gradient_outside(x):
    both = parallel(lambda w, row: (_coupled(w, row), psum(row @ w)), (None, 0), (0, None))

    def total(each, shared):
        return np.sum(each**2) + np.cos(shared)

    def whole(w, x):
        return total(_coupled_whole(w, x), np.sum(x @ w))

    expected = numeric_gradient(lambda w: whole(w, x), W), numeric_gradient(lambda x: whole(W, x), x)
    return grad(lambda w, x: total(*both(w, x)), (0, 1))(W, x), expected


def gradient_of_a_captured_scalar(x):
    slope = grad(lambda a: parallel(lambda row: psum(np.sum(np.sin(a * row))), out_axes=None)(x))
    return [slope(0.5), slope(2.0)], [np.sum(x * np.cos(a * x)) for a in (0.5, 2.0)]


def forward_mode(x):
    directions = (W[::-1], np.cos(x))
    found = tracer.jvp(parallel(_coupled, (None, 0)), (W, x), directions)[1]
    return found, central_difference(_coupled_whole, (W, x), directions)


def second_order(x):
    f = parallel(lambda w, row: psum(np.sin(row @ w)), (None, 0), None)
    expected = -(x.T * np.sin(x @ W)) @ x
    return [tracer.hessian(f)(W, x), grad(lambda w: grad(f)(w, x) @ W)(W)], [expected, expected @ W]


def vmap_outside(x):
    ws, xs, f = np.stack([W, 2 * W]), np.stack([x, -x]), parallel(_coupled, (None, 0))
    found = [vmap(f)(ws, xs), vmap(f, (0, None))(ws, x)]
    return found, [np.stack(list(map(_coupled_whole, ws, batch))) for batch in (xs, [x, x])]


def vmap_inside(x):
    def f(a):
        return np.sum(all_gather(a) ** 2) * psum(a)

    squares, sums = np.sum(x**2, 0), x.sum(0)
    found = parallel(lambda row: (vmap(f)(row), vmap(grad(f))(row)), out_axes=(None, 0))(x)
    return found, (squares * sums, len(x) * (2 * x * sums + squares))


def _descend(x):
    w = W
    for _ in range(3):
        w = w - np.cos(x @ w) @ x / len(x)
    return w


def scan_inside(x):
    def f(row):
        return tracer.scan(lambda w, _: (w - pmean(np.cos(row @ w) * row), None), W, length=3)[0]

    value, slope = tracer.value_and_grad(lambda x: parallel(f, out_axes=None)(x).sum())(x)
    return (value, slope), (_descend(x).sum(), numeric_gradient(lambda x: _descend(x).sum(), x))


def scan_and_function_outside(x):
    slope = parallel(lambda w, row: pmean(np.cos(row @ w) * row), (None, 0), None)

    def f(x):
        return tracer.scan(lambda w, _: (w - slope(w, x), None), W, length=3)[0].sum()

    expected = _descend(x).sum(), numeric_gradient(lambda x: _descend(x).sum(), x)
    return replayed(tracer.value_and_grad(f))(x), expected


def branches_and_loops_inside(x):
    def f(row):
        own = tracer.cond(row[0] > 0, np.sin, np.cos, row)
        agreed = tracer.cond(psum(row[0]) > -99, lambda: psum(own), lambda: W)
        return tracer.while_loop(lambda y: y[0] < 20, lambda y: y + 1 + pmean(row**2), agreed)

    def whole(x):
        y = np.where(x[:, :1] > 0, np.sin(x), np.cos(x)).sum(0)
        while y[0] < 20:
            y = y + 1 + np.mean(x**2, 0)
        return y

    found = parallel(lambda row: (f(row), grad(lambda r: f(r).sum())(row)), out_axes=(None, 0))(x)
    return found, (whole(x), len(x) * numeric_gradient(lambda x: whole(x).sum(), x))


def users_rules_and_remat(x):
    averaged = tracer.custom_vjp(lambda a: a)
    averaged.defvjp(lambda a: (a, None), lambda _, g: (pmean(g),))
    f = parallel(lambda row: tracer.remat(lambda a: psum(np.sin(a)))(averaged(row)), out_axes=None)
    return grad(lambda x: f(x).sum())(x), np.broadcast_to(np.cos(x).mean(0), x.shape)


CASES = [
    collectives,
    dtypes,
    axes_and_awkward_arguments,
    mean_of_gradients_inside,
    gradient_through_collectives_inside,
    gradient_outside,
    gradient_of_a_captured_scalar,
    forward_mode,
    second_order,
    vmap_outside,
    vmap_inside,
    scan_inside,
    scan_and_function_outside,
    branches_and_loops_inside,
    users_rules_and_remat,
]
BY_DIFFERENCES = {
    gradient_through_collectives_inside,
    gradient_outside,
    forward_mode,
    scan_inside,
    scan_and_function_outside,
    branches_and_loops_inside,
}


def check(case, replicas):
    tolerance = 1e-6 if case in BY_DIFFERENCES else None
    assert_same(*case(np.random.default_rng(0).normal(size=(replicas, 3))), tolerance, tolerance)


def _fails_then_works(f, bad, good, error, replica, expected):
    with pytest.raises(error, match=f"^replica {replica}: "):
        f(bad)
    assert_same(f(good), expected)


def the_first_of_two_failures():
    f = parallel(lambda i: psum(np.take(W, i)), out_axes=None)
    _fails_then_works(f, np.array([0, 7, 1, 9]), np.array([0, 2, 1, 1]), IndexError, 1, W[[0, 2, 1, 1]].sum())


def a_failure_without_collectives():
    good = np.tile(4 * np.eye(2), (4, 1, 1))
    bad = good * np.array([1, 1, -1, 1])[:, None, None]
    _fails_then_works(parallel(np.linalg.cholesky), bad, good, np.linalg.LinAlgError, 2, good / 2)


def a_failure_while_the_others_go_on_looping():
    def f(start):
        def trip(state):
            return state[0] + 1, state[1] + psum(np.take(W, start + state[0]))

        return tracer.while_loop(lambda state: state[0] < 3, trip, (0, 0.0))[1]

    _fails_then_works(parallel(f, out_axes=None), np.array([0, 0, 0, 2]), np.zeros(4, int), IndexError, 3, 4 * W.sum())


FAILURES = [the_first_of_two_failures, a_failure_without_collectives, a_failure_while_the_others_go_on_looping]
