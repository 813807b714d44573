"""A ufunc of SciPy's that has no formula here is a call of its own inner loop."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracer.engines.native.host import ufunc_loop
from tracer.engines.native.ir import Apply, Extern, UfuncLoop, real_dtype
from tracer.engines.native.lowering.arrays import Point
from tracer.engines.native.lowering.elementwise import loop_dtypes, mapped, promoted
from tracer.engines.native.lowering.scalars import Complex, Scalar, parts
from tracer.engines.native.lowering.scope import OTHER_UFUNCS, Scope, lowers
from tracer.graph import Node

_COST = 24


def _loop_for(node: Node) -> UfuncLoop | None:
    ufunc = getattr(node.op.kernel, "ufunc", None)  # the ops of optional libraries import theirs on first use
    if ufunc is None or node.attrs:
        return None
    loop = ufunc_loop(ufunc, tuple(loop_dtypes(node.op, node.inputs, node.outputs[0])))
    return loop if loop and loop.outputs == tuple(value.dtype for value in node.outputs) else None


def _results(node: Node, loop: UfuncLoop, elements: Sequence[Scalar]) -> list[Scalar]:
    inputs = (promoted(*each, exactly=False) for each in zip(elements, node.inputs, loop.inputs, strict=True))
    operands = tuple(part for x in inputs for part in parts(x))
    results, count = [], 0
    for dtype in loop.outputs:
        numbers = range(count, count := count + 1 + (dtype.kind == "c"))
        found = [Apply(Extern(node.op.name, loop=loop, part=n), operands, real_dtype(dtype)) for n in numbers]
        results.append(Complex(*found) if dtype.kind == "c" else found[0])
    return results


@lowers(OTHER_UFUNCS, lambda node: _loop_for(node) is not None, ragged=True)
def _call_loop(scope: Scope, node: Node) -> Any:
    loop, shape = _loop_for(node), node.outputs[0].shape
    assert loop is not None
    operands, results = (
        [scope.broadcast(value, shape) for value in node.inputs],
        functools.partial(_results, node, loop),
    )
    if not node.op.multiple:
        return mapped(lambda *elements: results(elements)[0], operands, loop.outputs[0], _COST)
    targets = [scope.new(shape, dtype) for dtype in loop.outputs]

    def store_all(point: Point) -> None:  # side by side, so that they share one call
        for target, result in zip(targets, results([array.at(point) for array in operands]), strict=True):
            scope.store(target, point, result)

    scope.each(shape, store_all)
    return targets
