"""Arithmetic on Python scalars whose type depends on the values: a replay gives what Python gives."""

import numpy as np
import pytest

import tracer

pytestmark = pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")

X = np.arange(3)
EXPONENTS = [12, 11, 10, 9, 3, 2, 1, 0, -1, -2, 2, 5]
FRACTIONS = [2.0, 3.0, 0.5, -1.5, 4.0, 2.5]
BITS = [1, 2, 3, 4, 61, 62, 63, 64, 70, 5]
LARGE = [1, 2, 3, 4, 2**62 - 1, -(2**62) + 1, 5]

CASES = {
    "int ** int": (lambda k: 2**k, EXPONENTS),
    "int ** int, cast": (lambda k: (X * 2**k).astype(int), EXPONENTS),
    "bool ** int": (lambda k: np.asarray(True**k), EXPONENTS),
    "pow": (lambda k: np.asarray(pow(3, k)), EXPONENTS),
    "both traced": (lambda k: np.asarray(k**k), EXPONENTS),
    "a negative constant exponent": (lambda k: np.asarray(k**-1), EXPONENTS),
    "the type is asked": (lambda k: isinstance(2**k, int), EXPONENTS),
    "bool array ** int": (lambda k: (X > 0) ** k, EXPONENTS),
    "bool array ** int, wrapping": (lambda k: (X > 0) ** k * 100 * 2, EXPONENTS),
    "traced bool array ** int": (lambda k: (k < X + 5) ** k, EXPONENTS),
    "bool scalar ** int": (lambda k: np.True_**k, EXPONENTS),
    "float ** float": (lambda k: (-3.0) ** k, FRACTIONS),
    "int ** float": (lambda k: np.real(X * (-3) ** k), FRACTIONS),
    "a root": (lambda k: np.real(k**0.5), FRACTIONS),
    "then a NumPy float": (lambda k: (-3.0) ** k, [0.5, 1.5, np.float64(0.5)]),
    "in a body": (lambda k: tracer.fori_loop(0, 2, lambda _, c: c + np.imag((-3.0) ** k), np.zeros(2)), FRACTIONS),
    "an infinite imaginary part": (lambda k: complex(1, k), [1.0, np.inf, -np.inf, 2.0]),
    "a long power": (lambda k: 2**k, BITS),
    "a long shift": (lambda k: 1 << k, BITS),
    "a long sum": (lambda k: k + k + k, LARGE),
    "a long difference": (lambda k: -k - k - k, LARGE),
    "a long product": (lambda k: k * k % 1001, LARGE),
    "a long negative": (lambda k: -(-1 << k), BITS),
    "a long magnitude": (lambda k: abs(-1 << k), BITS),
    "a long constant": (lambda k: k + 2**70, BITS),
    "a long item": (lambda k: (np.uint64(1) << np.asarray(k, np.uint64)).item() // 2, BITS),
    "long, to float": (lambda k: float(2**k), BITS),
    "long, times floats": (lambda k: X * 0.5 * 2**k, BITS),
    "long, times ints": (lambda k: X * 2**k, BITS),
    "long, to an array": (lambda k: np.asarray(2**k), BITS),
    "long, in a ufunc": (lambda k: np.sign(2**k) * 0.5, BITS),
    "long, in a ufunc, cast": (lambda k: np.conjugate(2**k).astype(np.int64), BITS),
    "long, in an operator's ufunc": (lambda k: np.negative(2**k), BITS),
}


def outcome(f, k):
    try:
        with np.errstate(invalid="ignore"):
            return f(k)
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize("start", ["usual", "unusual"])
@pytest.mark.parametrize("name", CASES)
def test_a_replay_gives_what_python_gives(name, start, compiled):
    f, values = CASES[name]
    fast = tracer.function(f)
    for k in values if start == "usual" else values[::-1]:
        found, expected = outcome(fast, k), outcome(f, k)
        assert type(found) is type(expected), k
        if isinstance(expected, type | int):
            assert found == expected, k
            continue
        assert np.asarray(found).dtype == np.asarray(expected).dtype, k
        if np.asarray(expected).dtype.kind in "fc":
            np.testing.assert_allclose(found, expected, rtol=1e-14, err_msg=str(k))
        else:
            np.testing.assert_array_equal(found, expected, err_msg=str(k))


@pytest.mark.parametrize("f", [lambda k: 0.9**k, lambda k: k**2, lambda k: k**2.0, lambda k: X**k])
def test_a_power_of_one_type_has_no_guard(f):
    assert not any(node.op.name == "guard" for node in tracer.trace(f, 1.5).nodes)


def test_each_sign_of_an_exponent_is_traced_once():
    fast = tracer.function(lambda k: 2**k)
    for k in range(12, -12, -1):
        fast(k)
    assert fast.explain().traces == 3 + 2  # the first three values are fixed


@pytest.mark.parametrize(
    "terms",
    [
        (1e100, 1.0, -1e100),
        (0.1,) * 10,
        (1e100, 1.0, np.float64(1.0), -1e100),
        (1, 1e100, 1.0, -1e100),
        (np.inf, 1.0, 2.0),
    ],
)
def test_sum_adds_floats_as_this_python_does(terms):
    """From 3.12 on it keeps what each addition rounds off."""
    traced = tracer.function(lambda *terms: sum(terms))
    assert [traced(*terms) for _ in range(3)] == [sum(terms)] * 3
    assert tracer.value_and_grad(lambda last: sum((*terms[:-1], float(last))))(terms[-1]) == (sum(terms), 1)


def test_a_float_differs_from_any_text_or_list():
    def f(a):
        return 1.0 if a == "auto" or a == [0.3] or not a != (0.3,) else a * a  # noqa: SIM202

    assert tracer.function(tracer.value_and_grad(f))(0.3) == (0.09, 0.6)
