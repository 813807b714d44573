"""Drawn shapes, dtypes and indices, against NumPy."""

import operator

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tracer
from tests.ops.table import normal
from tests.support import assert_same, numeric_gradient

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
dtypes = st.sampled_from("bool uint8 int8 int32 uint32 int64 uint64 float16 float32 float64 complex64".split())
arrays = dtypes.map(lambda dtype: np.array([3, 2, 1]).astype(dtype))
scalars = st.sampled_from([True, 2, -3, 300, 2.5, 2j]) | dtypes.map(lambda dtype: np.dtype(dtype).type(2))

BINARY = [
    *(getattr(operator, name) for name in "add sub mul truediv floordiv mod pow lt eq and_ lshift".split()),
    *(np.add, np.divide, np.maximum, np.arctan2, np.hypot, np.logical_and, np.copysign),
    lambda x, y: np.where(np.array([True, False, True]), x, y),
    lambda x, y: np.concatenate([np.ravel(x), np.ravel(y)]),
]
UNARY = [operator.neg, abs, np.sqrt, np.exp, np.floor, np.sign, np.square, np.sum, np.prod, np.mean, np.max, np.real]


def check_like_numpy(f, args, engine="graph"):
    """Traced from specs alone, `f` has NumPy's shapes, dtypes and values, or NumPy's exception."""
    specs = [tracer.Spec(np.shape(x), np.result_type(x), weak=not hasattr(x, "dtype")) for x in args]
    with tracer.use_engine(engine):
        try:
            expected = f(*args)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            with pytest.raises(type(error)):
                tracer.trace(f, *specs)(*args)
            return
        graph = tracer.trace(f, *specs)
        assert (graph.results[0].shape, graph.results[0].dtype) == (np.shape(expected), np.result_type(expected))
        assert_same(graph(*args), expected)


def check_derivatives(f, x):
    weights = normal(*np.shape(f(x)), seed=3)
    loss = lambda x: np.sum(np.sin(f(x)) * weights)
    expected = numeric_gradient(loss, x) if np.size(x) else x
    assert_same(tracer.grad(loss)(x), expected, rtol=1e-6, atol=1e-7)
    assert_same(tracer.jvp(loss, (x,), (x,))[1], np.sum(expected * x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("engine", "examples"), [("graph", 400), ("native", 200), ("xla", 60)])
def test_promotion(engine, examples):
    @settings(max_examples=examples)
    @given(st.sampled_from(BINARY), arrays, arrays | scalars, st.booleans(), st.booleans())
    def check(f, x, y, swapped, constant):
        g = (lambda x, y: f(y, x)) if swapped else f
        check_like_numpy(*((lambda x: g(x, y), [x]) if constant else (g, [x, y])), engine)

    check()


def is_typed_by_value(f, x, y):
    """Whether no spec can tell the dtype, as for `2 ** -3`, `(-3) ** 2.5` and `2 << 300`."""
    try:
        return f in (operator.pow, operator.lshift) and np.result_type(f(x, y)) != np.result_type(x, y, 0)
    except (TypeError, ValueError, OverflowError):
        return False


@settings(max_examples=150)
@example(operator.pow, True, -3)
@example(operator.pow, -3, 2.5)
@example(operator.lshift, 2, 300)
@example(BINARY[-2], -3, np.uint8(2))
@given(st.sampled_from(BINARY), scalars, scalars)
def test_promotion_of_scalars(f, x, y):
    if {type(x), type(y)} <= {bool, int, float} and is_typed_by_value(f, x, y):
        specs = [tracer.Spec((), type(number), weak=True) for number in (x, y)]
        assert repr(tracer.trace(f, *specs)(x, y)) == repr(f(x, y))
    else:
        check_like_numpy(f, [x, y])


@pytest.mark.parametrize("part", [np.real, np.imag])
def test_the_parts_of_a_python_bool_are_ints(part, compiled):
    check_like_numpy(part, [True], compiled)


@pytest.mark.parametrize(("engine", "examples"), [("graph", 120), ("native", 80), ("xla", 25)])
def test_result_dtypes(engine, examples):
    @settings(max_examples=examples)
    @given(st.sampled_from(UNARY), arrays | scalars)
    def check(f, x):
        check_like_numpy(f, [x], engine)

    check()


@given(st.sampled_from([np.add, np.matmul, np.dot]), shapes, shapes)
@settings(max_examples=100)
def test_any_two_shapes_fit_or_raise_as_in_numpy(f, first, second):
    check_like_numpy(f, [normal(*first), normal(*second, seed=1)])


@given(st.data())
def test_broadcasting_is_undone_in_the_gradient(data):
    f, signature = data.draw(st.sampled_from([(np.add, "(),()->()"), (np.hypot, "(),()->()"), (np.matmul, None)]))
    drawn = data.draw(hnp.mutually_broadcastable_shapes(signature=signature or f.signature, max_dims=2, max_side=3))
    x, y = (normal(*shape, seed=i) for i, shape in enumerate(drawn.input_shapes))
    check_derivatives(lambda x: f(x, y), x)
    check_derivatives(lambda y: f(x, y), y)


@given(st.sampled_from([np.sum, np.mean, np.max, np.prod]), shapes, st.booleans(), st.data())
def test_reductions(reduction, shape, keepdims, data):
    axis = data.draw(st.none() | st.integers(-3, 3) | hnp.valid_tuple_axes(len(shape)))
    f, x = lambda x: reduction(x, axis=axis, keepdims=keepdims), normal(*shape)
    check_like_numpy(f, [x])
    if x.size and (type(axis) is not int or -x.ndim <= axis < x.ndim):
        check_derivatives(f, x)


@st.composite
def indexed_shapes(draw):
    """A shape, and a valid index that mixes every kind of part."""
    shape = draw(hnp.array_shapes(max_dims=4, max_side=3))
    parts = []
    for n in shape:
        positions = st.integers(-n, n - 1)
        picks = hnp.arrays(int, st.sampled_from([(), (1,), (2,), (3, 1)]), elements=positions)
        mask = positions.map(lambda i, n=n: np.arange(n) == i % n)
        parts.append(draw(st.one_of(picks, positions, st.slices(n), mask, picks.map(np.ndarray.tolist))))
    start, stop = sorted(draw(st.tuples(*[st.integers(0, len(shape))] * 2)))
    parts = draw(st.sampled_from([parts, parts[:stop], [*parts[:start], ..., *parts[stop:]]]))
    for _ in range(draw(st.integers(0, 2))):
        parts.insert(draw(st.integers(0, len(parts))), None)
    return shape, tuple(parts)


def indexing(index):
    """A function that reads and writes at `index`, and the integer arrays in it, which it takes as arguments."""
    places = [i for i, part in enumerate(index) if isinstance(part, np.ndarray) and part.dtype != bool]

    def f(x, *arrays):
        given = dict(zip(places, arrays, strict=True))
        at = tuple(given.get(i, part) for i, part in enumerate(index))
        y, part = x * 2, x[at]
        y[at] = part * np.arange(np.size(part)).reshape(np.shape(part))
        return np.concatenate([np.ravel(part), y.ravel()])

    return f, [index[i] for i in places]


@settings(max_examples=80)
@given(indexed_shapes())
def test_indexing(drawn):
    shape, index = drawn
    x, (f, arrays) = normal(*shape), indexing(index)
    check_like_numpy(lambda x: x[index], [x])
    check_like_numpy(f, [x, *arrays])
    check_derivatives(lambda x: f(x, *arrays), x)
    batches = [np.stack([x, -x]), *(np.stack([array, -1 - array]) for array in arrays)]
    assert_same(tracer.vmap(f)(*batches), np.stack([f(*row) for row in zip(*batches, strict=True)]))


@settings(max_examples=15)
@given(indexed_shapes())
def test_indexing_on_xla(drawn):
    shape, index = drawn
    f, arrays = indexing(index)
    check_like_numpy(f, [normal(*shape), *arrays], "xla")
