"""`measure`: the op that gives a symbolic size its value, for the rest of one trip of a loop."""

from __future__ import annotations

from typing import Any

from tracer.engines.numpy.lengths import LENGTHS
from tracer.errors import TracerError
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.spec import Array, Shaped
from tracer.values.sizes import Size, bound_on


def _measure(length: Array, *, size: Size) -> tuple[()]:
    name = str(size.symbol)
    if not 0 <= length <= (bound_on(name) or 0):
        raise ValueError(f"a length of {length} is out of the range of its size")
    vars(LENGTHS)[name] = int(length)
    return ()


def _infer(length: Shaped, *, size: Size) -> tuple[()]:
    if length.shape or length.dtype != int or type(size) is not Size or bound_on(str(size.symbol)) is None:
        raise TypeError("it takes an int, and a size that is measured")
    return ()


def _batch(op: Op, *_: Any, **__: Any) -> None:
    raise TracerError(
        "under vmap, this slice has another length for each example.", "Select with np.where in its place."
    )


measure_op = primitive("measure", _measure, infer=_infer, batch=_batch, multiple=True, raises=True)
