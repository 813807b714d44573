"""SciPy's interpolators against SciPy, with each of their arguments traced, and as objects that come and go."""

import functools

import numpy as np
import pandas
import pytest
from scipy import interpolate
from scipy.sparse.linalg import spsolve

import tracer
from tests.ops.table import complexes, normal, uniform
from tests.support import assert_derivatives, assert_same, numeric_gradient, replayed

KNOTS, HEIGHTS = np.cumsum(uniform(0.4, 1, 6)), normal(6)
POINTS = np.array([[KNOTS[0] + 0.1, KNOTS[-1] - 0.2, KNOTS[-1] + 7, np.nan], [*KNOTS[[0, 1, -1]], KNOTS[0] - 1]])


def assert_as_scipy(make, use, x, y, points=POINTS):
    """With all traced, and with an object that SciPy has made."""
    expected, made = use(make(x, y), points), make(x, y)
    for f, args in ((lambda x, y, at: use(make(x, y), at), (x, y, points)), (lambda at: use(made, at), (points,))):
        with tracer.use_engine("graph"):
            assert_same(tracer.trace(f, *args)(*args), expected, rtol=1e-9, atol=1e-10)


def every_method(curve, at):
    (a, b, c, _), _ = at
    values = curve(at), curve(a, 1), curve(at, extrapolate="periodic"), curve(at, 1, False), curve.antiderivative(2)(at)
    return (
        *values,
        curve.derivative().c,
        curve.integrate(b, a),
        curve.integrate(a, c),
        curve.integrate(b, c, "periodic"),
    )


SPLINES = {
    "not-a-knot": interpolate.CubicSpline,
    "natural": functools.partial(interpolate.CubicSpline, bc_type="natural"),
    "given ends": functools.partial(interpolate.CubicSpline, bc_type=((2, [1.0, 2]), (1, [3.0, 4]))),
    "periodic": functools.partial(interpolate.CubicSpline, bc_type="periodic"),
    "pchip": interpolate.PchipInterpolator,
    "makima": functools.partial(interpolate.Akima1DInterpolator, method="makima"),
    "clamped B-spline": functools.partial(interpolate.make_interp_spline, bc_type=("clamped", [(2, [1.0, 2])])),
}


@pytest.mark.parametrize("n", [2, 3, 6])
@pytest.mark.parametrize("name", SPLINES)
def test_cubic_splines(name, n):
    y = normal(2, n)
    y[:, -1] = y[:, 0] if name == "periodic" else y[:, -1]
    assert_as_scipy(functools.partial(SPLINES[name], axis=1), every_method, KNOTS[:n], y)


@pytest.mark.parametrize("bc_type", [None, "periodic"])
@pytest.mark.parametrize("k", [1, 2, 4, 5])
def test_splines_of_any_degree(k, bc_type):
    make = functools.partial(interpolate.make_interp_spline, k=k, bc_type=bc_type)
    assert_as_scipy(make, every_method, KNOTS, np.append(HEIGHTS[1:], HEIGHTS[1]))


@pytest.mark.parametrize(
    "make",
    [
        *(SPLINES[name] for name in ("not-a-knot", "natural", "periodic", "pchip", "makima")),
        interpolate.make_interp_spline,
        functools.partial(interpolate.make_interp_spline, k=2, bc_type="periodic"),
        lambda x, y: interpolate.CubicSpline(x, y, bc_type=((1, y[1]), (2, x[0]))).antiderivative(),
        lambda x, y: lambda at: interpolate.make_interp_spline(x, y).integrate(*at),
        lambda x, y: interpolate.interp1d(x[::-1], y, bounds_error=False, fill_value=y[0]),
        lambda x, y: interpolate.RegularGridInterpolator((x, x[::-1]), np.outer(y, y + 1), "pchip"),
        lambda x, y: lambda at: interpolate.RectBivariateSpline(x, x, np.outer(y, y + 1))(at, at),
    ],
)
def test_derivatives_in_knots_values_and_points(make):
    assert_derivatives(lambda x, y, at: make(x, np.append(y, y[0]))(at), KNOTS, HEIGHTS[1:], POINTS[0, :2])


def test_given_knots_descending_breaks_and_complex_values():
    t = np.r_[[KNOTS[0]] * 4, KNOTS[2:4] + 0.05, [KNOTS[-1]] * 4]
    assert_as_scipy(functools.partial(interpolate.make_interp_spline, t=t), every_method, KNOTS, HEIGHTS)
    assert_as_scipy(lambda x, c: interpolate.PPoly(c, x[::-1]), lambda f, at: f(at, 0, False), KNOTS, normal(3, 5))
    assert_as_scipy(interpolate.CubicSpline, every_method, KNOTS, complexes(6))


@pytest.mark.parametrize("fill_value", ["extrapolate", ([1.0, 2], 3)])
@pytest.mark.parametrize("kind", "linear nearest nearest-up previous next zero slinear quadratic cubic".split())
def test_interp1d(kind, fill_value):
    make = functools.partial(interpolate.interp1d, kind=kind, bounds_error=False, fill_value=fill_value)
    assert_as_scipy(make, lambda f, at: (f(at), f(at[0, 0])), KNOTS[::-1], normal(2, 6))


@pytest.mark.parametrize("fill_value", [None, 2.0])
@pytest.mark.parametrize("method", "linear nearest slinear cubic quintic pchip cubic_legacy".split())
def test_regular_grids(method, fill_value):
    assert_as_scipy(
        lambda x, z: interpolate.RegularGridInterpolator((x, KNOTS[::-1]), z, method, False, fill_value),
        lambda f, at: (f(at.T), f((at[0], at[1, :2, None])), f([at[0, 0], at[0, 1]], "linear")),
        KNOTS,
        normal(6, 6, 2),
        POINTS[:, :3],
    )


def test_a_grid_that_scipy_fits_by_iteration_has_the_exact_derivative():
    def loss(z, **options):
        return interpolate.RegularGridInterpolator((KNOTS, KNOTS), z, "cubic", **options)(POINTS[0, :2])[0]

    z = normal(6, 6)
    assert_same(tracer.grad(loss)(z), numeric_gradient(functools.partial(loss, solver=spsolve), z, step=1.0))


@pytest.mark.parametrize("ext", [0, 1, "const"])
def test_fitpack(ext):
    def use(f, at):
        return f(at), f(at, 1), f.derivative()(at), f.antiderivative()(at), f.integral(at[0, 0], at[0, 2])

    make = functools.partial(interpolate.InterpolatedUnivariateSpline, k=2, ext=ext)
    assert_as_scipy(make, use, KNOTS, HEIGHTS, np.nan_to_num(POINTS))


def test_surfaces():
    def use(f, at):
        return f(at[0], at[1]), f.ev(at, at[0], dx=1)

    make = functools.partial(interpolate.RectBivariateSpline, ky=2)
    assert_as_scipy(lambda x, z: make(x, KNOTS[:4], z), use, KNOTS, normal(6, 4), POINTS[:, :3])


def test_a_smoothing_spline_takes_traced_points_but_not_traced_data():
    def loss(x, y):
        return interpolate.UnivariateSpline(KNOTS, y, s=0.5)(x)

    slope = tracer.function(tracer.grad(loss))
    for y in (HEIGHTS, 2 * HEIGHTS):
        assert_same(slope(2.0, y), interpolate.UnivariateSpline(KNOTS, y, s=0.5)(2.0, 1))
    with pytest.raises(tracer.TracerError, match=r"(?s)UnivariateSpline.*Pass `s=0`"):
        tracer.grad(loss, 1)(2.0, HEIGHTS)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: interpolate.interp1d(KNOTS, HEIGHTS)(x),
        lambda x: interpolate.interpn([KNOTS], HEIGHTS, x),
        lambda x: interpolate.CubicSpline(x[0] * KNOTS, HEIGHTS)(1.0),
        lambda x: interpolate.make_interp_spline(KNOTS, HEIGHTS * np.where(x > 0, 1, np.nan))(1.0),
    ],
)
def test_a_replay_raises_for_bad_data(f):
    traced = tracer.function(f, engine="native")
    for _ in range(2):
        assert_same(traced(np.array([2.0])), f(np.array([2.0])))
    with pytest.raises(ValueError):
        traced(np.array([-2.0]))


MAKERS = {
    "CubicSpline": lambda y: interpolate.CubicSpline(KNOTS, y),
    "BSpline": lambda y: interpolate.make_interp_spline(KNOTS, y),
    "interp1d": lambda y: interpolate.interp1d(KNOTS, y, "cubic"),
    "RegularGridInterpolator": lambda y: interpolate.RegularGridInterpolator([KNOTS], y),
    "InterpolatedUnivariateSpline": lambda y: interpolate.InterpolatedUnivariateSpline(KNOTS, y),
}


@pytest.mark.parametrize("transform", [tracer.grad, lambda f: tracer.function(tracer.grad(f)), tracer.function])
@pytest.mark.parametrize("name", MAKERS)
def test_an_interpolator_that_is_kept_is_scipys_own(name, transform):
    kept = {}

    def loss(y):
        kept["curve"] = curve = MAKERS[name](y)
        assert isinstance(curve, getattr(interpolate, name))
        return curve([2.0])[0]

    run = transform(loss)
    for scale in (1, 2, 3):
        run(scale * HEIGHTS)
        assert type(kept["curve"]) is getattr(interpolate, name)
        assert_same(kept["curve"]([1.5]), MAKERS[name](scale * HEIGHTS)([1.5]))


def test_an_interpolator_passes_through_nested_transforms():
    make, look_up = tracer.function(MAKERS["CubicSpline"]), tracer.function(lambda curve, x: curve(x) ** 2)
    for scale in (1, 2, 3):
        expected = numeric_gradient(lambda y: MAKERS["CubicSpline"](y)(2.0) ** 2, scale * HEIGHTS)
        for transform in (tracer.grad, lambda f: tracer.function(tracer.grad(f))):
            assert_same(transform(lambda y: look_up(make(y), 2.0))(scale * HEIGHTS), expected, rtol=1e-6)


def test_a_change_to_an_outer_table_is_seen():
    table = interpolate.RegularGridInterpolator([KNOTS], HEIGHTS.copy())
    slope = tracer.function(tracer.grad(lambda x: table(x)[0]))
    for _ in range(3):
        assert_same(slope(np.array([2.0])), numeric_gradient(lambda x: table(x)[0], [2.0]), rtol=1e-6)
        table.values[:] *= 2


def test_pandas_data_and_subclasses():
    class Doubled(interpolate.CubicSpline):
        def twice(self, x):
            return 2 * self(x)

    column, doubled = pandas.Series(KNOTS), Doubled(KNOTS, HEIGHTS)
    f = lambda p: np.sum(interpolate.CubicSpline(column, column * p[0])(column * p[1]) + doubled.twice(column * p[1]))
    assert_same(replayed(tracer.grad(f), "graph")(HEIGHTS[:2]), numeric_gradient(f, HEIGHTS[:2]), rtol=1e-6)


def test_a_loop_that_looks_values_up_is_rolled():
    def loss(y):
        force, x = interpolate.CubicSpline(KNOTS, y), 2.0
        for _ in range(300):
            x = x + 0.001 * force(x)
        return x

    step = tracer.function(tracer.grad(loss), engine="native")
    step(HEIGHTS)
    assert_same(step(HEIGHTS), numeric_gradient(loss, HEIGHTS), rtol=1e-6, atol=1e-8)
    assert len(step.explain().graph.nodes) < 300


def test_roots_move_with_the_data():
    def places(x, y, level):
        curve = interpolate.CubicSpline(x, y)
        steps = interpolate.PPoly(y[None, 1:], x)
        return curve.solve(level), curve.derivative().roots(extrapolate=False), steps.roots()

    expected = places(KNOTS, HEIGHTS, 0.1)
    assert all(map(len, expected))
    assert_same(replayed(places, "graph")(KNOTS, HEIGHTS, 0.1), expected)
    assert_derivatives(places, KNOTS, HEIGHTS, 0.1)


def test_points_that_are_left_out_do_not_spoil_the_gradient():
    loss = lambda y, x: np.nansum(interpolate.CubicSpline(KNOTS, y, extrapolate=False)(x))
    inside = POINTS[0, :2]
    assert_same(tracer.grad(loss)(HEIGHTS, POINTS[0]), tracer.grad(loss)(HEIGHTS, inside))


def test_a_method_that_is_not_traced_is_refused_by_name():
    roots = lambda y: interpolate.InterpolatedUnivariateSpline(KNOTS, y).roots()
    with pytest.raises(tracer.TracerError, match=r"InterpolatedUnivariateSpline\.roots"):
        tracer.grad(lambda y: roots(y)[0])(HEIGHTS)
    assert_same(replayed(roots)(HEIGHTS), roots(HEIGHTS))


SHARING = {
    "BSpline": lambda c: interpolate.BSpline(np.arange(9.0), c, 2),
    "PPoly": lambda c: interpolate.PPoly(c.reshape(3, 2), [0, 3, 6]),
    "interp1d": lambda c: interpolate.interp1d(np.arange(6.0), c, copy=False, assume_sorted=True),
    "grid": lambda c: interpolate.RegularGridInterpolator((np.arange(6.0),), c),
}


@pytest.mark.parametrize("name", SHARING)
def test_a_write_reaches_the_interpolator_that_shares_the_array(name):
    make, outer = SHARING[name], np.zeros(6)
    made = make(outer)

    def written(y, c, curve):
        c[:] = y * y
        return np.sum(np.sin(curve(np.array([2.5, 4.2]))))

    for f in (lambda y: written(y, outer, made), lambda y: written(y, c := 2 * y, make(c))):
        expected = f(HEIGHTS), numeric_gradient(f, HEIGHTS)
        for run in (tracer.value_and_grad(f), *[tracer.function(tracer.value_and_grad(f), engine="graph")] * 3):
            outer[:] = 0
            assert_same(run(HEIGHTS), expected, rtol=1e-6, atol=1e-8)
    rows = np.stack([HEIGHTS, 2 * HEIGHTS])
    assert_same(tracer.vmap(lambda c: make(c)([2.5]))(rows), np.array([make(c)([2.5]) for c in rows]))
    with pytest.raises(tracer.TracerError, match="shares an array"):
        tracer.grad(lambda y: written(y, c := np.zeros(6), make(c)))(HEIGHTS)


def test_a_write_into_the_values_of_an_untraced_interpolator_is_refused():
    made = interpolate.LinearNDInterpolator([[0, 0], [0, 1], [1, 0]], values := np.zeros(3))

    def f(y):
        values[:] = y
        return made(0.2, 0.2)[()]

    with pytest.raises(tracer.TracerError, match="not followed"):
        tracer.grad(f)(np.ones(3))


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_an_untraced_interpolator_sees_a_later_write_without_a_derivative():
    def f(y):
        made = interpolate.LinearNDInterpolator([[0, 0], [0, 1], [1, 0]], values := np.zeros(3))
        values[:] = y
        return made(0.2, 0.3)[()]

    traced = tracer.function(f)
    assert [traced(HEIGHTS[i : i + 3]) for i in range(3)] == [f(HEIGHTS[i : i + 3]) for i in range(3)]


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_it_also_sees_a_write_that_only_a_second_trace_makes():
    def f(y):
        made = interpolate.LinearNDInterpolator([[0, 0], [0, 1], [1, 0]], values := y * 1)
        if y[0] > 0:
            values[:] = 2 * y
        return made(0.2, 0.3)[()]

    traced, points = tracer.function(f), [np.array([first, 1.0, 3.0]) for first in (-1, -1, 1, 2, 3)]
    assert list(map(traced, points)) == list(map(f, points))


@pytest.mark.parametrize("part", ["x", "y"])
@pytest.mark.parametrize("kind", ["linear", "nearest", "nearest-up", "previous", "next", "cubic"])
@pytest.mark.parametrize("shape", [(5,), (2, 5)])
def test_replacing_the_data_of_interp1d_does_what_it_does_in_scipy(shape, kind, part):
    table, points = interpolate.interp1d(np.arange(5.0), normal(*shape), kind), np.array([1.0, 1.5, 2.7])
    traced = tracer.function(lambda x: table(x))
    traced(points)
    setattr(table, part, getattr(table, part) * 1.5)
    assert_same([traced(points), traced(points)], [table(points)] * 2)


@pytest.mark.parametrize("kind", ["previous", "next"])
def test_a_step_lies_at_the_next_float_of_its_knot(kind):
    def f(y, x):
        return interpolate.interp1d(np.arange(4, dtype=np.float32), y, kind)(x)

    points = np.array([1 - 1e-6, 1 - 1e-9, 1, 1 + 1e-9, 1 + 1e-6])
    assert_same(replayed(f)(normal(4), points), f(normal(4), points))
