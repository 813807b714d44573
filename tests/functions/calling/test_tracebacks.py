import traceback

import numpy as np
import pytest

import tracer
from tracer.errors import is_own_file


def layer(x):
    return x @ np.ones(5)


def model(x):
    return np.sum(layer(x))


def frames_of(f):
    with pytest.raises(ValueError, match="mismatch") as caught:
        f(np.ones((2, 3)))
    return traceback.extract_tb(caught.tb)


TRANSFORMS = [tracer.function, tracer.grad, tracer.hessian, lambda f: tracer.function(tracer.grad(f))]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_only_the_users_frames_show(transform, engine):
    frames = frames_of(transform(model))
    assert [frame.name for frame in frames] == ["frames_of", "model", "layer"]
    assert frames[-1].line == "return x @ np.ones(5)"


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_setting_shows_ours(transform, monkeypatch):
    monkeypatch.setattr(tracer.config, "full_tracebacks", True)
    assert any(is_own_file(frame.filename) for frame in frames_of(transform(model)))


DIRECT_CALLS = [
    lambda x: tracer.jvp(model, (x,), (x,)),
    lambda x: tracer.vjp(model, x),
    lambda x: tracer.trace(model, x),
]


@pytest.mark.parametrize("call", DIRECT_CALLS)
def test_a_direct_call_hides_our_frames_too(call):
    assert [frame.name for frame in frames_of(call)] == ["frames_of", "<lambda>", "model", "layer"]


def test_a_graph_shows_its_generated_line():
    graph = tracer.trace(lambda x, i: x[i], np.ones(3), np.array([1]))
    with tracer.use_engine("graph"), pytest.raises(IndexError) as caught:
        graph(np.ones(3), np.array([7]))
    assert "x0[x1]" in (line := traceback.extract_tb(caught.tb)[-1].line)
    assert "# test_tracebacks.py:" in line
