"""Python's `math` on traced values keeps its types and its errors."""

import cmath
import math
import subprocess
import sys

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("f", "bad", "error"),
    [
        (lambda x: math.sqrt(x), -1.0, ValueError),
        (lambda x: math.log(x), 0.0, ValueError),
        (lambda x: math.log(3, x), 1.0, ZeroDivisionError),
        (lambda x: math.exp(x), 1000.0, OverflowError),
        (lambda x: math.pow(x, 0.5), -1.0, ValueError),
        (lambda x: math.gamma(x), -1.0, ValueError),
        (lambda x: cmath.log(x), 0.0, ValueError),
        (lambda x: [math.acosh(x), x][1], 0.0, ValueError),
    ],
)
def test_a_cached_trace_raises_what_math_raises(compiled, f, bad, error):
    traced = replayed(f)
    assert_same(traced(2.0), f(2.0))
    with pytest.raises(error):
        traced(bad)


def test_remainder_rounds_ties_to_even():
    x = np.arange(-7, 7, 0.25)
    for y in (1.0, -2.0, 0.1, np.inf):
        found = tracer.vmap(lambda x, y: math.remainder(x, y), (0, None))(x, y)
        np.testing.assert_array_equal(found, [math.remainder(v, y) for v in x])


def test_every_element_of_a_batch_is_checked():
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        tracer.vmap(lambda x: math.sqrt(x))(np.array([1.0, -1.0]))


def test_results_are_python_floats_computed_in_double_precision(engine):
    def f(x):
        return math.exp(x[0]), math.exp(x[0]) * x, math.fsum([1e30, x[1], -1e30]), math.prod(x)

    x = np.float32([0.1, 0.7])
    found = replayed(f)(x)
    assert type(found[0]) is float
    assert_same(found, f(x))


@pytest.mark.parametrize("x", [np.ones(3), 1j])
def test_what_is_not_a_real_scalar_is_a_type_error(x):
    with pytest.raises(TypeError):
        tracer.trace(lambda x: math.exp(x), x)


def test_erf_and_the_activations_need_no_scipy(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import math, sys, tracer\n"
        "tracer.grad(lambda x: math.erf(x) + tracer.ops.gelu(x) + tracer.ops.logsumexp([x, 1.0]))(0.5)\n"
        "sys.exit('scipy' in sys.modules)\n"
    )
    subprocess.run([sys.executable, script], check=True)
