"""Every elementwise formula against NumPy or Python, on special values and across the whole range."""

import itertools
import math
import operator

import numpy as np
import pytest
import scipy.special

import tracer
from tests.support import assert_same
from tests.tracer.engines.native.support import compiled, natively
from tracer.engines.native.lowering.formulas import C_NAMES, FORMULAS
from tracer.ops.primitives.elementwise import UFUNC_PATHS

UFUNCS = sorted({name for name, _ in FORMULAS if isinstance(getattr(np, name, None), np.ufunc)})
DTYPES = list(map(np.dtype, "? i1 i4 i8 u1 u8 f4 f8 c8 c16".split()))


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([True, False])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array(
            [n for n in (limits.min, limits.max, -7, -2, -1, 0, 1, 2, 3, 8, 63, 64) if n >= limits.min], dtype
        )
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 1.5, 2, 2.5, 3, 1000, limits.max, np.inf]
    reals = np.array([*sizes, *(-np.array(sizes, limits.dtype)), np.nan], limits.dtype)
    if dtype.kind == "f":
        return reals
    return np.array(
        [complex(a, b) for a, b in itertools.product([0.0, -0.0, 0.5, -2, np.inf, np.nan], repeat=2)], dtype
    )


def ulps(found, expected):
    with np.errstate(all="ignore"):
        same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        return np.max(np.where(same, 0, np.abs(found - expected) / np.spacing(np.abs(expected))), initial=0)


@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs_on_special_values(name):
    """Each row alone, so that a value that is left to NumPy does not take the others with it."""
    ufunc = getattr(np, name)
    for dtype in DTYPES:
        values = special_values(dtype)
        rows = [[np.full(3, x) for x in row] for row in itertools.product(values, repeat=ufunc.nin)]
        if (name, dtype.kind) not in FORMULAS or not any(t.startswith(dtype.char * ufunc.nin) for t in ufunc.types):
            continue
        program = compiled(ufunc, *rows[0])
        for row in rows:
            with np.errstate(all="ignore"):
                if name == "power" and dtype.kind == "i" and row[1][0] < 0:
                    with pytest.raises(ValueError, match="negative"):
                        program(*row)
                    continue
                (found,), expected = program(*row), ufunc(*row)
            assert found.dtype == expected.dtype
            if expected.dtype.kind == "f":
                assert ulps(found, expected) <= (
                    4 if name in (*C_NAMES, "power", "float_power", "logaddexp") or dtype.kind == "c" else 0
                ), row
                is_a_tie = name in ("maximum", "minimum", "fmax", "fmin")  # NumPy's zero depends on the processor
                assert is_a_tie or np.isnan(expected[0]) or np.signbit(found[0]) == np.signbit(expected[0]), row
            else:
                np.testing.assert_allclose(
                    found, expected, rtol=8 * np.finfo(dtype).eps if dtype.kind == "c" else 0, err_msg=str(row)
                )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*C_NAMES, "power", "cube"])
def test_functions_are_within_4_ulp_across_their_range(name, dtype):
    f = {"cube": lambda x: x**3}.get(name) or getattr(np, name, None) or getattr(scipy.special, name)
    rng, size = np.random.default_rng(0), 30_001
    anything = lambda: np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), dtype)
    ordinary = lambda: (rng.standard_normal(size) * 10 ** rng.uniform(-3, 3, size)).astype(dtype)
    for draw in (anything, ordinary):
        with np.errstate(all="ignore"):
            args = [draw() * 1 for _ in range(getattr(f, "nin", 1))]
            expected = f(*args)
            if name in ("erf", "erfc"):  # SciPy's own are hundreds of ulp off in the tail
                expected = np.vectorize(getattr(math, name))(args[0].astype(float)).astype(dtype)
        assert ulps(natively(f, *args)[0], expected) <= 4


def test_exact_cases_stay_exact():
    n = np.arange(1.0, 16)
    for f, x, expected in [
        (np.log10, 10**n, n),
        (np.log2, 2**n, n),
        (np.exp2, n, 2**n),
        (np.cbrt, n**3, n),
        (lambda y: 10.0**y, n, np.array([float(10**k) for k in range(1, 16)])),
    ]:
        assert natively(f, x)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("size", [3, 11, 37, 5000])
def test_equal_inputs_give_equal_outputs(size):
    f = lambda x: [(g(x) == g(x[0])).all() & (g(x[::2]) == g(x)[1]).all() for g in (np.exp, np.sin, lambda x: x**1.7)]
    program = compiled(f, np.ones(size))
    assert all(all(program(np.full(size, x))) for x in np.linspace(0.1, 9, 200))


def test_special_functions_are_scipys_own():
    names = [op.name for path, op in UFUNC_PATHS.items() if "scipy" in path and (op.name, "f") not in FORMULAS]
    x, counts = np.linspace(0.05, 0.95, 4), np.arange(2, 6)
    takes_counts = {"bdtr": [1], "nbdtr": [0, 1], "yn": [0], "kn": [0], "expn": [0], "eval_h": [0], "pdtri": [0]}

    def f(x, counts):
        results = []
        for name in names:
            ufunc = getattr(scipy.special, name)
            places = next((places for start, places in takes_counts.items() if name.startswith(start)), [])
            result = ufunc(*(counts if i in places else x[:: (-1) ** i] for i in range(ufunc.nin)))
            results += result if ufunc.nout > 1 else [result]
        return results

    assert_same(list(natively(f, x, counts)), f(x, counts), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16", "i4"])
@pytest.mark.parametrize("shape", [(), (11,)])
def test_special_functions_of_each_type(dtype, shape):
    def f(z):
        special = scipy.special
        return [
            special.lambertw(z, -1),
            special.jv(2, z),
            special.wofz(z),
            special.eval_legendre(3, z),
            *special.sici(z),
        ]

    z = (np.arange(math.prod(shape)).reshape(shape) * 0.7 + 1 + 0.5j * (dtype[0] == "c"))[()]
    z = (z if dtype[0] == "c" else z.real).astype(dtype)
    assert_same(list(natively(f, z)), f(z), rtol=0, atol=0)


def test_a_special_function_does_not_hide_an_earlier_overflow():
    f = tracer.function(lambda x: scipy.special.ndtr(x * 1e300), engine="native")
    f(np.ones(8)), f(np.ones(8))
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        f(np.full(8, 1e300))


NUMBERS = [True, 0, 3, -2, 2**53 + 1, 2**62, -(2**63), 0.0, -0.0, 2.5, -8.0, 2.0**53, 1e308, math.inf, math.nan, 1j, 0j]


@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod pow lt eq and_ rshift".split())
def test_python_scalars_keep_pythons_answers_and_errors(name):
    f, programs = getattr(operator, name), {}
    for x, y in itertools.product(NUMBERS, repeat=2):
        kinds = type(x), type(y)
        try:
            is_typed_by_value = name == "pow" and (abs(y) > 9 or type(f(x, y)) is not type(f(*(k(1) for k in kinds))))
            expected = None if is_typed_by_value else f(x, y)
        except TypeError:
            continue
        except (ArithmeticError, ValueError) as error:
            expected = error
        if kinds not in programs:
            programs[kinds] = compiled(f, x, y)
        if isinstance(expected, Exception):
            with pytest.raises(type(expected)):
                programs[kinds](x, y)
        elif isinstance(expected, complex):
            np.testing.assert_allclose(programs[kinds](x, y)[0], expected, rtol=1e-14)
        elif expected is not None:
            assert repr(programs[kinds](x, y)[0]) == repr(expected), (x, y)


@pytest.mark.parametrize("target", DTYPES, ids=str)
@pytest.mark.filterwarnings("ignore")
def test_casts(target):
    for source in DTYPES:
        program = compiled(lambda x: x.astype(target), np.zeros(5, source))
        for value in special_values(source):
            np.testing.assert_array_equal(program(np.full(5, value))[0], np.full(5, value).astype(target), strict=True)


@pytest.mark.parametrize("shift", [operator.lshift, operator.rshift])
@pytest.mark.parametrize("count", [0, 5, 62, 63, 64, 70])
def test_python_ints_shift_by_any_constant(shift, count):
    program = compiled(lambda n: shift(n, count), 1)
    assert [program(n)[0] for n in (0, 3, -3)] == [shift(n, count) for n in (0, 3, -3)]
