"""The loops of version 1 of the graph format: their shape rules, and the nodes that replace them as a file is loaded.

The nodes are built, not traced, because tracing would run whatever a file applies to constants.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tracer.graph import Constant, Graph, Node, Value
from tracer.op import Op
from tracer.ops.primitives.casts import astype_op, item_op
from tracer.ops.primitives.control.bodies import parts
from tracer.ops.primitives.control.branching import CONDITION, check_fit
from tracer.ops.primitives.control.loops import COUNTER, ENDLESS, is_count, loop_op
from tracer.ops.primitives.control.rewinding import rewind_op
from tracer.ops.primitives.elementwise import add, subtract, where_op
from tracer.ops.primitives.indexing import ARRAY, getitem_op, setitem_op
from tracer.ops.primitives.shapes import broadcast_op
from tracer.ops.primitives.subgraphs import result_specs
from tracer.passes.rewriting import Rewriter
from tracer.spec import Shape, Shaped, Spec, is_inexact
from tracer.storage.migrations import RETIRED, Retired
from tracer.values.sizes import Size


def _infer_scan(
    *specs: Shaped, body: Graph, carries: int, sequences: int, length: Any, reverse: bool, unroll: Any
) -> tuple[Spec, ...]:
    """It takes the carry, the sequences and the captures, and gives the last carry and the stacked outputs."""
    counts = is_count(carries) and is_count(sequences) and carries + sequences <= len(specs)
    if not (counts and (is_count(length) or type(length) is Size) and type(reverse) is bool):
        raise TypeError("its attributes are out of range")
    carry, rows, captures = parts(body.parameters, carries, sequences)
    check_fit("its inputs", specs, [*carry, *(_stacked(row, length) for row in rows), *captures])
    check_fit("the next carries", body.results[:carries], carry)
    return *result_specs(body)[:carries], *(_stacked(y, length) for y in body.results[carries:])


def _stacked(row: Shaped, length: Any) -> Spec:
    return Spec((length, *row.shape), row.dtype)


def _replace_scan(outer: Rewriter, node: Node) -> Sequence[Value]:
    old, length, n = node.attrs["body"], node.attrs["length"], node.attrs["carries"]
    zeros = [_filled(outer, y.shape, y.dtype.type(0)) for y in node.outputs[n:]]
    if length == 0:
        return _like(outer, [*node.inputs[:n], *zeros], node.outputs)
    carry, rows, captures = parts(old.parameters, n, node.attrs["sequences"])
    carry, captures, trip = _renewed(carry), _renewed(captures), Value(COUNTER, "trip")
    sequences = [Value(_stacked(x, length), f"{x.name}.rows") for x in rows]
    outputs = [Value(x, f"outputs.{i}") for i, x in enumerate(zeros)]

    inner = _within(node)
    row = inner.emit(subtract, length - 1, trip) if node.attrs["reverse"] else trip
    rows = _like(inner, [inner.emit(getitem_op, x, row, index=(ARRAY,)) for x in sequences], rows)
    new, ys = parts(_inlined(inner, old, [*carry, *rows, *captures]), n)
    ys = _like(inner, ys, [Spec(y.shape, y.dtype) for y in ys])
    written = [inner.emit(setitem_op, out, y, row, index=(ARRAY,)) for out, y in zip(outputs, ys, strict=True)]
    results = (*_like(inner, new, carry), *written, Constant(True))
    body = Graph((*carry, *outputs, trip, *sequences, *captures), tuple(inner.nodes), results, old.name)

    unroll = node.attrs["unroll"]  # only XLA read it, so any value could be saved
    options = {"most": length, "unroll": unroll if isinstance(unroll, bool) or is_count(unroll) else 1}
    inputs = (*node.inputs[:n], *zeros, length, *node.inputs[n:])
    return _like(outer, outer.emit(loop_op, *inputs, body=body, **options), node.outputs)


def _infer_while(*specs: Shaped, test: Graph, body: Graph) -> tuple[Spec, ...]:
    """It takes the carry and the captures, as its test and its body do, and gives the last carry."""
    check_fit("the inputs of its body", specs, body.parameters)
    check_fit("the inputs of its test", specs, test.parameters)
    check_fit("the next carries", body.results, body.parameters[: len(body.results)])
    check_fit("the results of its test", test.results, [CONDITION])
    return result_specs(body)


def _as_loop(outer: Rewriter, node: Node, inputs: Sequence[Value]) -> tuple[list[Value], Graph]:
    """The inputs and the body of a `loop`. The test is made before it, and at the end of each trip."""
    test, old = node.attrs["test"], node.attrs["body"]
    n = len(old.results)

    def tested_body() -> Graph:
        pairs = zip(old.parameters, test.parameters, strict=True)
        parameters = [Value(x, tested.name if x.name.startswith("unused") else x.name) for x, tested in pairs]
        (carry, captures), inner = parts(parameters, n), _within(node)
        new = _like(inner, _inlined(inner, old, [*carry, *captures]), carry)
        goes_on = _inlined(inner, test, [*new, *captures], "test.")
        return Graph((*carry, Value(COUNTER, "trip"), *captures), tuple(inner.nodes), (*new, *goes_on), old.name)

    (holds,) = _inlined(outer, test, inputs, f"{node.name}.")
    count = outer.emit(item_op, outer.emit(where_op, holds, np.int64(ENDLESS), np.int64(0)))
    return [*inputs[:n], count, *inputs[n:]], old.derived(("with its test", test), tested_body)


def _replace_while(outer: Rewriter, node: Node) -> Sequence[Value]:
    inputs, body = _as_loop(outer, node, node.inputs)
    return _like(outer, outer.emit(loop_op, *inputs, body=body, most=None), node.outputs)


def _infer_while_backward(
    *specs: Shaped, test: Graph, body: Graph, backward: Graph, wanted: tuple[int, ...]
) -> tuple[Spec, ...]:
    """It takes a cotangent for each `wanted` input of a `while`, and then those inputs. For a carry that is the
    cotangent of the loop's result; for a capture, what to add its cotangent to. `backward` does so for one trip."""
    totals, inputs = parts(specs, len(wanted))
    _infer_while(*inputs, test=test, body=body)
    if len(set(wanted)) < len(wanted) or not all(is_count(i) and is_inexact(inputs[i].dtype) for i in wanted):
        raise TypeError(f"the inputs {wanted} cannot have cotangents")
    check_fit("its cotangents", totals, [inputs[i] for i in wanted])
    check_fit("the inputs of its backward graph", specs, backward.parameters)
    check_fit("the results of its backward graph", backward.results, totals)
    return result_specs(backward)


def _replace_while_backward(outer: Rewriter, node: Node) -> Sequence[Value]:
    """`rewind` derives its own backward pass from the body."""
    wanted, n = node.attrs["wanted"], len(node.attrs["body"].results)
    totals, inputs = parts(node.inputs, len(wanted))
    seeds = {i: total for i, total in zip(wanted, totals, strict=True) if i < n}
    if not seeds:
        return _like(outer, totals, node.outputs)
    inputs, body = _as_loop(outer, node, inputs)
    values = _like(outer, list(seeds.values()), [Spec(x.shape, x.dtype) for x in seeds.values()])
    lives = [_filled(outer, x.shape, np.True_) for x in values]
    positions = {"seeded": tuple(seeds), "asked": tuple(i + (i >= n) for i in wanted), "fragile": ()}
    pulled = outer.emit(rewind_op, *inputs, *values, *lives, body=body, most=None, **positions)
    triples = zip(wanted, totals, pulled, strict=True)
    return _like(outer, [x if i < n else outer.emit(add, total, x) for i, total, x in triples], node.outputs)


def _within(node: Node) -> Rewriter:
    """A builder for the body of a node, whose `errstate` holds there without being repeated."""
    rewriter = Rewriter(Graph((), (), ()))
    rewriter.visiting = node.replace(errstate=None)
    return rewriter


def _inlined(rewriter: Rewriter, graph: Graph, inputs: Sequence[Value], prefix: str = "") -> list[Value]:
    """Unlike `Rewriter.inline`, this keeps each node's line and `errstate`, and can add one graph many times."""
    values = dict(zip(graph.parameters, _like(rewriter, inputs, graph.parameters), strict=True))
    for node in graph.nodes:
        operands, outputs = tuple(values.get(x, x) for x in node.inputs), _renewed(node.outputs, prefix)
        errstate = {**(rewriter.visiting.errstate or {}), **(node.errstate or {})} or None
        rewriter.keep(node.replace(name=prefix + node.name, inputs=operands, outputs=tuple(outputs), errstate=errstate))
        values.update(zip(node.outputs, outputs, strict=True))
    return [values.get(x, x) for x in graph.results]


def _renewed(values: Sequence[Value], prefix: str = "") -> list[Value]:
    return [Value(x, prefix + x.name) for x in values]


def _like(rewriter: Rewriter, values: Sequence[Value], specs: Sequence[Shaped]) -> list[Value]:
    """The values, as Python scalars just where the specs are."""
    return [
        x if x.weak == spec.weak else rewriter.emit(item_op, x) if spec.weak else _strong(rewriter, x)
        for x, spec in zip(values, specs, strict=True)
    ]


def _strong(rewriter: Rewriter, value: Value) -> Any:
    return rewriter.emit(astype_op, value, dtype=value.dtype)


def _filled(rewriter: Rewriter, shape: Shape, scalar: np.generic) -> Value:
    return rewriter.emit(broadcast_op, scalar, shape=shape) if shape else Constant(scalar)


def _never_runs(*_: Any, **__: Any) -> NoReturn:
    raise AssertionError("a retired op has outlived the loading of its file")


def _retire(name: str, infer: Callable[..., Any], replace: Callable[[Rewriter, Node], Sequence[Value]]) -> None:
    RETIRED[name] = Retired(Op(name, _never_runs, infer=infer, multiple=True), last_version=1, replace=replace)


_retire("scan", _infer_scan, _replace_scan)
_retire("while", _infer_while, _replace_while)
_retire("while_backward", _infer_while_backward, _replace_while_backward)
