import time

import numpy as np
import pytest

import tracer

PAUSE = 0.005


@tracer.define_op
def slow(x):
    time.sleep(PAUSE)
    return x


tracer.register_gradient(slow, lambda g, out, x: slow(slow(g)))


def loss(x):
    y = np.sin(x)
    z = slow(y)
    return np.sum(z < 1) * np.sum(z)


def test_time_goes_to_the_line_and_the_pass_that_spent_it():
    report = tracer.profile(tracer.grad(loss), np.ones(3), repeats=2)
    first = report.lines[0]
    assert first.source.text == "z = slow(y)"
    assert first.forward >= PAUSE
    assert first.backward >= 2 * PAUSE
    assert len({line.source for line in report.lines}) == len(report.lines) == 3
    assert "z = slow(y)" in str(report).splitlines()[2]
    assert "np.sum(z &lt; 1)" in report._repr_html_()


def test_lines_in_a_loop_body_count_every_trip():
    def step(x, _):
        x = np.cos(x)
        return slow(x), None

    report = tracer.profile(lambda x, n: tracer.scan(step, x, length=n)[0], np.ones(3), 3, repeats=1)
    assert {line.source.text: line.kernels for line in report.lines} == {"x = np.cos(x)": 3, "return slow(x), None": 3}
    assert report.lines[0].forward >= 3 * PAUSE


def test_a_function_without_ops():
    assert str(tracer.profile(lambda x: x, 1.0)).startswith("<lambda>: 0 µs")


@pytest.mark.parametrize("tool", [tracer.profile, tracer.compare_engines])
@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((3,), {}, "takes a function"),
        ((np.sin, tracer.Spec((2,))), {}, "needs values"),
        ((np.sin, 1.0), {"repeats": 0}, "positive"),
    ],
)
def test_bad_input(tool, args, options, message):
    with pytest.raises(tracer.TracerError, match=message):
        tool(*args, **options)
