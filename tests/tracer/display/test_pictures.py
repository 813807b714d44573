import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import tracer

X = np.ones(3)


def loss(w, x):
    return np.sum(np.tanh(w * x) ** 2)


def looping(x):
    return tracer.scan(lambda s, _: (tracer.cond(s[0] > 0, np.sin, np.cos, s), None), x, length=4)[0]


def boxes_of(svg):
    return [[text.text for text in box.findall("{*}text")] for box in ElementTree.fromstring(svg).findall("{*}g")]


def test_a_picture_has_ops_shapes_dtypes_and_lines():
    line = f"test_pictures.py:{loss.__code__.co_firstlineno + 1}"
    assert boxes_of(tracer.trace(loss, tracer.Spec((3,), np.float32), 2.0)._repr_svg_()) == [
        ["w", "float32[3]"],
        ["x", "float"],
        ["multiply", "float32[3]", line],
        ["tanh", "float32[3]", line],
        ["power(·, 2)", "float32[3]", line],
        ["sum", "float32[]", line],
        ["result", "float32[]"],
    ]


@pytest.mark.parametrize(
    ("f", "args", "titles"),
    [
        (lambda: None, (), []),
        (lambda x: x, (X,), ["x", "result"]),
        (lambda x: 1.0, (X,), ["x", "result"]),
        (lambda x: x[1:], (tracer.Spec((None,)),), ["x", "getitem", "result"]),
        (lambda x: x / x.shape[0], (tracer.Spec(("n",)),), ["x", "divide(·, n)", "result"]),
        (lambda xs: xs, ([X] * 30,), ["30 parameters", "30 results"]),
        (looping, (X,), ["x", "loop: 5 ops", "result"]),
    ],
)
def test_unusual_graphs(f, args, titles):
    assert [box[0] for box in boxes_of(tracer.trace(f, *args).to_svg())] == titles


def test_subgraphs_open_beneath_the_picture():
    graph = tracer.trace(looping, X)
    page = ElementTree.fromstring(graph._repr_html_())
    assert [name.text for name in page.findall("details/summary/b")] == ["scan_body"]
    assert [name.text for name in page.findall("details/details/summary/b")] == ["true_branch", "false_branch"]
    assert graph.to_dot().count("subgraph cluster_") == 3


def rolled(x):
    total = x[0]
    for i in range(len(x)):
        if x[i] < 0:
            raise ValueError("negative")
        if x[i] > 0.5:
            total = total * x[int(x[i])]
    return total


def test_pythons_loops_and_their_gradients_are_shown():
    f = tracer.function(tracer.grad(rolled), engine="graph")
    f(np.ones(60))
    graph, first = f.explain().graph, rolled.__code__.co_firstlineno
    assert re.search(rf"= rewind\(.*body=loop_body, most=60, .*# test_pictures.py:{first + 2}, backward\n", str(graph))
    assert f"reason='test_pictures.py:{first + 2}: it takes a branch in which" in str(graph)
    page = ElementTree.fromstring(graph._repr_html_())
    sections = ["".join(summary.itertext()) for summary in page.iter("summary")]
    assert [re.search(r"in (\w+)", section)[1] for section in sections] == [
        "loop",
        *["cond"] * 2,
        "rewind",
        *["cond"] * 2,
    ]
    titles = {box.find("{*}text").text.split(":")[0] for box in page.findall(".//{*}g")}
    assert titles >= {"loop", "rewind", "cond", "assume", "int"}
    assert graph.to_dot().count("subgraph cluster_") == 6


def test_a_reason_stays_text():
    reason = '<b>"&\\\x00\n.py:1: it divides by zero'
    with tracer.TracingContext() as context:
        graph = context.finalize(
            context.apply("assume", context.add_parameter(tracer.Spec((), bool), "x"), reason=reason)
        )
    line = f"assume(x, reason={reason!r})"
    assert str(graph).splitlines()[1].startswith(f"  {line}")
    page = ElementTree.fromstring(graph._repr_html_())
    assert page.findall(".//{*}title")[1].text.startswith(line)
    assert [bold.text for bold in page.findall(".//{*}b")] == ["graph"]
    assert "<b>" not in re.sub(r'"(\\.|[^"\\])*"', "", graph.to_dot())


def test_a_large_graph_folds_by_line_and_then_by_stretch():
    def long(x, steps):
        for _ in range(steps):
            x = np.sin(x) * np.cos(x) + x
            x = np.tanh(x) - x
        return x

    graph = tracer.trace(long, X, 10)
    assert len(boxes_of(graph.to_svg(max_boxes=None))) == 2 + 60
    assert [box[0] for box in boxes_of(graph.to_svg())[1:-1]] == ["sin + 3 more", "tanh, subtract"] * 10
    stretches = boxes_of(tracer.trace(long, X, 200).to_svg())[1:-1]
    assert len(stretches) <= 40
    assert sum(1 + int(title.split()[2]) for title, *_ in stretches) == 1200
    with pytest.raises(ValueError, match="max_boxes"):
        graph.to_svg(max_boxes=0)


def test_names_stay_text():
    name = '<b>"&\\\x00'
    with tracer.TracingContext(name) as context:
        graph = context.finalize(tracer.define_op(name, np.sin)(context.add_parameter(X, name)))
    shown = name.replace("\x00", "?")
    assert [box[0] for box in boxes_of(graph.to_svg())[:2]] == [shown, shown]
    assert [bold.text for bold in ElementTree.fromstring(graph._repr_html_()).iter("b")] == [shown]
    assert "<b>" not in re.sub(r'"(\\.|[^"\\])*"', "", graph.to_dot())
    assert graph.to_dot().startswith(r'digraph "<b>\"&amp;\\?" {')


def test_dot_has_every_edge():
    dot = tracer.trace(loss, X, X).to_dot()
    assert re.findall(r"n(\d) -> n(\d)", dot) == [tuple(pair) for pair in ("02", "12", "23", "34", "45", "56")]


def test_without_the_extra_a_notebook_gets_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "fast_sugiyama", None)
    graph = tracer.trace(loss, X, X)
    assert graph._repr_svg_() is graph._repr_html_() is None
    with pytest.raises(ImportError, match=r"tracer-autodiff\[pictures\]"):
        graph.to_svg()
