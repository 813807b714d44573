"""A refusal never becomes an answer, whatever catches it."""

import ast
import concurrent.futures
import contextlib
import decimal
import io
import json

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special

import tracer
from tests.support import assert_same, replayed

p = np.array([0.3, 1.2])


def refused(p):
    return scipy.special.mathieu_a(1, p[0]) + p[1]


def penalised(p):
    try:
        return refused(p)
    except Exception:
        return 1e10


def bare(p):
    try:
        return refused(p)
    except:  # noqa: E722
        return 1e10


def suppressed(p):
    with contextlib.suppress(BaseException):
        return refused(p)
    return p[1]


def finally_returns(p):
    try:
        return refused(p)
    finally:
        return p[1]  # noqa: B012, SIM107


def translated(p):
    try:
        return refused(p)
    except Exception as error:
        raise RuntimeError("the model failed") from error


def in_a_thread(p):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return 1e10 if pool.submit(float, p[0]).exception() else p[0]


def around_an_inner_transform(p):
    try:
        return tracer.grad(lambda w: w * refused(p))(1.0)
    except Exception:
        return 1e10


SWALLOWERS = [
    *(penalised, bare, suppressed, finally_returns, translated, around_an_inner_transform),
    lambda p: scipy.optimize.brute(lambda w: (w[0] - p[0]) ** 2, [(0, 5)])[0],
    lambda p: scipy.optimize.broyden1(lambda w: w**3 + p[0] * w - p[1], [1.0])[0],
    lambda p: scipy.optimize.fmin_powell(lambda y, k: (y - k) ** 2, 1.0, args=(p[0],), disp=False)[0],
]
DERIVATIVES = [
    tracer.grad,
    lambda f: tracer.function(tracer.grad(f)),
    lambda f: tracer.grad(tracer.function(f)),
    lambda f: lambda p: tracer.jvp(f, (p,), (p,)),
]


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("f", [*SWALLOWERS, in_a_thread])
def test_a_swallowed_refusal_still_ends_the_transform(f, derivative):
    slope = derivative(f)
    for _ in range(2):
        with pytest.raises(tracer.TracerError, match="gradient would be lost"):
            slope(p)


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize("f", [f for f in SWALLOWERS if f is not around_an_inner_transform])
def test_without_a_derivative_nothing_is_refused(f):
    traced = tracer.function(f)
    for point in (p, p, 2 * p, p):
        assert_same(traced(point), f(point))


def test_under_vmap_a_refusal_names_the_librarys_function_and_a_remedy_for_it():
    f, matrices = lambda a: scipy.linalg.schur(a)[0], np.arange(8.0).reshape(2, 2, 2)
    with pytest.raises(tracer.TracerError, match=r"(?s)`scipy.linalg.schur`.*test_refusals.py.*tracer.define_op"):
        tracer.vmap(f)(matrices)
    assert_same(tracer.vmap(tracer.define_op(f))(matrices), np.stack(list(map(f, matrices))))


def test_errors_that_plain_python_raises_too_can_be_caught():
    def f(p):
        with contextlib.suppress(ValueError):
            tracer.vmap(np.add)(p, np.ones(3))
        with contextlib.suppress(ValueError):
            p + np.ones(3)
        return np.sum(p**2)

    assert_same(tracer.grad(f)(p), 2 * p)


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("isinstance(x, np.ndarray)", 1),
        ("isinstance(x[0], np.ndarray)", 0),
        ("isinstance(x[0], float)", 1),
        ("isinstance(x[0].item(), np.generic)", 0),
        ("np.isscalar(x[0])", 1),
    ],
)
def test_type_tests_hold_in_code_without_source(test, expected):
    slope = tracer.grad(eval(f"lambda x: x.sum() * {test}"))
    assert_same([slope(p), replayed(slope)(p)], [np.full(2, float(expected))] * 2)


def bisected(p, trips=50):
    low, high = 0.0, 10.0
    for _ in range(trips):
        middle = (low + high) / 2
        low, high = (low, middle) if middle * middle > p else (middle, high)
    return middle


def bisected_at_once(p):
    low, high = np.zeros(2), np.full(2, 10.0)
    for _ in range(40):
        middle = (low + high) / 2
        low, high = np.where(middle**2 > p, low, middle), np.where(middle**2 > p, middle, high)
    return middle.sum()


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("f", [lambda p: bisected(p[0]), lambda p: bisected(p[0]) * p[1] + p[0], bisected_at_once])
def test_a_search_by_comparisons_is_not_silently_flat(f, derivative):
    with pytest.warns(RuntimeWarning, match=r"(?s)run of comparisons.*test_refusals.py"):
        derivative(f)(p)


def newton(p):
    x = step = p[1]
    while abs(step) > 1e-14:
        x = x - (step := (x * x - p[0]) / (9 * x))
    return x


def bouncing(p):
    x, v, total = p[0], 0.0, 0.0
    for _ in range(400):
        v -= 0.3 * (p[1] * x + 0.2 * v)
        x += 0.3 * v
        total += x if x > 0 else 0.0
    return total


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", [newton, bouncing, lambda p: sum(max(p[0], k / 30) for k in range(30))])
def test_other_comparisons_give_no_warning(f):
    assert np.any(tracer.grad(f)(p))


def through_a_file(p):
    stream = io.StringIO()
    print(p[0], file=stream)
    stream.seek(0)
    return np.loadtxt(stream)


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize(
    "parse",
    [
        lambda p: float(f"{p[0]}"),
        lambda p: float(f"{p[0]:.3f} m".split()[0]),
        lambda p: float(str(p[0])),
        lambda p: float(repr(p.tolist())[1:4]),
        lambda p: float("%.17g" % p[0]),  # noqa: UP031
        lambda p: float("{}".format(p[0]).strip()),  # noqa: UP032
        lambda p: sum(json.loads(json.dumps({"p": p.tolist()}))["p"]),
        lambda p: np.array(" ".join(map(str, p)).split(), float).sum(),
        lambda p: sum(map(float, str(p).strip("[]").split())),
        lambda p: float(decimal.Decimal(str(p[0]))),
        lambda p: eval(f"2 * {p[0]}"),
        lambda p: ast.literal_eval(f"{p[0]}"),
        eval("lambda p: float(str(p[0]))"),
        through_a_file,
    ],
)
@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_a_number_parsed_back_from_text_is_refused(parse, derivative):
    f = lambda p: parse(p) + p[1]
    with pytest.raises(tracer.TracerError, match="read back from text"):
        derivative(f)(p)
    traced = tracer.function(f)
    for point in (p, p, 2 * p, 3 * p):
        assert_same(traced(point), f(point))


def test_showing_a_value_loses_nothing(capsys):
    def f(p):
        print(f"at {p[0]:.1f}", p, "%.1f" % p[1])  # noqa: UP031
        return float("0.3") * p[0] * len(f"{p[1]:.2f}")

    for slope in (tracer.grad(f), replayed(tracer.grad(f))):
        assert_same(slope(p), np.array([1.2, 0]))
    assert capsys.readouterr().out == "at 0.3 [0.3 1.2] 1.2\n" * 3


def test_a_write_into_a_record_array_names_its_dtype():
    def f(x):
        (records := np.zeros(2, [("a", float)]))["a"] = x
        return records["a"].sum()

    with pytest.raises(tracer.TracerError, match="an array of dtype"):
        tracer.grad(f)(np.ones(2))
