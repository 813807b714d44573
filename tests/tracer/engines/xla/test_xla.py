"""The places where XLA, left to itself, differs from NumPy."""

import contextlib

import jax
import numpy as np
import pytest
from scipy import linalg

import tracer
from tests.support import assert_same

LONG = np.where(np.arange(8192) == 5, np.nan, 1.0)


def on_xla(f, *args):
    """Through a `Graph` made from specs, which has no Python to fall back on."""
    graph = tracer.trace(f, *(tracer.Spec(np.shape(x), np.result_type(x), type(x) is not np.ndarray) for x in args))
    with tracer.use_engine("xla"):
        return graph(*args)


DIFFERENCES = {
    "double precision": (lambda x: x - 1, [1 + 2.0**-40]),
    "64-bit integers": (lambda n: n * n, [100_000]),
    "NaN in a long extreme": (lambda x: [x.max(), x.min(), x.astype(np.float32).max(), x.argmax()], LONG),
    "cancellation": (lambda x: (x + 1e20) - 1e20, [1.0]),
    "overflow inside log of exp": (lambda x: np.log(np.exp(x)), [800.0]),
    "division by a constant": (lambda x: np.floor(x / 49), [49.0] * 40),
    "division by a broadcast": (lambda x, y: np.floor(x / y), [49.0] * 40, 49.0),
    "integer division by zero": (lambda a, b: [a // b, a % b, np.fmod(a, b)], [5, -5, 0], [0, 0, 0]),
    "integer division that overflows": (lambda a, b: [a // b, a % b], [-(2**63)], [-1]),
    "large integer powers": (lambda a, b: [a**b, a**70], [3, 2, -1], [64, 70, 65]),
    "casts of NaN and huge values": (lambda x: [x.astype(np.int64), x.astype(np.int32)], [np.nan, 1e30, -np.inf]),
    "wide shifts": (lambda a, b: [a << b, a >> b], [5, -5, 5], [64, 70, -1]),
    "promotion": (lambda n, x: [n * x, n / n, np.sqrt(n), n + 0.5], np.int32([3]), np.float32([1.5])),
    "mixed signs": (lambda a, b: [a < b, a == b, a + b], np.uint64([2**63]), np.int64([-1])),
    "cholesky reads one triangle": (np.linalg.cholesky, [[4.0, 100.0], [2.0, 5.0]]),
    "eigh reads one triangle": (lambda a: np.linalg.eigh(a)[0], [[4.0, 100.0], [0.0, 5.0]]),
    "repeated writes": (lambda x, i: written(x, i), np.arange(4.0), [1, 1, 0, 1]),
}


def written(x, i):
    y = x.copy()
    y[i] = x
    return y


@pytest.mark.parametrize("name", DIFFERENCES)
def test_values_are_exactly_numpys(name):
    f, *args = DIFFERENCES[name]
    args = list(map(np.asarray, args))
    with np.errstate(all="ignore"):
        assert_same(on_xla(f, *args), f(*args), rtol=1e-15, atol=0)


@pytest.mark.parametrize(
    ("f", "args", "error"),
    [
        (lambda x, i: x[i], (np.ones(3), [3]), IndexError),
        (lambda x, i: x[i], (np.ones(3), [-4]), IndexError),
        (lambda x, i: x[i], (np.ones(3), [2**32 + 1]), IndexError),
        (written, (np.ones(2), [0, 2]), IndexError),
        (lambda a, b: a**b, ([2], [-1]), ValueError),
        (np.linalg.cholesky, ([[1.0, 3.0], [3.0, 1.0]],), np.linalg.LinAlgError),
        (np.linalg.solve, (np.ones((2, 2)), np.ones(2)), np.linalg.LinAlgError),
        (np.linalg.inv, (np.ones((2, 2)),), np.linalg.LinAlgError),
        (lambda a, b: linalg.solve_banded((1, 1), a, b), (np.ones((3, 5)), np.ones(5)), np.linalg.LinAlgError),
        (lambda a: np.linalg.svd(a)[1], ([[np.nan, 1.0], [2.0, 3.0]],), np.linalg.LinAlgError),
    ],
)
def test_errors_are_numpys(f, args, error):
    with pytest.raises(error):
        on_xla(f, *map(np.asarray, args))


@pytest.mark.parametrize(
    ("f", "x"), [(abs, 3 + 4j), (lambda n: 1 / (1 << n), 70), (lambda n: 1 / 10**n, 20), (lambda x: x**0.5, -4.0)]
)
def test_python_scalars_keep_pythons_arithmetic(f, x):
    assert on_xla(f, x) == f(x)


@pytest.mark.parametrize(
    ("f", "x", "error"),
    [
        (lambda x: 1 / x, 0.0, ZeroDivisionError),
        (lambda n: 1 >> n, -1, ValueError),
        (lambda n: np.ones(2, np.uint8) + n, 300, OverflowError),
        (lambda n: np.ones(2, np.uint64) + n, -1, OverflowError),
    ],
)
def test_python_scalars_raise_pythons_errors(f, x, error):
    with pytest.raises(error):
        on_xla(f, x)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.enable_x64(False),
        lambda: jax.numpy_rank_promotion("raise"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.debug_nans(True),
        lambda: jax.debug_infs(True),
        lambda: jax.transfer_guard("disallow"),
        lambda: jax.disable_jit(True),
    ],
)
def test_the_users_jax_configuration_neither_leaks_in_nor_changes(setting):
    def f(x, n):
        return np.log(x) * n + x / 3, x.max(axis=0)

    x, n = np.array([[-1.0, 0.0], [1.0, 2.0]]), np.int32([1, 2])
    with setting(), np.errstate(all="ignore"):
        before = dict(jax.config.values)
        assert_same(on_xla(f, x, n), f(x, n), rtol=1e-14)
        assert dict(jax.config.values) == before


def test_jax_stays_in_single_precision_after_a_call_that_raises():
    with contextlib.suppress(IndexError):
        on_xla(lambda x, i: x[i], np.ones(3), np.array([3]))
    assert jax.numpy.ones(1).dtype == np.float32


def test_overwriting_an_argument_does_not_reach_the_result():
    buffer = np.ones(100_008)
    x = buffer[-buffer.ctypes.data % 64 // 8 :][:100_000]  # aligned, so that XLA borrows it
    results = on_xla(lambda x: [+x, np.sin(x)], x)
    x[:] = 0
    assert_same(results, [np.ones(100_000), np.full(100_000, np.sin(1))])


def test_jax_arrays_stay_on_their_device(compiled):
    step = tracer.function(tracer.grad(lambda x: np.sum(x**2)))
    x = jax.numpy.arange(3.0)
    for _ in range(2):
        gradient = step(x)
        assert isinstance(gradient, jax.Array) and gradient.devices() == x.devices()
        assert_same(gradient, np.float32([0, 2, 4]))


def test_a_reduction_of_a_deep_chain_can_be_joined_in_reasonable_time():
    def summaries(angle, speed):
        for _ in range(100):
            speed = speed - 0.01 * (np.sin(angle) + 0.1 * speed)
            angle = angle + 0.01 * speed
        return np.concatenate([[np.sum(angle**2), np.max(speed)], angle])

    x = np.linspace(0, 1, 8)
    np.testing.assert_allclose(tracer.function(summaries, engine="xla")(x, x), summaries(x, x), rtol=1e-12)


THIRDS = np.arange(1, 4, dtype=np.longdouble) / 3
LONG_DOUBLES = {
    "an argument": (np.sin, THIRDS),
    "complex": (np.conj, THIRDS * 1j),
    "a constant": (lambda x: x * THIRDS, np.ones(3)),
    "in between": (lambda x: (x.astype(np.longdouble) + 2.0**-60 - x).astype(float), np.ones(3)),
    "in a body": (lambda x: tracer.fori_loop(0, 2, lambda i, v: (v * THIRDS).astype(float), x), np.ones(3)),
}


@pytest.mark.parametrize("name", LONG_DOUBLES)
def test_long_doubles_run_on_numpy(name):
    f, x = LONG_DOUBLES[name]
    for result in (on_xla(f, x), tracer.function(f, device=0)(x)):
        np.testing.assert_array_equal(result, f(x), strict=True)


def test_long_doubles_are_narrowed_inside_jax():
    f = tracer.function(lambda x: np.sum(x * THIRDS))
    assert_same(jax.jit(jax.value_and_grad(f))(np.ones(3)), (np.float32(2), THIRDS.astype(np.float32)))


@pytest.mark.parametrize(
    "call", [tracer.to_device, tracer.parallel(np.sin), lambda x: tracer.trace(np.sin, x).to_stablehlo()]
)
def test_long_doubles_are_refused_where_only_a_device_will_do(call):
    with tracer.use_engine("xla"), pytest.raises(tracer.TracerError, match="long doubles"):
        call(THIRDS[:1])


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_a_random_key_reaches_the_function_as_it_is(engine):
    def noisy(x, key):
        return x + np.asarray(jax.random.normal(key, x.shape))

    traced = tracer.function(noisy)
    for seed in (0, 1, 0, 2):
        assert_same(traced(np.ones(2), jax.random.key(seed)), noisy(np.ones(2), jax.random.key(seed)))


@pytest.mark.parametrize("transform", [tracer.function, tracer.grad, tracer.vmap, tracer.parallel])
def test_a_random_key_is_refused_as_a_number(transform):
    error, cause = (TypeError, "key<") if transform is tracer.function else (tracer.TracerError, "random key")
    with tracer.use_engine("xla"), pytest.raises(error, match=cause):  # `function` gives plain Python's error
        transform(lambda key, x: np.sum(x * key))(jax.random.split(jax.random.key(0), 1), np.ones(1))
