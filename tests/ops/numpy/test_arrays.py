"""Creation, manipulation and selection at the edges: dtypes, keywords, errors, views and symbolic sizes."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tracer
from tests.ops.samples.arrays import written
from tests.ops.sweeps import assert_like_numpy
from tests.ops.table import normal
from tests.support import assert_same, numeric_gradient, replayed

MATRIX = np.abs(5 * normal(3, 4))
SPECIAL = np.array([0.0, 0.5, 2.5, -1.005, 1e308, np.inf, -np.inf, np.nan])

ANY_MATRIX = [
    lambda m: [np.zeros_like(m), np.ones_like(m[0, 0]), np.full_like(m, 2.7), np.full_like(m, m[0], complex, "F")],
    lambda m: [np.full((2, 1), m[0, 0]), np.full_like(MATRIX, m[0, 0]), np.zeros_like(m.T).ravel("K")],
    lambda m: [np.linspace(m[0], 9, n, end, True) for n in (0, 1, 4) for end in (True, False)],
    lambda m: [np.linspace(0, m.real, 3, dtype=int, axis=-1), np.logspace(0, 1, 3, base=m[0], axis=1)],
    lambda m: [np.geomspace(m[0] + 1, 9, 3, False, axis=1), np.geomspace(1j, m[0, 0] + 1, 3)],
    lambda m: [np.meshgrid(m, m[0], indexing="ij", sparse=True), np.meshgrid(m[0]), np.vander(m[0], 0)],
    lambda m: [np.vander(m[0]), np.r_[m[0], 2], np.r_[m[0], 0.5], np.c_[m, m], np.r_["1,3,1", m[0], m[1]]],
    lambda m: [[np.diagonal(m, k), np.diag(m[:, 1:], k), np.tril(m, k), np.triu(m, k)] for k in (-5, -1, 2, 7)],
    lambda m: [np.diag(m[0, :0]), np.diagflat(m[0, 0], 1), np.atleast_3d(m[0, 0]), np.block(m), np.block([m[0, 0], 1])],
    lambda m: [np.hstack(m), np.vstack(m), np.hstack([m, m], dtype=complex), np.append(m, 1), np.append(m[0], [])],
    lambda m: [np.insert(m, where, 7, 1) for where in (0, -1, [4], [], [1, 1, -4], slice(1, 3), MATRIX[0] > 3)],
    lambda m: [np.insert(m, 1, m[:, 0], 1), np.insert(m, [1], m[:, :2], 1), np.insert(m, 2, m[0])],
    lambda m: [np.delete(m, where, 1) for where in (0, -1, [2], [], [1, 1, -4], slice(1, 3), MATRIX[0] > 3)],
    lambda m: [np.split(m, [3, 1, 9], 1), np.array_split(m, 5), np.hsplit(m[0], 2), np.unstack(m[0])],
    lambda m: [np.tile(m, 0), np.tile(m[0, 0], 2), np.tile(m, ()), np.repeat(m[0, 0], 2), np.repeat(m, [3], 0)],
    lambda m: [np.resize(m, 5), np.resize(m[:0], (2, 2)), np.roll(m, (1, 6), 1), np.roll(m[:0], 1), np.roll(m, 0, 0)],
    lambda m: [[np.rot90(m, k) for k in range(-1, 4)], [np.rollaxis(m, 0, start) for start in range(-2, 3)]],
    lambda m: [sliding_window_view(m, (2, 2), (1, 1)), sliding_window_view(m[0], 4), np.flip(m[0, 0])],
    lambda m: [np.pad(m, ((7, 1), (0, 9)), mode) for mode in ("constant", "edge", "wrap", "reflect", "symmetric")],
    lambda m: [np.pad(x, (9, 8), mode, reflect_type="odd") for mode in ("reflect", "symmetric") for x in (m, m[:1])],
    lambda m: [np.pad(m, 2, mode, stat_length=((1, 2), (3, 9))) for mode in ("maximum", "minimum", "mean", "median")],
    lambda m: [np.pad(m, [[1], [3]], "linear_ramp", end_values=5), np.pad(m[:0], 1, constant_values=((1, 2), (3, 4)))],
    lambda m: [np.take(m, []), np.take(m, [True, False]), np.take(m, -1, 1), np.take(m, [-1, 40], mode="clip")],
    lambda m: [np.take_along_axis(m, np.array([5, -1]), None), np.compress([0, 1], m), np.argwhere(m[0, 0])],
    lambda m: [np.choose([0, 5, -1, 1], m, mode="wrap"), np.choose(1, [m, 2]), np.select([m == 1], [m])],
    lambda m: [written(np.put)(m, [0, 30], 1, "clip"), written(np.put)(m, [1], []), written(np.copyto)(m, True)],
    lambda m: [written(np.fill_diagonal)(m.reshape(6, 2), [1, 0, 1], wrap) for wrap in (True, False)],
    lambda m: [written(np.fill_diagonal)(m.ravel()[:8].reshape(2, 2, 2), 1), written(np.place)(m, m != 1, [1, 0])],
    lambda m: [np.piecewise(m[0, 0], [True], [np.square, 1]), np.piecewise(m[0], m[0] == 1, [1, np.square])],
    lambda m: [np.round(m), np.fix(m.real), np.nan_to_num(m), np.nan_to_num(m[0, 0]), np.isclose(m, 1, atol=MATRIX)],
    lambda m: [np.array_equal(m, m[0]), np.array_equal(m, m, True), np.array_equiv(m, m.T), np.isreal(m)],
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int16])
@pytest.mark.parametrize("call", ANY_MATRIX)
def test_keywords_and_dtypes(call, dtype):
    m = MATRIX.astype(dtype)
    assert_same(replayed(call, "graph")(m), call(m))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_that_are_not_finite(engine):
    def call(x):
        close = [np.isclose(x[:, None], x, equal_nan=equal_nan) for equal_nan in (False, True)]
        return [close, np.round(x[:4], 2), np.round(x), np.nan_to_num(x, neginf=-1), np.array_equal(x, x, True)]

    assert_same(replayed(call)(SPECIAL), call(SPECIAL), rtol=0, atol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: np.split(m, 2),
        lambda m: np.vsplit(m[0], 2),
        lambda m: np.block([[m], m]),
        lambda m: np.block([(m, m)]),
        lambda m: np.insert(m, 4, 0, 0),
        lambda m: np.delete(m, [0, 3], 0),
        lambda m: np.delete(m, 1.0),
        lambda m: np.repeat(m, -1),
        lambda m: np.repeat(m, [1, 2], 0),
        lambda m: np.diag(m[None]),
        lambda m: np.take(m, 12),
        lambda m: np.take(m, m),
        lambda m: np.take(m, 0, mode="nearest"),
        lambda m: np.pad(m, -1),
        lambda m: np.pad(m, 1.0),
        lambda m: np.pad(m, 1, "edge", constant_values=1),
        lambda m: np.pad(m[:0], 1, "wrap"),
        lambda m: np.select([m], [m]),
        lambda m: np.copyto(m.astype(int), m),
        lambda m: np.putmask(m.copy(), m[0] > 0, 1),
        lambda m: np.diagonal(m).fill(0),
        lambda m: sliding_window_view(m, 5, 1),
        lambda m: sliding_window_view(m, 2, 1).fill(0),
    ],
)
def test_mistakes_raise_what_numpy_raises(call):
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        call(MATRIX)
    with pytest.raises(expected.type):
        tracer.trace(call, tracer.Spec(MATRIX.shape))


@pytest.mark.parametrize(
    ("call", "good", "bad", "error"),
    [
        (lambda x: np.asarray_chkfinite(x), 1.0, np.inf, ValueError),
        (lambda x: np.geomspace(x, 2, 3), 1.0, 0.0, ValueError),
        (lambda i: np.choose(i, [3, 4]), 1, -1, ValueError),
        (lambda i: np.unravel_index(i, (2, 2)), 3, 4, ValueError),
        (lambda i: np.delete(MATRIX, i), 3, 12, IndexError),
    ],
)
def test_bad_values_raise_on_replay(call, good, bad, error, engine):
    traced = replayed(call)
    assert_same(traced(np.array(good)), call(np.array(good)))
    with pytest.raises(error):
        traced(np.array(bad))


VIEWS = [
    lambda m: np.atleast_3d(m),
    lambda m: np.atleast_1d(m),
    lambda m: np.hsplit(m, 2)[1],
    lambda m: np.unstack(m, axis=1)[2],
    lambda m: np.rot90(m)[0],
    lambda m: np.rollaxis(m, 1)[0],
    lambda m: np.broadcast_arrays(m, 1)[0],
    lambda m: np.nan_to_num(m, copy=False),
    lambda m: np.real_if_close(m),
]
COPIES = [
    lambda m: np.take(m, 0, 0),
    lambda m: np.tile(m, 1),
    lambda m: np.roll(m, 0),
    lambda m: np.pad(m, 0),
    lambda m: np.resize(m, m.shape),
    lambda m: np.block(m),
    lambda m: np.atleast_2d(m, [1.0, 2.0])[1],
    lambda m: np.nan_to_num(m),
    lambda m: np.meshgrid(m[0])[0],
    lambda m: np.repeat(m[:1], 2, 0).ravel(),
]


@pytest.mark.parametrize("derive", VIEWS + COPIES)
def test_writes_reach_what_they_reach_in_numpy(derive):
    def call(x):
        m = x * x
        followers = [np.diag(m), sliding_window_view(m, 2, 0), derive(m)]
        followers[2] *= x[0, 0]
        m[1, 1] = 0
        return m, followers

    assert_same(replayed(call, "graph")(MATRIX), call(MATRIX))


@pytest.mark.parametrize(
    "call",
    [
        lambda v: [np.zeros_like(v), np.ones(len(v)), np.full((len(v), 2), v[0]), np.eye(len(v)), np.arange(1, len(v))],
        lambda v: [np.linspace(0, v[0], len(v)), np.meshgrid(v, v), np.vander(v), np.indices(v.shape)],
        lambda v: [np.diag(v, 1), np.diag(v * v[:, None]), np.tril(v * v[:, None]), np.r_[0, v], np.vstack([v, v])],
        lambda v: [np.tile(v, 2), np.repeat(v, 2), np.roll(v, 1), np.flip(v), np.pad(v, 1), np.pad(v, 2, "edge")],
        lambda v: [sliding_window_view(v, 2), np.delete(v, 1), np.take(v, [7], mode="wrap"), np.append(v, 1)],
    ],
)
def test_one_graph_serves_every_length(call):
    graph = tracer.trace(call, tracer.Spec(("n",)))
    for v in (normal(3), normal(5)):
        assert_same(graph(v), call(v))


def doubled_edges(line, widths, axis, options):
    line[: widths[0]] = 2 * line[widths[0]]


@pytest.mark.parametrize(
    "call",
    [
        lambda v: np.fromiter((a * a for a in v), float),
        lambda v: np.apply_along_axis(lambda row: np.array([row @ v, 1.0]), 1, MATRIX),
        lambda v: np.piecewise(MATRIX, [MATRIX > 3], [lambda x: v[0] * x, lambda x: v[1] + x]),
        lambda v: np.vectorize(lambda a, b: np.exp(a * b) if a > 0 else a)(v, b=MATRIX),
        lambda v: np.vectorize(lambda a, w: (a, w @ w), "dd", excluded=[1])(v, v)[1],
        lambda v: np.pad(v, (2, 0), doubled_edges),
        lambda v: np.select([v > 0], [np.sqrt(v)], v),
        lambda v: np.vander(v - v[0]),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_gradients_through_callbacks_and_discarded_values(call):
    loss, v = lambda v: np.sum(np.sin(call(v))), normal(4)
    assert_same(tracer.grad(loss)(v), numeric_gradient(loss, v), 1e-5, 1e-6)


def test_a_vectorized_function_sees_its_state_change():
    scale = 2.0
    scaled = np.vectorize(lambda a: scale * a)
    traced = tracer.function(lambda m: scaled(m), engine="graph")
    assert_same(traced(MATRIX), 2 * MATRIX)
    scale = 3.0
    assert_same(traced(MATRIX), 3 * MATRIX)


def test_a_part_that_is_not_finite_leaves_the_other_alone():
    def parts(imag):
        z = (imag > 0).astype(np.complex64)
        z.imag = imag
        z.real[1:] = 2
        return z.real, z.imag, np.nan_to_num(z, posinf=np.inf).real

    assert_same(replayed(parts)(SPECIAL[-4:] / 1e300), parts(SPECIAL[-4:] / 1e300))


@pytest.mark.parametrize("bounds", [(-300, 2), (1, 2**70), (300, None), (None, -1)])
def test_clipping_by_bounds_that_the_dtype_cannot_hold(bounds):
    assert_like_numpy(lambda x: np.clip(x, *bounds), np.arange(4, dtype=np.uint8))


def test_the_smallest_dtype_of_a_scalar_loses_no_derivative():
    slope = tracer.grad(lambda x: x * np.min_scalar_type(x).itemsize)
    assert [slope(x) for x in (1.0, 1e10, 1e100)] == [2, 4, 8]


def test_modf_keeps_the_sign_of_a_zero():
    x = np.array([-2.0, -0.0, 0.0, 3.0, -0.5, -np.inf, np.inf])
    assert_same(replayed(lambda x: np.signbit(np.modf(x)))(x), np.signbit(np.modf(x)))
