"""Graph files whose checksums are right but whose content is wrong."""

import collections
import contextlib
import json
import random

import numpy as np
import pytest
import safetensors.numpy

import tracer
from tests.tracer.storage.support import SAMPLES, document_of, load
from tracer.engines.numpy.generated import numpy_source

TEXT = "x\nraise SystemExit  # {0} '\""


def value(shape=(3,), dtype="float64"):
    return ["x", dtype, list(shape), False]


def graph_of(*nodes, parameter=None):
    return {"name": "f", "parameters": [parameter or value()], "nodes": list(nodes), "results": [len(nodes)]}


def node(**changes):
    return {"name": "n", "op": "sin", "inputs": [0], "attrs": {}, "outputs": [value()], **changes}


def document(*graphs):
    return {"graphs": list(graphs), "constants": [], "statics": []}


def calls(depth, width):
    graphs = [graph_of(node())]
    for number in range(depth):
        graphs.append(graph_of(*[node(op="call", attrs={"graph": ["graph", number], "engine": "graph"})] * width))
    return document(*graphs)


def halved(times):
    return ["size", [1, [halved(times - 1), 2] if times else "n"]]


def test_the_documented_format_can_be_written_by_hand():
    np.testing.assert_array_equal(load(calls(2, 1))(np.ones(3))[0], np.sin(np.ones(3)))


BAD_NODES = {
    "op 'eval', which this release does not have": node(op="eval"),
    "is not a name": node(name=TEXT),
    "1 is not the number of a value": node(inputs=[1]),
    "-1 is not the number of a value": node(inputs=[-1]),
    "is not a number": node(inputs=[{"value": TEXT}]),
    "takes 1 operands": node(inputs=[0, 0]),
    "and no attributes": node(attrs={"dtype": "float64"}),
    "not a valid use of `reshape`": node(op="reshape", attrs={"shape": TEXT}),
    "should give": node(outputs=[value((4,))]),
    "unknown dtype 'object'": node(outputs=[value(dtype="object")]),
    "not an errstate": node(errstate={"call": TEXT}),
    "'/etc/hostname' is not a name": node(source=["/etc/hostname", 1, False]),
    "not the number of a graph": node(op="call", attrs={"graph": ["graph", 0], "engine": "graph"}),
    "number is out of range": node(op="guard", inputs=[0, 0], attrs={"number": TEXT}, outputs=[]),
}
BAD_DOCUMENTS = {
    **{cause: document(graph_of(bad)) for cause, bad in BAD_NODES.items()},
    "limit on nesting, which is 32": calls(40, 1),
    "limit of 1,000,000 ops": calls(25, 2),
    "limit on nesting, which is 8": document(graph_of(parameter=value([halved(20)]))),
    "size n, which is not the length": document(graph_of(parameter=value([halved(1)]))),
    "not a factor of a size": document(graph_of(parameter=value([["size", [1, TEXT]]]))),
    "not a tree with 1 leaves": {**document(graph_of()), "result": None},
}


@pytest.mark.parametrize("cause", BAD_DOCUMENTS)
def test_an_invalid_graph_is_refused_with_its_cause(cause):
    with pytest.raises(tracer.TracerError, match=cause):
        load(BAD_DOCUMENTS[cause])


def subgraph(parameters, results, *nodes):
    return {"name": "g", "parameters": parameters, "nodes": list(nodes), "results": results}


def number(x):
    return {"value": x}


def tupled(*items):
    return ["tuple", *items]


TRIP, FLAG, TRUE = ["trip", "int64", [], True], value((), "bool"), number(True)
PARAMETERS = [value(), value((), "float64"), value((3,), "bool"), value((4, 3)), value((), "complex128"), FLAG]
VECTOR, SCALAR, MASK, ROWS, COMPLEX, CHOICE = range(6)
SUBGRAPHS = {
    "body": subgraph([value(), TRIP], [0, TRUE]),
    "body without a trip": subgraph([value(), value()], [0, TRUE]),
    "body without results": subgraph([value(), TRIP], []),
    "body of another carry": subgraph([value(), TRIP], [1, TRUE]),
    "body without a flag": subgraph([value(), TRIP], [0, 0]),
    "same": subgraph([value()], [0]),
    "twice": subgraph([value()], [0, 0]),
    "of a scalar": subgraph([value(())], [0]),
    "test": subgraph([value()], [number(False)]),
    "first": subgraph([value(), value()], [0]),
}
G = {name: ["graph", i] for i, name in enumerate(SUBGRAPHS)}
LOOP = {"body": G["body"], "most": 2}
WHILE = {"test": G["test"], "body": G["same"]}
SCAN = {"body": G["first"], "carries": 1, "sequences": 1, "length": 4, "reverse": False, "unroll": 1}
POSITIONS = {"seeded": tupled(0), "asked": tupled(0), "fragile": tupled()}
SOUND = {  # the version, the inputs, the attributes and the outputs
    "loop": (2, [VECTOR, number(2)], LOOP, [value()]),
    "rewind": (2, [VECTOR, number(2), VECTOR, MASK], LOOP | POSITIONS, [value()]),
    "cond": (2, [CHOICE, VECTOR], {"on_true": G["same"], "on_false": G["same"]}, [value()]),
    "assume": (2, [CHOICE], {"reason": "model.py:3: it divides by zero"}, []),
    "int": (2, [SCALAR], {}, [TRIP]),
    "scan": (1, [VECTOR, ROWS], SCAN, [value()]),
    "while": (1, [VECTOR], WHILE, [value()]),
    "while_backward": (1, [VECTOR, VECTOR], WHILE | {"backward": G["first"], "wanted": tupled(0)}, [value()]),
}
LOOP_FAULTS = [
    *({"body": G[name]} for name in SUBGRAPHS if name != "body"),
    *({"most": most} for most in (-1, 2**62 + 1, 1.5, True, TEXT, G["body"])),
    *({key: bad} for key in ("unroll", "checkpoint", "again") for bad in (-1, TEXT, G["body"])),
    *({key: True} for key in ("stacks", "given", "nested", "gradients")),
    {"body": TEXT},
    {"stacks": False},
]
FAULTS = {  # a list replaces the inputs, and a dict changes attributes
    "loop": [[VECTOR], [ROWS, number(2)], [MASK, number(2)], [VECTOR, SCALAR], [VECTOR, number(2), 0], *LOOP_FAULTS],
    "rewind": [
        *([VECTOR, number(2), *rest] for rest in ([], [VECTOR], [SCALAR, MASK], [VECTOR, CHOICE], [VECTOR, VECTOR])),
        *({key: bad} for key in POSITIONS for bad in (tupled(1), tupled(-2), tupled(0, 0), tupled(False), 0, "")),
        {"asked": tupled()},
        {"asked": ["range", 0, 1, 1]},
        {"gradients": tupled()},
        *LOOP_FAULTS,
    ],
    "cond": [
        *([], [CHOICE], [MASK, VECTOR], [SCALAR, VECTOR], [CHOICE, ROWS], [CHOICE, MASK], [CHOICE, VECTOR, VECTOR]),
        *({"on_false": bad} for bad in (G["twice"], G["test"], G["of a scalar"], None)),
        {"given": tupled(1)},
    ],
    "assume": [
        [],
        [MASK],
        [SCALAR],
        [CHOICE, CHOICE],
        *({"reason": x} for x in ("no masks", 1, None, TEXT, "\x1b[2J")),
    ],
    "int": [[], [VECTOR], [COMPLEX], [SCALAR, SCALAR], {"base": 2}],
    "scan": [
        *([VECTOR], [VECTOR, VECTOR], [MASK, ROWS], [VECTOR, ROWS, ROWS]),
        *({key: bad} for key in ("carries", "sequences", "length") for bad in (-1, 5, 1.0, TEXT)),
        *({"reverse": TEXT}, {"body": G["same"]}, {"body": None}, {"checkpoint": True}),
    ],
    "while": [[], [ROWS], [VECTOR, VECTOR], {"test": G["same"]}, {"body": G["twice"]}, {"test": 1}, {"most": 1}],
    "while_backward": [
        *([VECTOR], [SCALAR, VECTOR], [VECTOR, MASK]),
        *({"wanted": bad} for bad in (tupled(1), tupled(-1), tupled(0, 0), tupled(), 0)),
        *({"backward": G["same"]}, {"backward": None}, {"test": G["same"]}),
    ],
}


def with_one(op, fault=(), version=None):
    own, inputs, attrs, outputs = SOUND[op]
    inputs, attrs = (fault, attrs) if type(fault) is list else (inputs, attrs | dict(fault))
    only = node(op=op, inputs=inputs, attrs=attrs, outputs=outputs)
    results = list(range(len(PARAMETERS), len(PARAMETERS) + len(outputs)))
    return load(document(*SUBGRAPHS.values(), subgraph(PARAMETERS, results, only)), version=version or own)


@pytest.mark.parametrize("op", SOUND)
def test_control_flow_can_be_written_by_hand(op, engine):
    x = np.arange(3.0)
    results = with_one(op)(x, np.float64(2.5), x < 9, np.ones((4, 3)), np.complex128(1), np.True_)
    np.testing.assert_array_equal(results, {"assume": [], "int": [2]}.get(op, [x]))


@pytest.mark.parametrize(("op", "fault"), [(op, fault) for op in FAULTS for fault in FAULTS[op]], ids=repr)
def test_control_flow_that_does_not_fit_is_refused(op, fault):
    with pytest.raises(tracer.TracerError, match=f"cannot read .* the node `n` is not a valid use of `{op}`"):
        with_one(op, fault)


@pytest.mark.parametrize("op", ["scan", "while", "while_backward"])
def test_version_2_cannot_name_a_retired_op(op):
    with pytest.raises(tracer.TracerError, match=f"op '{op}', which this release does not have"):
        with_one(op, version=2)


def whiles(depth, within):
    """Loops of version 1, each in the test or in the body of the next."""
    graphs = [SUBGRAPHS["test"], SUBGRAPHS["same"]]
    attrs = {"test": ["graph", 0], "body": ["graph", 1]}
    for _ in range(depth - 1):
        graphs.append(subgraph([value()], [1 if within == "body" else number(False)], node(op="while", attrs=attrs)))
        attrs = attrs | {within: ["graph", len(graphs) - 1]}
    return document(*graphs, graph_of(node(op="while", attrs=attrs)))


def test_the_limits_hold_for_a_migrated_graph():
    assert sum(n.op.name == "loop" for n in load(whiles(31, "body"), version=1).walk()) == 31
    with pytest.raises(tracer.TracerError, match="limit on nesting, which is 32"):
        load(whiles(32, "body"), version=1)
    with pytest.raises(tracer.TracerError, match="limit of 1,000,000 ops"):
        load(whiles(31, "test"), version=1)  # each test is written out twice


def test_a_migration_runs_nothing():
    failing = node(op="insist", inputs=[number(False)], attrs={"error": "ValueError", "message": "ran"}, outputs=[FLAG])
    loop = node(op="while", attrs={"test": ["graph", 0], "body": ["graph", 1]})
    graph = load(document(subgraph([value()], [1], failing), SUBGRAPHS["same"], graph_of(loop)), version=1)
    with pytest.raises(ValueError, match="ran"):
        graph(np.ones(3))


def test_an_attribute_stays_data():
    graph = load(document(graph_of(node()), graph_of(node(op="call", attrs={"graph": ["graph", 0], "engine": TEXT}))))
    assert "SystemExit" not in numpy_source(graph)
    with pytest.raises(ValueError, match="unknown engine"):
        graph(np.ones(3))


def places_in(tree):
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(child, dict | list):
            yield from places_in(child)


ODDITIES = [None, True, -1, 0, 1, 2, 2**70, 0.5, "", "*", "n", TEXT, [], {}, [[]], ["tuple"], ["graph", 0], ["size"]]


@pytest.mark.parametrize(
    ("name", "version"),
    [("graph-v1", 1), ("loops-v1/whiles-grad", 1), ("graph-v2", 2)],
    ids=["v1", "v1 gradient", "v2"],
)
def test_fuzzed_graphs_load_or_are_refused(name, version):
    sample = SAMPLES / f"{name}.safetensors"
    text, arrays = json.dumps(document_of(sample)), safetensors.numpy.load_file(sample)
    rng, outcomes = random.Random(0), collections.Counter()
    for _ in range(400):
        mutant = json.loads(text)
        places = list(places_in(mutant))
        (parent, key), (other, other_key) = rng.sample(places, 2)
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = json.loads(json.dumps(rng.choice(ODDITIES) if rng.random() < 0.6 else other[other_key]))
        with contextlib.suppress(tracer.TracerError):
            outcomes["tried"] += 1
            assert "raise SystemExit  #" not in str(load(mutant, arrays, version))
            outcomes["loaded"] += 1
    assert 0 < outcomes["loaded"] < outcomes["tried"] / 3
