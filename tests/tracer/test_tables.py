"""What the core's classes declare, the layers above supply."""

from inspect import isfunction, unwrap

import tracer
from tracer.graph import GRAPH_METHODS, GraphMethods
from tracer.tensor import TENSOR_MEMBERS


def test_a_tensor_declares_just_the_members_that_ops_supply():
    functions = {name: getattr(member, "fget", member) for name, member in vars(tracer.Tensor).items()}
    used = {name: unwrap(f).__code__.co_names for name, f in functions.items() if isfunction(f)}
    declared = {name for name, names in used.items() if "TENSOR_MEMBERS" in names or "_member" in names}
    assert declared | {"shape"} == TENSOR_MEMBERS.keys()


def test_every_method_of_a_graph_is_supplied():
    assert tracer.Graph
    assert GRAPH_METHODS.keys() == GraphMethods.__annotations__.keys()
