"""A saved graph does what the function did."""

import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import tracer
from tests.ops import samples  # noqa: F401
from tests.ops.table import SAMPLES as OP_SAMPLES
from tests.support import assert_same, numeric_gradient
from tests.tracer.storage.support import SAMPLES, assert_identical
from tracer import Spec

X = np.linspace(0.1, 1.2, 12).reshape(4, 3)
MIXING = np.arange(9.0).reshape(3, 3).T / 10


def model(params, x, mode):
    """Has subgraphs, constants, a fixed argument and arithmetic on sizes. It is in samples/graph-v*.safetensors."""
    h = np.tanh(x @ MIXING * params["gain"]) + np.broadcast_to(np.float32(0.5), (3,))
    with np.errstate(divide="ignore"):
        total, trail = tracer.scan(lambda c, row: (0.5 * c + row, np.log(c @ c)), params["start"], h)
    total = tracer.cond(np.sum(total) > 0, np.sin, np.cos, total)
    total = tracer.while_loop(lambda t: t @ t < 50, lambda t: 2 * t, total)
    return {"loss": np.sum(total) + np.mean(trail[: x.shape[0] // 2]), mode: x.reshape(-1)[::2]}


def traced_model():
    return tracer.trace(model, {"gain": Spec((), weak=True), "start": Spec((3,))}, Spec(("n", 3)), "even")


def model_in_numpy(params, x, mode):
    total, trail = params["start"], []
    for row in np.tanh(x @ MIXING * params["gain"]) + 0.5:
        trail.append(np.log(total @ total))
        total = 0.5 * total + row
    total = np.sin(total) if total.sum() > 0 else np.cos(total)
    while total @ total < 50:
        total = 2 * total
    return {"loss": total.sum() + np.mean(trail[: len(x) // 2]), mode: x.ravel()[::2]}


PARAMS = {"gain": 0.7, "start": np.array([1.0, -2.0, 0.5])}


def reloaded(graph, path, **options):
    graph.save(path)
    return tracer.load_graph(path, **options)


@pytest.mark.parametrize("version", [1, 2])
def test_every_version_still_runs_and_differentiates(version, engine):
    graph = tracer.load_graph(SAMPLES / f"graph-v{version}.safetensors")
    x = X[:3] if engine == "xla" else X
    assert_same(graph(PARAMS, x, "even"), model_in_numpy(PARAMS, x, "even"))
    gradient = tracer.grad(lambda x: graph(PARAMS, x, "even")["loss"])(x)
    assert_same(gradient, numeric_gradient(lambda x: model_in_numpy(PARAMS, x, "even")["loss"], x), 1e-6, 1e-6)


def test_a_graph_runs_in_a_process_without_its_source(tmp_path):
    traced_model().save(tmp_path / "graph")
    tracer.save(tmp_path / "args", (PARAMS, X, "even"))
    script = "import sys, tracer; _, g, a, out = sys.argv; tracer.save(out, tracer.load_graph(g)(*tracer.load(a)))"
    subprocess.run([sys.executable, "-c", script, *(tmp_path / name for name in ("graph", "args", "out"))], check=True)
    assert_same(tracer.load(tmp_path / "out"), model_in_numpy(PARAMS, X, "even"))


def test_saving_a_loaded_graph_gives_the_same_file(tmp_path):
    reloaded(traced_model(), tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_a_graph_goes_to_other_file_systems():
    assert_same(reloaded(tracer.trace(np.sin, X), "memory://tests/graph")(X), np.sin(X))


def test_a_gradient_through_control_flow_and_remat_can_be_saved(path):
    gradient = tracer.grad(tracer.remat(lambda x: model(PARAMS, x, "even")["loss"]))
    graph = reloaded(tracer.trace(gradient, Spec(X.shape)), path)
    assert_same(graph(X), numeric_gradient(lambda x: model_in_numpy(PARAMS, x, "even")["loss"], X), 1e-6, 1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sample", OP_SAMPLES, ids=lambda sample: sample.id)
def test_every_op_survives(sample, path):
    def call(*args):
        return sample.call(*(x.copy() if np.ndim(x) else x for x in args))

    graph = tracer.trace(call, *sample.args)
    with tracer.use_engine("eager"):
        expected = graph(*sample.args)
        assert_identical(reloaded(graph, "memory://tests/op", like_result=expected)(*sample.args), expected)


def test_guards_are_kept_with_their_line(path, engine):
    graph = reloaded(tracer.trace(lambda x: x * 2 if x.sum() > 0 else x, X), path)
    assert_same(graph(X + 1), 2 * (X + 1))
    with pytest.raises(tracer.TracerError, match=r"do not take\.\n  <test_graphs.py>:\d+\n"):
        graph(-X)


def test_errstate_is_kept(path):
    graph = reloaded(tracer.trace(np.errstate(divide="raise")(lambda x: 1 / x), X), path)
    with pytest.raises(FloatingPointError):
        graph(0 * X)


def test_anonymous_sizes_keep_their_ties_and_are_new_at_each_load(path):
    graph = reloaded(tracer.trace(lambda x, y, z: (x + y, z), Spec((None,)), Spec((None,)), Spec((None,))), path)
    assert_same(graph(X[0], X[1], X[:, 0]), (X[0] + X[1], X[:, 0]))
    with pytest.raises(tracer.TracerError, match="was traced with shape"):
        graph(X[0], X[:, 0], X[0])
    assert repr(tracer.load_graph(path).parameters) != repr(graph.parameters)


def test_a_constant_is_stored_once_and_a_broadcast_stays_small(path):
    table, wide = np.ones((100, 100)), np.broadcast_to(np.arange(100.0), (10_000, 100))
    tracer.trace(lambda x: (table @ (table @ x), wide * x), np.ones(100)).save(path)
    assert path.stat().st_size < 1.1 * table.nbytes


class Pair(NamedTuple):
    a: float
    b: float


def test_named_tuples_come_back_given_like(path):
    graph = tracer.trace(lambda p: Pair(p.b, p.a), Pair(0.0, 0.0))
    assert_identical(reloaded(graph, path)((1.0, 2.0)), (2.0, 1.0))
    typed = tracer.load_graph(path, like=(Pair(0, 0),), like_result=Pair(0, 0))
    assert_identical(typed(Pair(1.0, 2.0)), Pair(2.0, 1.0))


def test_a_graph_built_by_hand_keeps_its_names_as_far_as_they_are_plain(path):
    with tracer.TracingContext("two\nlines") as context:
        graph = context.finalize(context.apply("sin", context.add_parameter(Spec((3,)), "x;y"), name="wave"))
    loaded = reloaded(graph, path)
    assert (loaded.name, loaded.parameters[0].name, loaded.nodes[0].name) == ("two_lines", "x_y", "wave")
    assert_same(loaded(X[0]), np.sin(X[0]))


def with_own_rule():
    clipped = tracer.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    return tracer.trace(clipped, X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (with_own_rule, "`custom_vjp` runs Python code"),
        (lambda: tracer.trace(tracer.define_op("reshape", lambda x: 2 * x), X), "`reshape` runs Python code"),
        (lambda: tracer.trace(lambda f, x: f(x), np.sin, X), "a fixed argument of `<lambda>` is of type ufunc"),
    ],
)
def test_a_graph_that_needs_python_code_is_refused(make, message, path):
    with pytest.raises(tracer.TracerError, match=message):
        make().save(path)
    assert not path.exists()


def test_each_loader_names_the_other(path):
    tracer.save(path, X)
    with pytest.raises(tracer.TracerError, match="not a graph"):
        tracer.load_graph(path)
    tracer.trace(np.sin, X).save(path)
    with pytest.raises(tracer.TracerError, match="tracer.load_graph"):
        tracer.load(path)
