"""Ufuncs: the keywords that they all take, and their methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tracer.interop.overrides import implements, store, write
from tracer.op import Op
from tracer.ops.numpy.reductions import reduce
from tracer.ops.primitives.casts import asarray, cast, known, operand, strong
from tracer.ops.primitives.elementwise import UFUNC_PATHS, call_ufunc, frexp_op, keep_op, select
from tracer.ops.primitives.families import probe
from tracer.ops.primitives.indexing import iota
from tracer.ops.primitives.reductions import all_op, any_op, max_op, min_op, prod_op, sum_op
from tracer.ops.primitives.scans import cummax_op, cummin_op, cumprod_op, cumsum_op, merged_last
from tracer.ops.primitives.shapes import (
    all_axes,
    broadcast,
    filled,
    flattened,
    move_axis,
    reduced_shape,
    reshape,
    with_trailing_axes,
)
from tracer.ops.primitives.sorting import insertion_points, stable_order
from tracer.ops.primitives.validity import as_indices, insist
from tracer.ops.tensor.subscripts import add_at, getitem, set_at
from tracer.spec import PYTHON_TYPES, Array, shaped
from tracer.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def implements_ufunc(path: str) -> Callable[[F], F]:
    """Register a function of operands as the traced form of the ufunc with this dotted name."""
    module, _, name = path.rpartition(".")

    def register(compute: F) -> F:
        @implements(path, view=True)
        def form(*args: Any, out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind") -> Any:
            ufunc = getattr(sys.modules[module], name)
            inputs = [operand(x) for x in args[: ufunc.nin]]
            if dtype is not None or casting != "same_kind":
                inputs = _in_dtype(ufunc, inputs, dtype, casting)
            results = compute(*inputs)
            targets = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,) * ufunc.nout)
            stored = tuple(
                _deliver(result, target, where, casting)
                for result, target in zip(results if ufunc.nout > 1 else (results,), targets, strict=True)
            )
            return stored if ufunc.nout > 1 else stored[0]

        return compute

    return register


def _in_dtype(ufunc: np.ufunc, inputs: list[Array], dtype: Any, casting: Any) -> list[Array]:
    kinds = [PYTHON_TYPES[s.dtype.kind] if s.weak and s.dtype != bool else s.dtype for s in map(shaped, inputs)]
    signature: Any = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature, casting=casting)
    return list(map(cast, inputs, loop))


def _deliver(result: Array, target: Array, where: Any, casting: Any) -> Array:
    if where is not True:
        # Without `out`, NumPy leaves the other elements uninitialised, so zero is as right as anything.
        chosen = (
            result
            if target is None or not np.can_cast(result.dtype, target.dtype, casting)
            else cast(result, target.dtype)
        )
        result = np.where(where, chosen, result.dtype.type(0) if target is None else target)
    return result if target is None else store(result, target, casting)


def _calling(op: Op) -> Callable[..., Any]:
    return lambda *args: call_ufunc(op, args)


for _path, _op in UFUNC_PATHS.items():
    implements_ufunc(_path)(_calling(_op))


implements_ufunc("numpy.frexp")(frexp_op)


@implements_ufunc("numpy.divmod")
def _divmod(x: Array, y: Array) -> tuple[Array, Array]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements_ufunc("numpy.modf")
def _modf(x: Array) -> tuple[Array, Array]:
    x = cast(x, np.modf(np.ones(1, strong(x).dtype))[0].dtype)
    sign = np.copysign(1, x)  # which a fraction of zero keeps too
    size = keep_op(x, ~np.isinf(x)) * sign
    return sign * (size - np.trunc(size)), np.trunc(x)


ASSOCIATIVE = frozenset(
    getattr(np, name)
    for name in """
    add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot gcd
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
    """.split()
)

Step = Callable[[Array, Array], Array]


def step_of(ufunc: np.ufunc) -> Step:
    """The ufunc as a step of a fold, which keeps the dtype of its running total."""

    def step(total: Array, x: Array) -> Array:
        x = cast(x, int) if ufunc is np.ldexp else x  # its exponent stays an integer
        result = ufunc(total, x) if ufunc.nin == 2 else ufunc(total)
        if ufunc in (np.logaddexp, np.logaddexp2):
            # Two empty terms have no gradient between them, which must not spoil that of the whole sum.
            result = select(result == -np.inf, -np.inf, result)
        return cast(result, total.dtype)

    return step


def fold(ufunc: np.ufunc, x: Array) -> Array:
    step = step_of(ufunc)
    while ufunc in ASSOCIATIVE and len(x) > 1:
        pairs = step(x[:-1:2], x[1::2])
        x = np.concatenate([pairs, x[-1:]]) if len(x) % 2 else pairs
    total = x[0]
    for i in range(1, len(x)):
        total = step(total, x[i])
    return total


def running_folds(ufunc: np.ufunc, x: Array) -> Array:
    step = step_of(ufunc)
    if ufunc not in ASSOCIATIVE and len(x):
        return np.stack(list(itertools.accumulate(x, step)))
    for shift in _powers_of_two(len(x) - 1):
        x = np.concatenate([x[:shift], step(x[:-shift], x[shift:])])
    return x


def fold_segments(step: Step, associative: bool, totals: Array, x: Array, starts: Array, lengths: Array) -> Array:
    """Fold `x[starts[i] : starts[i] + lengths[i]]` into each `totals[i]`."""
    if associative and known(lengths) is None:
        longest = len(x)
    else:
        longest = int(np.max(lengths, initial=0))

    def extended(where: Array, blocks: Array, places: Array) -> Array:
        more = getitem(blocks, np.minimum(places, len(blocks) - 1))
        return select(with_trailing_axes(where, x.ndim - 1), step(totals, more), totals)

    if not associative:
        for i in range(longest):
            totals = extended(i < lengths, x, starts + i)
        return totals
    # A segment is one block for each set bit of its length, and `blocks[i]` is the fold of `x[i : i + width]`.
    blocks = x
    for width in _powers_of_two(longest):
        if width > 1:
            blocks = step(blocks[: -width // 2], blocks[width // 2 :])
        totals = extended(lengths & width != 0, blocks, starts + lengths % width)
    return totals


def _powers_of_two(limit: int) -> list[int]:
    return [1 << bit for bit in range(max(limit, 0).bit_length())]


_REDUCTIONS = {
    np.add: sum_op,
    np.multiply: prod_op,
    np.maximum: max_op,
    np.minimum: min_op,
    np.logical_or: any_op,
    np.logical_and: all_op,
}
_SCANS = {
    np.add: cumsum_op,
    np.multiply: cumprod_op,
    np.maximum: cummax_op,
    np.minimum: cummin_op,
}


def _in_loop_dtype(method: Any, array: Any, **options: Any) -> Array:
    """The array in the dtype that a ufunc's method would give. NumPy raises here for a use that it refuses."""
    x = asarray(array)
    return cast(x, probe(method, (shaped(x),), options).dtype)


def _lanes(x: Array, axes: tuple[int, ...]) -> Array:
    return move_axis(merged_last(x, axes), -1, 0)


@implements("numpy.ufunc.reduce")
def _reduce(
    ufunc: Any,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    x = _in_loop_dtype(ufunc.reduce, array, axis=axis, dtype=dtype)
    if ufunc in _REDUCTIONS:
        return reduce(_REDUCTIONS[ufunc], ufunc, x, axis, x.dtype, keepdims, initial, where)
    axes = all_axes(axis, x.ndim) if x.ndim else ()
    lanes = _lanes(x, axes)
    identity = None if ufunc.identity is None else np.array(ufunc.identity).astype(x.dtype)
    first = identity if initial is None else cast(operand(initial), x.dtype)
    if first is None and (where is not True or lanes.shape[0] == 0):
        raise ValueError(
            f"reduction operation '{ufunc.__name__}' has no identity, so an empty array or a where mask needs 'initial'"
        )
    mask = None if where is True else _lanes(broadcast(asarray(where), x.shape), axes)
    if mask is not None and ufunc not in ASSOCIATIVE:
        total = broadcast(first, lanes.shape[1:])
        for lane, taken in zip(lanes, mask, strict=True):
            total = select(taken, step_of(ufunc)(total, lane), total)
    else:
        if mask is not None:  # those without an identity, such as fmax, can take `initial` again
            lanes = select(mask, lanes, first if identity is None else identity)
        total = fold(
            ufunc, lanes if first is None else np.concatenate([broadcast(first, (1, *lanes.shape[1:])), lanes])
        )
    return reshape(total, reduced_shape(x.shape, axes, keepdims))[()]


@implements("numpy.ufunc.accumulate")
def _accumulate(ufunc: Any, array: Any, /, axis: Any = 0, dtype: Any = None) -> Array:
    x = _in_loop_dtype(ufunc.accumulate, array, axis=axis, dtype=dtype)
    (axis,) = all_axes(axis, x.ndim)
    if ufunc in _SCANS:
        return cast(_SCANS[ufunc](x, axis=axis), x.dtype)
    return move_axis(running_folds(ufunc, move_axis(x, axis, 0)), 0, axis)


@implements("numpy.ufunc.reduceat")
def _reduceat(ufunc: Any, array: Any, /, indices: Any, axis: Any = 0, dtype: Any = None) -> Array:
    x = _in_loop_dtype(ufunc.reduceat, array, indices=[0], axis=axis, dtype=dtype)
    (axis,) = all_axes(axis, x.ndim)
    x, starts = move_axis(x, axis, 0), as_indices(indices)
    if starts.ndim != 1:
        raise ValueError(f"the indices of reduceat must have one dimension, not {starts.ndim}")
    insist(
        (starts >= 0) & (starts < len(x)), f"index out-of-bounds in {ufunc.__name__}.reduceat [0, {len(x)})", IndexError
    )
    lengths = np.diff(starts, append=len(x))
    if ufunc is np.add and known(lengths) is not None and starts.size and np.all(lengths > 0):
        owners = np.repeat(np.arange(starts.size), lengths)
        totals = add_at(filled((starts.size, *x.shape[1:]), 0, x.dtype), owners, x[int(starts[0]) :])
    else:
        rest = np.maximum(lengths - 1, 0)
        totals = fold_segments(step_of(ufunc), ufunc in ASSOCIATIVE, getitem(x, starts), x, starts + 1, rest)
    return move_axis(totals, 0, axis)


@implements("numpy.ufunc.outer", view=True)
def _outer(ufunc: Any, a: Any, b: Any, /, **options: Any) -> Array:
    if ufunc.nin != 2 or ufunc.signature is not None:
        raise ValueError("outer product only supported for binary elementwise functions")
    a, b = asarray(a), asarray(b)
    return ufunc(with_trailing_axes(a, b.ndim), b, **options)


def _applied_at(ufunc: Any, x: Array, indices: Any, values: Array, associative: bool) -> Array:
    """Group the updates by the element that they reach, and fold each group into it in order."""
    places = getitem(reshape(iota(x.size), x.shape), indices)
    order = stable_order(flattened(places))
    targets, values = (getitem(reshape(broadcast(v, places.shape), (places.size,)), order) for v in (places, values))
    starts = insertion_points(targets, targets, "left")
    lengths = insertion_points(targets, targets, "right") - starts
    flat = flattened(x)
    totals = fold_segments(step_of(ufunc), associative, getitem(flat, targets), values, starts, lengths)
    return reshape(set_at(flat, targets, totals), x.shape)


@implements("numpy.ufunc.at")
def _at(ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, Tensor | np.ndarray):
        raise TypeError("first operand must be array")
    operands = [asarray(a)] if b is None else [asarray(a), asarray(b)]
    probe(lambda x, *rest: ufunc.at(x, 0, *(v[0] for v in rest)), tuple(map(shaped, operands)), {}, rank=1)
    # NumPy casts back after every update. Updates can be combined first only if that merely rounds.
    x, dtype = operands[0], probe(ufunc, tuple(map(shaped, operands)), {}, rank=1).dtype
    rounds = dtype.kind == x.dtype.kind
    if rounds and ufunc is np.add:
        updated = add_at(x, indices, operands[1])
    elif rounds and ufunc is np.subtract:
        updated = add_at(x, indices, -cast(operands[1], dtype))
    else:
        associative = ufunc in ASSOCIATIVE and (dtype == x.dtype or (rounds and dtype.kind in "fc"))
        values = cast(operands[1], dtype) if associative else np.False_ if b is None else operands[1]
        updated = _applied_at(ufunc, x, indices, values, associative)
    write(a, ..., updated)
