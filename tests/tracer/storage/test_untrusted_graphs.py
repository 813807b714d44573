"""Graph files whose checksums are right but whose content is wrong."""

import collections
import contextlib
import json
import random

import numpy as np
import pytest
import safetensors.numpy

import tracer
from tests.tracer.storage.support import SAMPLES, split
from tracer.engines.numpy.generated import numpy_source
from tracer.storage.archive import write_archive

URL = "memory://tests/untrusted"
TEXT = "x\nraise SystemExit  # {0} '\""


def document_of(path):
    return json.loads(split(path)[0]["__metadata__"]["tracer.document"])


def load(document, arrays=None):
    write_archive(URL, None, "graph", document, arrays or {})
    return tracer.load_graph(URL)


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


def test_fuzzed_graphs_load_or_are_refused():
    sample = SAMPLES / "graph-v1.safetensors"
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
            assert "raise SystemExit  #" not in str(load(mutant, arrays))
            outcomes["loaded"] += 1
    assert 0 < outcomes["loaded"] < outcomes["tried"] / 3
