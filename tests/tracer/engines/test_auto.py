import functools
import subprocess
import sys
import threading

import numpy as np
import pytest

import tracer
from tests.support import assert_same
from tracer.engines import auto, engine_named


@pytest.fixture
def hot_at_once(monkeypatch):
    monkeypatch.setitem(auto.COMPILE_SECONDS, "native", (0.0, 0.0))


def wait_for_compiles():
    for thread in threading.enumerate():
        if thread.name == "tracer-compile":
            thread.join()


def settled(f, *args, graph_seconds=None):
    """`f` on auto, called until it has decided. `graph_seconds` stands in for the graph engine's timing."""
    traced = tracer.function(f, engine="auto")
    for _ in range(4):
        traced(*args)
    wait_for_compiles()
    if graph_seconds is not None:
        traced.explain().graph.derived(engine_named("auto"), None).best["graph"] = graph_seconds
    for _ in range(12):
        traced(*args)
    return traced


def test_it_keeps_the_faster_engine(hot_at_once):
    x = np.linspace(0, 1, 5)
    for seconds, decision in [(1e3, "switched to native"), (1e-9, "native is no faster (best call: graph 1e-06 ms")]:
        traced = settled(np.sin, x, graph_seconds=seconds)
        assert decision in traced.explain()
        assert_same(traced(x), np.sin(x))


@pytest.mark.parametrize("f", [np.cos, lambda x: tracer.fori_loop(0, 9, lambda i, y: np.cos(y), x)])
def test_a_failed_compile_leaves_the_graph_engine(f, hot_at_once, monkeypatch):
    def fail(graph):
        raise MemoryError("no room")

    expected = f(np.ones(2))
    monkeypatch.setattr(engine_named("native"), "compile", fail)
    traced = settled(f, np.ones(2))
    assert "native failed (MemoryError: no room)" in traced.explain()
    assert_same(traced(np.ones(2)), expected)


def test_a_large_graph_is_interpreted_until_compiling_has_paid():
    def f(x):
        return functools.reduce(lambda y, _: np.cos(y), range(300), x)

    traced = tracer.function(f, engine="auto")
    assert [traced(1.0) for _ in range(2)] == [f(1.0)] * 2
    assert "auto: on eager" in traced.explain()
    while "auto: on eager" in traced.explain():
        assert traced(1.0) == f(1.0)
    assert "auto: on graph" in traced.explain()


def test_a_long_loop_is_native_from_the_start():
    traced = tracer.function(lambda x: tracer.fori_loop(0, 10**7, lambda i, y: y + x, x), engine="auto")
    assert [traced(np.float64(1)) for _ in range(2)] == [10**7 + 1] * 2
    assert "on native from the start" in traced.explain()


def with_nan(n):
    x = np.ones(n)
    x[5] = np.nan
    return x


@pytest.mark.parametrize(
    ("f", "ordinary", "trap"),
    [
        (lambda x: 1.0 / (x + 0.0), np.ones(1), np.array([-0.0])),
        (lambda x: (x * 0.5) * 2.0**1000, np.ones(1), np.array([2.0**-1060])),
        (lambda x: x[0] * x[1] - x[2] * x[3] == 0, np.ones(4), np.array([0.1, 0.7, 0.7, 0.1])),
        (np.log, np.ones(1, np.float32), np.array([2.0**-140], np.float32)),
        (lambda x: np.log(np.exp(x)), np.ones(1), np.array([800.0])),
        (np.max, np.ones(8192), with_nan(8192)),
        (lambda x: x * 2, np.ones(2), np.array([1.0, 2.0], ">f8")),
        (lambda x: x * 2 if x.sum() > 0 else -x, np.ones(2), -np.ones(2)),
        (lambda x: 5 // x, np.array([2]), np.array([0])),
    ],
)
def test_once_hot_it_still_has_numpys_arithmetic(f, ordinary, trap, hot_at_once):
    with np.errstate(all="ignore"):
        assert_same(settled(f, ordinary, graph_seconds=1e3)(trap), f(trap), atol=0)


def test_once_hot_it_still_raises_numpys_errors(hot_at_once):
    with pytest.raises(IndexError):
        settled(lambda x, i: x[i], np.ones(3), np.array([1]), graph_seconds=1e3)(np.ones(3), np.array([8]))
    logarithm = settled(lambda x: np.sum(np.log(x) > 0), np.ones(3), graph_seconds=1e3)
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        logarithm(-np.ones(3))


def test_device_arrays_and_a_chosen_device_go_to_xla(monkeypatch):
    import jax

    f, tiny = tracer.function(lambda x: x * 2.0, engine="auto"), np.array([2.0**-1060])
    assert all(isinstance(f(jax.numpy.ones(3)), jax.Array) for _ in range(2))
    assert [f(tiny) > 0 for _ in range(2)] == [True, True]
    monkeypatch.setattr(tracer.config, "device", "cpu")
    assert [f(tiny) > 0 for _ in range(2)][-1] == 0  # XLA flushes it


def test_it_never_imports_jax():
    script = """if True:
        import sys, numpy as np, tracer
        from tracer.engines import auto
        auto.COMPILE_SECONDS["native"] = 0, 0
        f = tracer.function(lambda x: np.sum(np.sin(x) ** 2))
        [f(np.ones(3)) for _ in range(1000)]
        print(f.explain().engine, "jax" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["auto", "False"]


def test_a_child_forked_during_a_compile_compiles_for_itself():
    script = """if True:
        import os, time, numpy as np, tracer
        from tracer.engines import auto
        auto.COMPILE_SECONDS["native"] = 0, 0
        f = tracer.function(np.sin, engine="auto")
        while "native compiles" not in f.explain():
            f(np.ones(3))
        time.sleep(0.02)
        if not os.fork():
            deadline = time.time() + 30
            while "native compiles" in f.explain() or "not yet" in f.explain():
                assert time.time() < deadline
                f(np.ones(3))
            os._exit(0)
        print(os.wait()[1])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["0"]
