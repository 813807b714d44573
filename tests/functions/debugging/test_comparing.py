import numpy as np
import pytest

import tracer

X = np.array([1.0, 2.0])


def test_engines_that_agree():
    def f(x, scale):
        x *= scale
        return {"mean": np.mean(np.tanh(x)), "mask": x > 3, "missing": x * np.nan, "label": "text"}

    x = X.copy()
    report = tracer.compare_engines(f, x, 2)
    assert report.agree
    assert list(report.engines) == ["eager", "graph", "native", "xla"]
    assert all(run.difference < 1e-15 and run.parts_at is None for run in report.engines.values())
    assert report.engines["xla"].first_call > report.engines["xla"].later_calls > 0
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(("error", "difference"), [(0.25, 1.0), (np.nan, np.inf)])
def test_finds_the_first_op_that_differs(error, difference):
    miswritten = tracer.define_op("miswritten", lambda x: x, xla=lambda x: x + error)

    @tracer.function(engine="graph")
    def f(x):
        y = miswritten(x * x)
        return np.sum(2 * y)

    report = tracer.compare_engines(f, X, repeats=1)
    assert not report.agree
    assert report.engines["graph"].agrees
    assert report.engines["xla"].difference == difference
    assert "xla first parts from eager at `miswritten`" in str(report)
    assert "y = miswritten(x * x)" in report._repr_html_()


def test_a_difference_that_no_op_explains():
    calls = []

    def counting(x):
        calls.append(None)
        return x * len(calls)

    report = tracer.compare_engines(counting, X, engines=["graph"])
    assert "differs at no single op" in str(report)


def test_an_unknown_engine():
    with pytest.raises(ValueError, match="unknown engine 'gpu'"):
        tracer.compare_engines(np.sin, X, engines=["gpu"])
