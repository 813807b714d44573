import numpy as np
import pytest

import tracer
from tests.support import assert_same


def wasteful(x):
    np.cos(x)
    return np.sin(x) + np.sin(x)


def test_each_stage_is_a_graph_of_the_same_function():
    x = np.arange(3.0)
    graph = tracer.trace(wasteful, x)
    stages = graph.stages()
    assert next(iter(stages.items())) == ("traced", graph)
    for stage in stages.values():
        assert_same(stage(x), wasteful(x))
    rows = {name: rest for name, *rest in map(str.split, repr(stages).splitlines())}
    assert rows["common_subexpressions"][1:] == ["1", "sin"]
    assert rows["dead_code"] == ["2", "1", "cos"]
    source = graph.numpy_source()
    assert (source.count("sin"), source.count("cos")) == (1, 0)


def test_an_unknown_engine():
    with pytest.raises(ValueError, match="unknown engine"):
        tracer.trace(wasteful, 1.0).stages("gpu")
