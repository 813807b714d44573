"""Graphs with loops in files: those that the first release wrote, and those of today."""

import functools

import numpy as np
import pytest

import tracer
from tests.support import assert_same, central_difference, numeric_gradient
from tests.tracer.storage import loop_programs
from tests.tracer.storage.loop_programs import FOLDER, GRADIENTS, NAMES, PROGRAMS, SYMBOLIC, Plain, X
from tests.tracer.storage.support import document_of, split
from tracer.engines.numpy.generated import numpy_source

RETIRED = {"scan", "while", "while_backward"}
DIRECTION = np.cos(7 * X)


def released(name):
    return tracer.load_graph(FOLDER / f"{name}.safetensors")


def reloaded(graph, url="memory://tests/loops"):
    graph.save(url)
    return tracer.load_graph(url)


def plain(name):
    return functools.partial(PROGRAMS[name], Plain)


def ops_of(graph):
    return {node.op.name for node in graph.walk()}


def version_of(path):
    return split(path)[0]["__metadata__"]["tracer.version"]


@pytest.fixture(params=["version 1", "version 2"])
def stored(request):
    return released if request.param == "version 1" else lambda name: reloaded(loop_programs.traced(name))


def test_the_samples_hold_the_retired_ops():
    paths = [FOLDER / f"{name}.safetensors" for name in NAMES]
    assert set(map(version_of, paths)) == {"1"}
    assert {n["op"] for path in paths for graph in document_of(path)["graphs"] for n in graph["nodes"]} >= RETIRED


def test_only_graphs_are_at_version_2(path):
    tracer.save(path, X)
    assert version_of(path) == "1"
    tracer.trace(np.sin, X).save(path)
    assert version_of(path) == "2"


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(name, stored, engine):
    graph = stored(name)
    assert_same(graph(X), plain(name)(X))
    assert_same(tracer.grad(graph)(X), numeric_gradient(plain(name), X), 1e-6, 1e-6)


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_saved_gradient(name, stored, engine):
    graph = stored(f"{name}-grad")
    assert "rewind" in ops_of(graph)
    assert_same(graph(X), numeric_gradient(plain(name), X), 1e-6, 1e-6)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "replicas"])
def test_a_migrated_graph_can_be_transformed(name):
    graph, batch = released(name), np.stack([X, 1.7 * X[::-1]])
    with tracer.use_engine("graph"):
        assert_same(tracer.vmap(graph)(batch), np.stack([graph(x) for x in batch]))
        slope = central_difference(graph, [X], [DIRECTION])
        assert_same(tracer.jvp(graph, (X,), (DIRECTION,))[1], slope, 1e-6, 1e-6)
        assert_same(np.sum(tracer.grad(lambda x: np.sum(graph(x)))(X) * DIRECTION), np.sum(slope), 1e-6, 1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_a_migrated_graph_can_be_saved(name):
    graph = released(name)
    assert not ops_of(graph) & RETIRED
    assert str(reloaded(graph)) == str(graph)


@pytest.mark.parametrize(("name", "rows"), [*((name, 3) for name in SYMBOLIC), ("sums", 1), ("sums", 0)])
def test_sizes_stay_symbolic(name, rows, stored, engine):
    graph, x = stored(name), X[:rows]
    assert_same(graph(x), plain(name)(x))
    assert_same(tracer.grad(graph)(x), numeric_gradient(plain(name), x) if rows else x, 1e-6, 1e-6)


@pytest.mark.parametrize("zero", [(0, 0), (0, 1), (1, 0)])
def test_errstate_is_kept(zero, stored, engine):
    x = X.copy()
    x[zero] = 0
    with pytest.raises(FloatingPointError):
        stored("trapping")(x)


@pytest.mark.parametrize("name", [name for name in NAMES if "-" not in name])
def test_a_migration_keeps_every_line(name):
    graphs = document_of(FOLDER / f"{name}.safetensors")["graphs"]
    lines = {(f"<{n['source'][0]}>", *n["source"][1:]) for graph in graphs for n in graph["nodes"]}
    assert {node.source for node in released(name).walk()} <= lines
    if name != "edges":  # whose scan of no rows is gone
        assert {node.source for node in released(name).walk()} == lines


def test_a_migration_keeps_unroll_and_python_scalars():
    backwards, unrolled = (node for node in released("scans").nodes if node.op.name == "loop")
    assert [x.weak for x in backwards.outputs] == [False, True, False]
    assert (backwards.attrs["unroll"], unrolled.attrs["unroll"]) == (1, 2)


def rolled(x):
    """Python's own loops, with a branch, an `int`, and a branch that is assumed not to be taken."""
    total = x[0]
    for i in range(len(x)):
        if x[i] < 0:
            raise ValueError("negative")
        if x[i] > 0.5:
            total = total + np.sin(total) * x[int(x[i] * 3)] / 9
        else:
            total = total * 0.9 + x[i]
    while total < 50:
        total = abs(total) * 1.5 + x[1]
    return total


LONG = np.linspace(0.013, 0.87, 60)


def graph_of(f):
    f = tracer.function(f, engine="graph")
    f(LONG)
    return f.explain().graph


def test_pythons_loops_survive(engine):
    graph, gradient = reloaded(graph_of(rolled)), reloaded(graph_of(tracer.grad(rolled)))
    assert ops_of(graph) >= {"loop", "cond", "assume", "int"}
    assert ops_of(gradient) >= {"rewind", "cond", "assume", "int"}
    x = LONG + 0.001
    assert_same(graph(x), [rolled(x)])
    assert_same(gradient(x), [numeric_gradient(rolled, x)], 1e-6, 1e-6)
    assert_same(tracer.grad(lambda x: graph(x)[0])(x), numeric_gradient(rolled, x), 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("file", "shown"), [("model.py", "model.py"), ("é '\"{0}\n\x1b\udcff.py", "é '\"{0}???.py")], ids=["plain", "odd"]
)
def test_a_failed_assumption_gives_its_reason_as_text(file, shown, engine, path):
    def renamed(graph):
        def attr(x):
            return (
                renamed(x) if isinstance(x, tracer.Graph) else x.replace("test_loops.py", file) if type(x) is str else x
            )

        return graph.replace(nodes=[n.replace(attrs={k: attr(x) for k, x in n.attrs.items()}) for n in graph.nodes])

    graph = reloaded(renamed(graph_of(rolled)), path)
    assert str(FOLDER.parents[1]).encode() not in path.read_bytes()
    assert shown not in numpy_source(graph)
    assert_same(graph(LONG), [rolled(LONG)])
    with pytest.raises(tracer.TracerError, match="does not hold for these arguments") as caught:
        graph(-LONG)
    assert f"({shown}:{rolled.__code__.co_firstlineno + 3}: it takes a branch in which" in str(caught.value)


def test_a_loops_gradient_with_a_replaced_rule_is_refused(path):
    with tracer.register_gradient("sin", lambda g, out, x: (2 * g,), scoped=True):
        graph = tracer.trace(tracer.grad(lambda x: tracer.fori_loop(0, 3, lambda _, s: np.sin(s), x)), tracer.Spec(()))
    with pytest.raises(tracer.TracerError, match=r"(?s)a rule that a block has replaced.*test_loops.py.*outside"):
        graph.save(path)
    assert not path.exists()
