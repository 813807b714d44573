"""Gradients of sorting and partitioning. Equal elements keep their order, so each has one place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.families import Structural
from tracer.grads.registry import define
from tracer.op import Op
from tracer.ops.primitives.sorting import picked, ranks, stable_order
from tracer.spec import Array


def _moved(values: Array, source: Array | None, target: Array | None, axis: int) -> Array:
    """`values`, moved as the elements of `source` move to make `target`. `None` stands for ascending order."""
    if source is not None:
        values = picked(values, stable_order(source, axis), axis)
    return values if target is None else picked(values, ranks(stable_order(target, axis), axis), axis)


def _arrangement(out: Array, attrs: Attrs) -> Array | None:
    return out if "kth" in attrs or "descending" in attrs else None


class _Permuting(Structural):
    """The op only moves elements, so it passes masks on; but their values decide where they go."""

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        return _moved(tangents[0], inputs[0], _arrangement(out, attrs), attrs["axis"])


for _name in ("sort", "partition"):
    define(_name, _Permuting(lambda g, out, x, **attrs: _moved(g, _arrangement(out, attrs), x, attrs["axis"])))
