"""At a tie, the kinks of a value take the side that its comparisons take."""

import math

import numpy as np
import pytest

import tracer
from tests.support import assert_same, numeric_gradient, replayed


def sigmoid(positive, size):
    e = np.exp(-size)
    return np.where(positive, 1 / (1 + e), e / (1 + e))


def bump(w):
    return np.log1p(np.exp(-np.abs(w)))


def compared_afterwards(w):
    e = np.exp(-abs(w))
    return np.where(w < 0, e, 1) / (1 + e)


def by_halves(w):
    step, e = (1 + np.sign(w)) / 2, np.exp(-abs(w))
    return step / (1 + e) + (1 - step) * e / (1 + e)


def by_mask(w):
    result, positive = np.zeros(w.shape), w >= 0
    result[positive] = np.log1p(abs(w[positive]))
    result[~positive] = -np.log1p(abs(w[~positive]))
    return result


WEIGHTS = np.array([2.0, -3.0, 0.5])

# Each has a derivative everywhere, and is written with kinks at 0 or 1.
SMOOTH = {
    "w >= 0": lambda w: sigmoid(w >= 0, np.abs(w)),
    "w > 0": lambda w: sigmoid(w > 0, abs(w)),
    "0 < w": lambda w: sigmoid(np.less(0, w), np.fabs(w)),
    "an array of zeros": lambda w: sigmoid(np.zeros(3) <= w, abs(w)),
    "compared afterwards": compared_afterwards,
    "negated in the comparison": lambda w: sigmoid(-w < 0, abs(w)),
    "negated in the kink": lambda w: sigmoid(w >= 0, abs(-w)),
    "another threshold": lambda w: sigmoid(w >= 1, abs(1 - w)),
    "two thresholds": lambda w: sigmoid(w >= 0, abs(w)) + sigmoid(w > 1, abs(2 * w - 2)),
    "factors of both signs": lambda w: sigmoid(w >= 0, abs(w * WEIGHTS)),
    "a factor that varies": lambda w: sigmoid(w >= 0, abs(w * np.exp(w[2]))),
    "a row of thresholds": lambda w: sigmoid(w[0] > np.arange(3), abs(w[0] - np.arange(3))),
    "written twice": lambda w: sigmoid(w[0] * w[2] >= 0, abs(w[0] * w[2])),
    "reshaped": lambda w: sigmoid((w >= 0)[:, None], abs(w[:, None])),
    "clipped first": lambda w: sigmoid(w >= 0, abs(np.clip(w, -50, 50))),
    "signbit": lambda w: sigmoid(~np.signbit(w), abs(w)),
    "heaviside": lambda w: w * np.heaviside(w, 1) + bump(w),
    "softplus by where": lambda w: np.where(w > 0, w, 0) + bump(w),
    "softplus by maximum": lambda w: np.maximum(w, 0) + bump(w),
    "a count beside maximum": lambda w: np.maximum(0, w) + bump(w) + 0 * np.sum(w > 0),
    "conflicting counts": lambda w: np.maximum(w, 0) + bump(w) + 0 * np.sum(w > 0) * np.sum(w < 0),
    "minimum": lambda w: np.minimum(w, 0) + w * (w > 0),
    "fmax and fmin": lambda w: np.fmax(w, 0) + 2 * np.fmin(0, w) + np.where(w <= 0, -w, 0),
    "clip": lambda w: np.clip(w, 0, 1) + np.where(w < 0, w, 0) + np.where(w > 1, w - 1, 0),
    "clip by a bound that varies": lambda w: np.clip(w, -9, w[2]) + np.where(w > w[2], w - w[2], 0),
    "two values": lambda w: np.where(w[0] > w[1], w[0], w[1]) + bump(w[1] - w[0]),
    "the maximum of two values": lambda w: np.maximum(w[0], w[1]) + np.where(w[0] - w[1] >= 0, w[1], w[0]),
    "abs by maximum": lambda w: sigmoid(w >= 0, np.maximum(-w, w)),
    "a leaky rectifier": lambda w: np.maximum(w, 0.1 * w) - np.where(w > 0, 0.9 * w, 0),
    "sign": lambda w: np.sign(w) * np.log1p(np.abs(w)),
    "sign last": lambda w: np.expm1(-abs(3 * w)) * np.sign(-w),
    "sign, scaled": lambda w: 0.5 * np.sign(w - 1) * w[2] * (1 - np.exp(-abs(w - 1))),
    "sign over a function": lambda w: np.sign(w) - np.sign(w) / (1 + abs(w)),
    "sign of a difference": lambda w: np.sign(w[0] - w[1]) * np.tanh(abs(w[1] - w[0])),
    "sign and a comparison": lambda w: np.sign(w) * (w + abs(w)) - abs(w) + 0 * (w > 0),
    "sign and conflicting comparisons": lambda w: np.sign(w) * abs(w) + 0 * (w > 0) * (w < 0),
    "sign and maximum": lambda w: np.sign(w) * (np.maximum(w, 0) - np.minimum(w, 0)),
    "sign as a step": by_halves,
    "copysign of one": lambda w: np.copysign(1, w) * np.log1p(abs(w)),
    "copysign of a function": lambda w: np.copysign(abs(w) / (1 + abs(w)), w),
}
POINTS = np.array([[0.3, -0.7, 1.5], [0.0, 0.0, 1.0], [-0.0, 1.0, 2.0]])


@pytest.mark.parametrize("f", SMOOTH.values(), ids=SMOOTH)
def test_a_smooth_function_written_with_kinks_has_its_slope(f):
    def total(w):
        return np.sum(np.sin(f(w)))

    expected = np.array([numeric_gradient(total, w, 1e-7) for w in POINTS])
    traced_away_from_ties = tracer.trace(tracer.grad(total), POINTS[0])
    by_columns = tracer.jacobian(lambda w: total(w) * np.ones(4))
    for gradient in (tracer.grad(total), traced_away_from_ties, tracer.grad(tracer.function(total))):
        assert_same(np.array([gradient(w) for w in POINTS]), expected, atol=1e-6)
    assert_same(np.array([by_columns(w)[0] for w in POINTS]), expected, atol=1e-6)
    assert_same(tracer.vmap(tracer.grad(total))(POINTS), expected, atol=1e-6)
    assert_same(tracer.grad(lambda ws: tracer.vmap(total)(ws).sum())(POINTS), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["two thresholds", "clip", "sign as a step", "copysign of a function"])
def test_sides_hold_on_every_engine_in_single_precision(name, engine):
    def total(w):
        return np.sum(SMOOTH[name](w))

    expected = numeric_gradient(total, POINTS[1], 1e-7).astype(np.float32)
    assert_same(replayed(tracer.grad(total))(POINTS[1].astype(np.float32)), expected)


def traced(f):
    return tracer.function(f, engine="graph")


NESTED = {
    "cond": lambda x: tracer.cond(x >= 0, lambda: bump(x) + x, lambda: bump(x)),
    "a kink in a function": lambda x: np.where(x > 0, x, 0) + traced(bump)(-x),
    "a kink in remat": lambda x: np.where(x > 0, x, 0) + tracer.remat(bump)(x),
    "a comparison in a function": lambda x: traced(lambda x: np.where(x < 0, 0, x))(x) + bump(x),
    "two functions": lambda x: traced(lambda x: x * (x > 0))(x) + traced(bump)(x),
    "a conflict": lambda x: traced(lambda x: bump(x) + 0 * (x > 0))(x) + np.maximum(x, 0) + 0 * (x < 0),
}


@pytest.mark.parametrize("f", NESTED.values(), ids=NESTED)
def test_sides_cross_into_and_out_of_graphs(f):
    points = np.array([0.0, -1.0, 2.0])
    expected = 1 / (1 + np.exp(-points))
    assert_same(np.array([tracer.grad(f)(x) for x in points]), expected)
    assert_same(np.array([tracer.jacobian(lambda x: f(x) * np.ones(2))(x)[0] for x in points]), expected)
    assert_same(tracer.trace(tracer.vmap(tracer.grad(f)), points + 0.5)(points), expected)
    assert_same(tracer.grad(lambda xs: tracer.vmap(f)(xs).sum())(points), expected)


def branching(x):
    e = math.exp(-abs(x))
    return 1 / (1 + e) if x >= 0 else e / (1 + e)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (branching, 0.25),
        (lambda x: max(x, 0) + math.log1p(math.exp(-math.fabs(x))), 0.5),
        (lambda x: min(0, x) - math.log1p(math.exp(-abs(x))), 0.5),
        (lambda x: math.copysign(math.log1p(abs(x)), x), 1.0),
        (lambda x: by_mask(x * np.ones(1))[0], 1.0),
    ],
)
def test_pythons_own_comparisons_choose_a_side(f, expected):
    traced = tracer.function(tracer.grad(f))
    traced(1.0), traced(-1.0)
    assert_same([tracer.grad(f)(0.0), traced(0.0), traced(0.0)], [expected] * 3)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda p: abs(p[0]) + (p[1] > 0), [0, 0], [0, 0]),
        (lambda p: abs(p[0]) + (p[0] > 1), [0, 0], [0, 0]),
        (lambda p: abs(p[0]) + (p[0] > 0) + (p[0] < 0), [0, 0], [0, 0]),
        (lambda p: abs(p[0]) + (p[0] > 0), [0, 0], [-1, 0]),
        (lambda p: np.sign(p[0]) * p[0], [0, 0], [0, 0]),
        (lambda p: np.sign(p[0]) * p[1] + abs(p[0]), [0, 2], [0, 0]),
        (lambda p: np.sign(p[0]) * (p[1] + abs(p[0])), [0, 0], [1, 0]),
        (lambda p: np.sum(np.sign(p) * np.maximum(abs(p) - 0.5, 0)), [0, 1], [0, 1]),
    ],
)
def test_only_comparisons_of_the_same_value_choose(f, x, expected):
    assert_same(tracer.grad(f)(np.array(x, float)), np.array(expected, float))


@pytest.mark.parametrize("name", ["w >= 0", "sign"])
def test_second_derivatives_at_a_tie_of_abs_are_nan(name):
    f = SMOOTH[name]
    assert np.isnan([tracer.hessian(f)(0.0), tracer.hvp(f)(0.0, 1.0), tracer.grad(tracer.grad(f))(0.0)]).all()


def test_jvp_takes_no_side():
    assert tracer.jvp(SMOOTH["w >= 0"], (0.0,), (1.0,))[1] == 0


def test_the_comparisons_in_a_rule_choose_no_side():
    def f(x):
        return np.maximum(x, 0) ** 2

    assert tracer.hessian(f)(0.0) == tracer.hvp(f)(0.0, 1.0) == 0.5
