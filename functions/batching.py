"""`vmap`: run a function of one example on a whole batch, op by op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, ParamSpec

from tracer.errors import TracerValueError
from tracer.functions.calling.callbacks import in_class_of, route_body
from tracer.functions.calling.foreign import accepts_foreign
from tracer.functions.calling.wrappers import result_of
from tracer.functions.state.scope import scoped
from tracer.interop import overrides
from tracer.ops.primitives.batching import BatchContext
from tracer.ops.primitives.casts import exported, number
from tracer.ops.primitives.shapes import move_axis
from tracer.spec import Array, shape_of
from tracer.tensor import current, detach
from tracer.values import trees
from tracer.values.sizes import unify

P = ParamSpec("P")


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
        with scoped(), BatchContext(size) as context:
            inputs = [x if axis is None else context.wrap(x) for x, axis in zip(batches, axes, strict=True)]
            versions = [getattr(x, "_spec", None) for x in inputs]
            examples, named = structure.unflatten(
                [x if x is leaf else in_class_of(leaf, x) for leaf, x in zip(leaves, inputs, strict=True)]
            )
            result = route_body(fun)(*examples, **named)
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
