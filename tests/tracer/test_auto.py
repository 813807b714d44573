import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest

import tracer
from tests.support import assert_same
from tracer.engines import auto
from tracer.engines.xla import XlaProgram


@pytest.fixture(autouse=True)
def hot_at_once(monkeypatch):
    for cost in ("IMPORT_COST", "COMPILE_COST", "COST_PER_OP"):
        monkeypatch.setattr(auto, cost, 0.0)


def settled(f, *args, graph_seconds=None):
    """`f` on auto, called until it has decided. `graph_seconds` stands in for the graph engine's timing."""
    traced = tracer.function(f, engine="auto")
    for _ in range(4):
        traced(*args)
    for thread in threading.enumerate():
        if thread.name == "tracer-compile":
            thread.join()
    program = traced._history.trace.run[1]
    if graph_seconds is not None:
        program.best["graph"] = graph_seconds
    deadline = time.monotonic() + 10
    while "timing" in program.status and time.monotonic() < deadline:
        traced(*args)
    return traced


def switched(f, *args):
    traced = settled(f, *args, graph_seconds=1e3)
    assert "switched to xla" in traced.explain()
    return traced


def test_it_keeps_the_faster_engine():
    x = np.linspace(0, 1, 5)
    assert_same(switched(np.sin, x)(x), np.sin(x))
    slower = settled(np.sin, x, graph_seconds=1e-9)
    assert "XLA is no faster (best call: graph 1e-06 ms, xla" in slower.explain()
    assert_same(slower(x), np.sin(x))


def with_nan(n):
    x = np.ones(n)
    x[5] = np.nan
    return x


@pytest.mark.parametrize(
    ("f", "ordinary", "trap"),
    [
        (lambda x: 1.0 / (x + 0.0), np.ones(1), np.array([-0.0])),
        (np.log, np.ones(1, np.float32), np.array([2.0**-140], np.float32)),
        (lambda x: np.log(np.exp(x)), np.ones(1), np.array([800.0])),
        (np.max, np.ones(8192), with_nan(8192)),
        (lambda x: x * 2, np.ones(2), np.array([1.0, 2.0], ">f8")),
        (lambda x: x * 2 if x.sum() > 0 else -x, np.ones(2), -np.ones(2)),
        (lambda x: 5 // x, np.array([2]), np.array([0])),
    ],
)
def test_after_the_switch_it_still_gives_numpys_answer(f, ordinary, trap):
    with np.errstate(all="ignore"):
        assert_same(switched(f, ordinary)(trap), f(trap))


def test_after_the_switch_it_still_raises_numpys_errors():
    with pytest.raises(IndexError):
        switched(lambda x, i: x[i], np.ones(3), np.array([1]))(np.ones(3), np.array([8]))


def test_a_result_that_disagrees_is_never_used():
    tiny = np.array([2.0**-1060])
    traced = settled(lambda x: x * 2.0**1000, tiny)
    assert "differs by more than rounding" in traced.explain()
    assert traced(tiny) == 2.0**-60


def test_a_failed_compile_leaves_the_graph_engine(monkeypatch):
    def fail(*args, **kwargs):
        raise MemoryError("no room")

    monkeypatch.setattr(XlaProgram, "compile_for_host", fail)
    traced = settled(np.cos, np.ones(2))
    assert "XLA failed (MemoryError: no room)" in traced.explain()
    assert_same(traced(np.ones(2)), np.cos(np.ones(2)))


def test_an_op_that_xla_lacks_is_not_tried():
    op = tracer.define_op(lambda x: 2 * x, name="twice")
    assert "XLA lacks `twice`" in settled(lambda x: op(x), np.ones(2)).explain()


def test_device_arrays_go_straight_to_xla():
    import jax

    x = jax.numpy.ones(3)
    f = tracer.function(np.sin, engine="auto")
    assert all(isinstance(f(x), jax.Array) for _ in range(2))


def run_script(body):
    prelude = """
        import os, signal, sys, threading, time
        import numpy as np, tracer
        from tracer.engines import auto
        f, x = tracer.function(lambda x: np.sum(np.sin(x) ** 2)), np.ones(3)
        def start_compiling():
            auto.IMPORT_COST = auto.COMPILE_COST = auto.COST_PER_OP = 0
            while threading.active_count() == 1:
                f(x)
    """
    script = textwrap.dedent(prelude) + textwrap.dedent(body)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)


def test_a_short_script_never_imports_jax():
    done = run_script("[f(x) for _ in range(1000)]; print(f.explain().engine, 'jax' in sys.modules)")
    assert done.stdout.split() == ["auto", "False"]


def test_fork_the_random_stream_and_exit_are_undisturbed():
    done = run_script("""
        np.random.seed(0)
        start_compiling()
        drawn = []
        while not hasattr(sys.modules.get("jax"), "numpy"):
            drawn.append(np.random.rand())
            time.sleep(0.001)
        assert drawn == list(np.random.RandomState(0).rand(len(drawn)))
        if (child := os.fork()) == 0:
            os._exit(0 if all(f(x) == np.sum(np.sin(x) ** 2) for _ in range(100)) else 1)
        sys.exit(7 + os.waitpid(child, 0)[1])
    """)
    assert (done.returncode, done.stderr) == (7, "")


def test_ctrl_c_during_a_compile_is_an_ordinary_interrupt():
    done = run_script("start_compiling(); signal.raise_signal(signal.SIGINT)")
    assert done.stderr.strip().endswith("KeyboardInterrupt")
    assert done.returncode in (-2, 1)  # not an abort; CPython reports 1 if a thread runs `exec` meanwhile
