"""`vmap`: run a function of one example on a whole batch, op by op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, ParamSpec

from tracer.context import Attrs, Context, Handle, outlived
from tracer.errors import TracerError, TracerValueError
from tracer.functions.boundary import exported, number
from tracer.functions.foreign import accepts_foreign
from tracer.functions.routing.routing import route
from tracer.functions.wrappers import result_of
from tracer.graph import Graph
from tracer.interop import overrides
from tracer.op import Op
from tracer.ops.casts import cast, item_op, strong
from tracer.ops.families import batch_by_loop, batch_elementwise
from tracer.ops.shapes import Batched, broadcast, move_axis
from tracer.spec import Array, Shaped, is_weak, result_type, shape_of, shaped
from tracer.tensor import Tensor, current, detach
from tracer.values import trees
from tracer.values.sizes import unify

P = ParamSpec("P")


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
        if any(isinstance(attr, Graph) for attr in attrs.values()):
            return tuple(map(self.wrap, result, (spec.weak for spec in op.infer(*map(shaped, args), **attrs))))
        return tuple(map(self.wrap, result))

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        raise TracerError(
            f"under vmap this has a value for each example, but {escape or 'Python'} needs a single one.",
            "Branch with tracer.cond or np.where, and loop with tracer.while_loop.",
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


def _is_axis(axis: Any, array: Array) -> bool:
    return isinstance(axis, Integral) and -len(shape_of(array)) <= int(axis) < len(shape_of(array))


def leading(leaves: Sequence[Any], axes: Sequence[int | None], size: Any, transform: str) -> tuple[list[Any], Any]:
    """The leaves with their mapped axes moved to the front, and the length that those axes share."""
    moved = []
    for leaf, axis in zip(leaves, axes, strict=True):
        if axis is not None:
            leaf = number(leaf, f"an argument of {transform}")
            if not _is_axis(axis, leaf):
                raise TracerValueError(
                    f"{transform} cannot map axis {axis!r} of an argument of shape {shape_of(leaf)}.",
                    "Put None in in_axes for an argument that every example shares.",
                )
            size = leaf.shape[axis] if size is None else size
            if not unify(size, leaf.shape[axis]):
                raise TracerValueError(
                    f"{transform} got mapped axes of different lengths: {size} and {leaf.shape[axis]}."
                )
            leaf = move_axis(leaf, axis, 0)
        moved.append(leaf)
    if size is None:
        raise TracerValueError(f"{transform} has no axis to map.", "Give at least one argument an entry in in_axes.")
    return moved, size


def vmap(
    fun: Callable[P, Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[P, Any]:
    """Make a function that applies `fun` along an axis of its arguments, without a Python loop.

    Parameters
    ----------
    fun : callable
    in_axes : int, None or a pytree prefix of the positional arguments
        The axis to map in each. `None` gives every example the whole argument.
        Keyword arguments are mapped along their first axis.
    out_axes : int, None or a pytree prefix of the result
        Where the mapped axis goes. `None` is for a result that all examples share.
    axis_size : int, optional
        The number of examples, if no argument is mapped.
    """
    prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @result_of(vmap, fun, prefix, out_axes, axis_size=axis_size)
    @accepts_foreign()
    def mapped(*args: P.args, **kwargs: P.kwargs) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        axes = trees.spread(prefix, args, "to match in_axes, the arguments") + [0] * len(trees.leaves(kwargs))
        batches, size = leading(leaves, axes, axis_size, "vmap")
        with BatchContext(size) as context:
            inputs = [x if axis is None else context.wrap(x) for x, axis in zip(batches, axes, strict=True)]
            versions = [getattr(x, "_spec", None) for x in inputs]
            examples, named = structure.unflatten(inputs)
            result = route(fun)(*examples, **named)
            outputs, out_structure = trees.flatten(result)
            places = trees.spread(out_axes, result, "to match out_axes, the result")
            results = [_placed(context, output, place) for output, place in zip(outputs, places, strict=True)]
            for leaf, axis, tensor, version in zip(leaves, axes, inputs, versions, strict=True):
                if axis is not None and tensor._spec is not version:
                    overrides.write(leaf, ..., move_axis(context.unwrap(tensor), 0, axis))
        return out_structure.unflatten(exported(results, held=list(map(detach, leaves))))

    return mapped


def _placed(context: BatchContext, output: Any, axis: int | None) -> Array:
    if axis is not None:
        return move_axis(context.unwrap(number(output, "a result of vmap")), 0, axis)
    if context.owns(current(output)):
        raise TracerValueError("out_axes is None for a result that differs between the examples.")
    return output
