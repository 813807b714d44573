"""The context that applies each op's batching rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracer.context import Attrs, Context, Handle, outlived
from tracer.errors import TracerError, library_caller
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.casts import cast, item_op, strong
from tracer.ops.primitives.families import batch_by_loop, batch_elementwise
from tracer.ops.primitives.shapes import Batched, broadcast
from tracer.spec import Array, Shaped, is_weak, result_type, shape_of, shaped
from tracer.tensor import Tensor, current, detach


class PartlyBatched(NamedTuple):
    """What a batching rule may give, if some results are the same for every example."""

    values: Sequence[Array]
    batched: Sequence[bool]


class BatchContext(Context):
    """Each of its tensors looks like one example, and holds them all along a leading axis."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = size

    def wrap(self, batch: Array, weak: bool = False) -> Tensor:
        return Tensor(self, detach(batch), Shaped(batch.shape[1:], batch.dtype, weak))

    def unwrap(self, value: Array) -> Array:
        """The whole batch of a value, which is repeated if it is the same for every example."""
        value = current(value)
        return value._data if self.owns(value) else broadcast(strong(detach(value)), (self.size, *shape_of(value)))

    def process(self, op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
        batched = tuple(map(self.owns, args))
        values = [arg._data if has else arg for arg, has in zip(args, batched, strict=True)]
        weak = False
        if op.batch is batch_elementwise and any(has and arg.weak for arg, has in zip(args, batched, strict=True)):
            # A batch of Python scalars is an array, which must still yield to the dtypes that it meets.
            dtype = result_type(*args)
            values = [cast(x, dtype) if is_weak(arg) else x for x, arg in zip(values, args, strict=True)]
            weak = not op.multiple and op.infer(*map(shaped, args), **attrs).weak
        result = (op.batch or batch_by_loop)(op, batched, *values, **attrs)
        if not op.multiple:
            return self.wrap(result, weak or op is item_op)
        if type(result) is PartlyBatched:
            triples = zip(*result, op.infer(*map(shaped, args), **attrs), strict=True)
            return tuple(self.wrap(x, spec.weak) if has else x for x, has, spec in triples)
        if any(isinstance(attr, Graph) for attr in attrs.values()):
            return tuple(map(self.wrap, result, (spec.weak for spec in op.infer(*map(shaped, args), **attrs))))
        return tuple(map(self.wrap, result))

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        escape = escape or library_caller()
        raise TracerError(
            f"under vmap this has a value for each example, but {escape or 'Python'} needs a single one.",
            "Make a function around it an op with tracer.define_op, which vmap calls once for each example."
            if escape
            else "Branch with tracer.cond or np.where, and loop with tracer.while_loop.",
        )

    def release(self, tensor: Handle) -> Array:
        raise outlived("a vmap")


def map_flat(
    function: Callable[..., Sequence[Array]], args: Sequence[Array], batched: Batched, mapped: Batched | None = None
) -> list[Array]:
    """`vmap` over the leading axis of the `batched` args, for a function of flat lists.
    Every result gets that axis, or just the `mapped` ones."""
    with BatchContext(args[list(batched).index(True)].shape[0]) as context:
        results = function(*(context.wrap(x) if has else x for x, has in zip(args, batched, strict=True)))
        return [context.unwrap(x) if mapped is None or mapped[i] else x for i, x in enumerate(results)]
