"""Whole Jacobians and Hessians, from one run of the function and one batched pass over its tape."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from tracer.context import active
from tracer.errors import TracerTypeError, TracerValueError
from tracer.functions.boundary import checked_callable, exported_tree
from tracer.functions.cache.function import Function
from tracer.functions.calling.callbacks import route_body, with_arguments
from tracer.functions.calling.foreign import accepts_foreign
from tracer.functions.calling.wrappers import passing_arguments_on, result_of
from tracer.functions.derivatives.reverse import Recording, pull_back
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast, exported
from tracer.ops.primitives.indexing import iota, traced_iota
from tracer.ops.primitives.shapes import filled, move_axis, reshape
from tracer.settings import MACHINE_MEMORY
from tracer.spec import Array, Shaped, is_inexact, shaped
from tracer.values.sizes import is_symbolic

P = ParamSpec("P")

_AT_ONCE, _MOST_BLOCKS = 1 << 19, 32
"""A larger matrix is made in blocks, so that each value on the way is not as large as the whole."""


def _spans(specs: Sequence[Shaped]) -> list[slice]:
    """Where each array lies when all are flattened into one vector."""
    ends = itertools.accumulate((spec.size for spec in specs), initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(ends)]


def _on_basis(linear: Callable[..., Sequence[Array]], specs: Sequence[Shaped], others: Sequence[Shaped]) -> list[Array]:
    """A linear map from arrays like `specs` to `others`, on every unit vector. Results have that axis first."""
    count = sum(spec.size for spec in specs)

    def on_some(numbers: Array) -> list[Array]:
        basis = [
            reshape(cast(numbers[:, None] == iota(x.size) + span.start, x.dtype), (*numbers.shape, *x.shape))
            for x, span in zip(specs, _spans(specs), strict=True)
        ]
        if numbers.shape == (1,):
            return [reshape(row, (1, *row.shape)) for row in linear(*(vectors[0] for vectors in basis))]
        return map_flat(linear, basis, [True] * len(basis))

    size = count * max(count, sum(x.size for x in others)) if not is_symbolic((count, *(x.size for x in others))) else 0
    if size <= _AT_ONCE:
        return on_some(iota(count))
    numbers = traced_iota(count)
    step = -(-count // min(-(-size // _AT_ONCE), _MOST_BLOCKS))
    blocks = [on_some(numbers[start : start + step]) for start in range(0, count, step)]
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


def _by_rows(recording: Recording, outputs: Sequence[Shaped]) -> list[list[Array]]:
    tape, slots = recording.tape, recording.slots
    rows = _on_basis(lambda *g: pull_back(tape, recording.outputs, g, slots, keep=True), outputs, slots)
    return [[part[span] for part in rows] for span in _spans(outputs)]


def _no_slope(output: Shaped) -> Array:
    return filled(output.shape, 0, output.dtype if is_inexact(output.dtype) else float)


def _by_columns(recording: Recording, outputs: Sequence[Shaped]) -> list[list[Array]]:
    def push(*tangents: Array) -> list[Array]:
        pushed = recording.tape.forward(recording.slots, tangents, recording.outputs)
        return [_no_slope(spec) if t is None else t for t, spec in zip(pushed, outputs, strict=True)]

    columns = _on_basis(push, recording.slots, outputs)
    return [[move_axis(part[span], 0, -1) for span in _spans(recording.slots)] for part in columns]


def _mode_for_complex(inputs: Sequence[Shaped], outputs: Sequence[Shaped], holomorphic: bool) -> bool | None:
    """Whether it has to be forward, if any number is complex."""
    complex_in, complex_out = (any(spec.dtype.kind == "c" for spec in side) for side in (inputs, outputs))
    if complex_in and complex_out and not holomorphic:
        raise TracerTypeError(
            "a function from complex to complex has a Jacobian only if it is holomorphic.",
            "Pass holomorphic=True, or split real and imaginary parts.",
        )
    return complex_out if complex_in or complex_out else None


def _dense(recording: Recording, outputs: Sequence[Shaped], is_forward: bool | None) -> Any:
    inputs = recording.slots
    rows, columns = (sum(spec.size for spec in side) for side in (outputs, inputs))
    if is_symbolic((rows, columns)):  # an unknown size is taken to be large
        prefers_forward = is_symbolic((rows,))
    else:
        prefers_forward = rows >= columns > 0 and rows > 1
        # Its blocks take as much again.
        if 2 * (size := rows * columns * max((x.dtype.itemsize for x in inputs), default=0)) > MACHINE_MEMORY:
            raise TracerValueError(
                f"a dense Jacobian of {rows:,} by {columns:,} takes {size / 1e9:,.0f} GB, too much for this machine.",
                "Pass sparse=True if most of it is zero, or use products: tracer.jvp and tracer.vjp.",
            )
    mode = _by_columns if (prefers_forward if is_forward is None else is_forward) else _by_rows
    return recording.out_structure.unflatten(
        recording.in_structure.unflatten(
            exported(reshape(block, (*out.shape, *x.shape))[()] for block, x in zip(row, inputs, strict=True))
        )
        for row, out in zip(mode(recording, outputs) if outputs else [], outputs, strict=True)
    )


def _sparse() -> Any:
    return importlib.import_module("tracer.functions.derivatives.sparse_jacobians")  # few programs need it


def _compiled_if_alone(matrix: Callable[P, Any]) -> Callable[P, Any]:
    """A pattern is worth keeping, and a trace knows for how long it holds."""
    traced = Function(matrix)
    return functools.wraps(matrix)(lambda *args, **kwargs: (matrix if active.get() else traced)(*args, **kwargs))


def jacobian(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    sparse: bool = False,
) -> Callable[P, Any]:
    """Make a function that returns the Jacobian of `fun`, in forward mode unless it has fewer rows than columns.

    For each leaf of the result there is a pytree like the differentiated arguments, whose leaves have
    shape `(*result.shape, *argument.shape)`.

    Parameters
    ----------
    fun, argnums, has_aux, holomorphic
        As for `value_and_grad`, but `fun` may return any pytree of arrays.
    sparse : bool
        Return one `scipy.sparse.csr_array` instead, with a row for each element of the result and a column for each
        element of the arguments, leaf after leaf. Its pattern is found from the program, and is kept between calls as
        by `function`.
    """
    options = fun, argnums, has_aux, holomorphic, sparse

    @passing_arguments_on
    @result_of(jacobian, *options)
    @accepts_foreign()
    def matrix(*args: P.args, **kwargs: P.kwargs) -> Any:
        recording = Recording(*with_arguments(route_body(fun), args, kwargs, argnums), has_aux, keep_all=True)
        outputs = list(map(shaped, recording.outputs))
        is_forward = _mode_for_complex(recording.slots, outputs, holomorphic)
        if sparse:
            return _sparse().sparse_jacobian(recording, has_aux, is_forward)
        result = _dense(recording, outputs, is_forward)
        return (result, exported_tree(recording.aux)) if has_aux else result

    return passing_arguments_on(result_of(jacobian, *options)(_compiled_if_alone(matrix))) if sparse else matrix


def hessian(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    sparse: bool = False,
) -> Callable[P, Any]:
    """Make a function that returns the Hessian of `fun`: the Jacobian of its Jacobian.

    Parameters
    ----------
    fun, argnums, has_aux, holomorphic
        As for `value_and_grad`, but `fun` may return any pytree of arrays.
    sparse : bool
        As for `jacobian`. Then `fun` must return a real scalar.
    """
    if not sparse:
        first = jacobian(checked_callable(fun, "hessian"), argnums, has_aux, holomorphic)
        return jacobian(first, argnums, has_aux, holomorphic)
    described = result_of(hessian, fun, argnums, has_aux, holomorphic, sparse)

    @passing_arguments_on
    @described
    @accepts_foreign()
    def matrix(*args: P.args, **kwargs: P.kwargs) -> Any:
        return _sparse().sparse_hessian(*with_arguments(route_body(fun), args, kwargs, argnums), has_aux)

    return passing_arguments_on(described(_compiled_if_alone(matrix)))
