"""Which engine runs, and what every engine promises of its results."""

import asyncio
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed
from tracer.engines import current_engine, interface
from tracer.engines.numpy.generated import numpy_source

X = np.array([1.0, 2.0, 3.0])


def engine_of(f):
    f(X)
    return f.explain().engine


def test_each_choice_overrides_the_weaker_ones_even_after_decoration(monkeypatch):
    free, pinned = tracer.function(np.sin), tracer.function(engine="graph")(np.sin)
    monkeypatch.setattr(tracer.config, "engine", "eager")
    assert (engine_of(free), engine_of(pinned)) == ("eager", "graph")
    with tracer.use_engine("xla"):
        assert (engine_of(free), engine_of(pinned)) == ("xla", "graph")
        with tracer.use_engine("graph"):
            assert engine_of(free) == "graph"
        assert engine_of(free) == "xla"
    assert engine_of(free) == "eager"
    assert free.explain().traces == 1


def test_the_environment_is_the_weakest_choice():
    script = "import tracer; f = tracer.function(abs); f(1.0); print(f.explain().engine);"
    script += "tracer.config.engine = 'graph'; f(1.0); print(f.explain().engine)"
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TRACER_ENGINE": "eager"})
    assert printed.split() == [b"eager", b"graph"]


def test_a_choice_stays_in_its_thread():
    def choose():
        with tracer.use_engine("xla"):
            yield

    default, block = current_engine().name, choose()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, block).result()
        assert (current_engine().name, pool.submit(current_engine).result().name) == (default, "xla")
        pool.submit(block.close).result()


def test_a_choice_stays_in_its_task():
    async def chosen(name):
        with tracer.use_engine(name):
            await asyncio.sleep(0)
            return current_engine().name

    async def both():
        return await asyncio.gather(chosen("eager"), chosen("xla"))

    assert asyncio.run(both()) == ["eager", "xla"]


@pytest.mark.parametrize(
    "choose",
    [
        lambda: tracer.function(np.sin, engine="cuda"),
        lambda: tracer.use_engine("cuda").__enter__(),
        lambda: setattr(tracer.config, "engine", "cuda"),
    ],
)
def test_an_unknown_engine_is_refused_with_the_known_ones(choose):
    with pytest.raises(ValueError, match="'cuda'.*eager, graph, native, xla"):
        choose()


def test_a_bad_setting_is_refused():
    with pytest.raises(AttributeError):
        tracer.config.enigne = "xla"
    with pytest.raises(ValueError, match="positive"):
        tracer.config.cache_size = 0


def test_both_passes_of_a_function_under_grad_run_on_its_engine(monkeypatch):
    ran = []

    class Logging(tracer.Engine):
        name = "logging"

        def compile(self, graph):
            def run(*args):
                ran.append({node.op.name for node in graph.nodes})
                return graph.interpret(args)

            return run

    monkeypatch.setattr(interface, "_engines", dict(interface._engines))
    tracer.register_engine(Logging)
    gradient = tracer.grad(tracer.function(lambda x: np.sum(np.sin(x)), engine="logging"))
    for _ in range(2):
        ran.clear()
        assert_same(gradient(X), np.cos(X))
        assert ["cos" in ops for ops in ran] == [False, True]


def test_generated_source_has_no_dead_or_repeated_code():
    def wasteful(x):
        np.exp(x)
        return np.sin(x) * np.sin(x)

    graph = tracer.trace(wasteful, X)
    source = numpy_source(graph)
    assert [node.op.name for node in graph.nodes] == ["exp", "sin", "sin", "multiply"]
    assert (source.count("exp_"), source.count("sin_")) == (0, 1)


def test_constants_that_only_compare_equal_are_not_merged(compiled):
    f = lambda x: [x * 1, x * 1.0, x * True, np.copysign(x, 0.0), np.copysign(x, -0.0)]
    assert_same(replayed(f)(np.array([True, False])), f(np.array([True, False])))


def test_an_unused_op_still_raises(compiled):
    def f(x, i):
        x[i]
        return x

    traced = tracer.function(f)
    traced(X, np.array([0]))
    with pytest.raises(IndexError):
        traced(X, np.array([3]))


@pytest.mark.parametrize("size", [3, 2000])
def test_results_are_writable_and_belong_to_the_caller(size, compiled):
    def f(x):
        y = x + 1
        return [x * 1, +x, x.copy(), np.exp(y), np.exp(y), y[::-1] * 1, np.arange(size), np.ones(size) + 1, y]

    x, traced = np.linspace(0, 1, size), tracer.function(f)
    for _ in range(3):
        results = traced(x)
        assert_same(results, f(np.linspace(0, 1, size)))
        assert not any(itertools.starmap(np.shares_memory, itertools.combinations([x, *results], 2)))
        for result in results:
            assert type(result) is np.ndarray
            result[...] = -1


def test_a_buffer_is_not_reused_while_a_view_of_it_lives():
    def f(x):
        y = np.exp(x)
        view = y[::-1]
        return np.sin(y) + view

    x = np.linspace(0, 1, 2000)
    assert_same(replayed(f, "graph")(x), f(x))


def test_awkward_arrays_give_what_clean_ones_give(compiled):
    f = lambda x: (np.sum(x * x[::-1]), x.T.reshape(-1))
    clean = np.arange(6.0).reshape(2, 3)
    read_only = clean.copy()
    read_only.flags.writeable = False
    traced, gradient = replayed(f), replayed(tracer.grad(lambda x: f(x)[0]))
    for x in (clean, read_only, np.asfortranarray(clean), np.repeat(clean, 2, axis=1)[:, ::2], clean.astype(">f8")):
        assert_same(traced(x), f(clean))
        assert_same(gradient(x), 2 * clean[::-1])
