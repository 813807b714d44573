"""Whole Jacobians and Hessians, from one run of the function and one batched pass over its tape."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from tracer.errors import TracerTypeError
from tracer.functions.boundary import checked_callable, exported_tree
from tracer.functions.calling.callbacks import route_body, with_arguments
from tracer.functions.calling.foreign import accepts_foreign
from tracer.functions.calling.wrappers import passing_arguments_on, result_of
from tracer.functions.derivatives.reverse import Recording, pull_back
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast, exported
from tracer.ops.primitives.indexing import iota
from tracer.ops.primitives.shapes import filled, move_axis, reshape
from tracer.spec import Array, Shaped, is_inexact, shaped
from tracer.values.sizes import is_symbolic

P = ParamSpec("P")


def _spans(specs: Sequence[Shaped]) -> list[slice]:
    """Where each array lies when all are flattened into one vector."""
    ends = itertools.accumulate((spec.size for spec in specs), initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(ends)]


def _on_basis(linear: Callable[..., Sequence[Array]], specs: Sequence[Shaped]) -> list[Array]:
    """A linear map of arrays like `specs`, applied to every unit vector. Results have that axis first."""
    count = sum(spec.size for spec in specs)
    basis = [
        reshape(cast(iota(count)[:, None] == iota(spec.size) + span.start, spec.dtype), (count, *spec.shape))
        for spec, span in zip(specs, _spans(specs), strict=True)
    ]
    if count == 1:
        return [reshape(row, (1, *row.shape)) for row in linear(*(vectors[0] for vectors in basis))]
    return map_flat(linear, basis, [True] * len(basis))


def _by_rows(recording: Recording, outputs: Sequence[Shaped]) -> list[list[Array]]:
    rows = _on_basis(lambda *g: pull_back(recording.tape, recording.outputs, g, recording.slots, False), outputs)
    return [[part[span] for part in rows] for span in _spans(outputs)]


def _no_slope(output: Shaped) -> Array:
    return filled(output.shape, 0, output.dtype if is_inexact(output.dtype) else float)


def _by_columns(recording: Recording, outputs: Sequence[Shaped]) -> list[list[Array]]:
    def push(*tangents: Array) -> list[Array]:
        pushed = recording.tape.forward(recording.slots, tangents, recording.outputs)
        return [_no_slope(spec) if t is None else t for t, spec in zip(pushed, outputs, strict=True)]

    columns = _on_basis(push, recording.slots)
    return [[move_axis(part[span], 0, -1) for span in _spans(recording.slots)] for part in columns]


def _is_forward(inputs: Sequence[Shaped], outputs: Sequence[Shaped], holomorphic: bool) -> bool:
    complex_in, complex_out = (any(spec.dtype.kind == "c" for spec in side) for side in (inputs, outputs))
    if complex_in and complex_out and not holomorphic:
        raise TracerTypeError(
            "a function from complex to complex has a Jacobian only if it is holomorphic.",
            "Pass holomorphic=True, or split real and imaginary parts.",
        )
    if complex_in or complex_out:
        return complex_out
    rows, columns = (sum(spec.size for spec in side) for side in (outputs, inputs))
    if is_symbolic((rows, columns)):  # an unknown size is taken to be large
        return is_symbolic((rows,))
    return rows >= columns > 0 and rows > 1


def jacobian(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """Make a function that returns the Jacobian of `fun`, in forward mode unless it has fewer rows than columns.

    For each leaf of the result there is a pytree like the differentiated arguments, whose leaves have
    shape `(*result.shape, *argument.shape)`.

    Parameters
    ----------
    fun, argnums, has_aux, holomorphic
        As for `value_and_grad`, but `fun` may return any pytree of arrays.
    """

    @passing_arguments_on
    @result_of(jacobian, fun, argnums, has_aux, holomorphic)
    @accepts_foreign()
    def matrix(*args: P.args, **kwargs: P.kwargs) -> Any:
        recording = Recording(*with_arguments(route_body(fun), args, kwargs, argnums), has_aux, keep_all=True)
        inputs, outputs = recording.slots, list(map(shaped, recording.outputs))
        mode = _by_columns if _is_forward(inputs, outputs, holomorphic) else _by_rows
        result = recording.out_structure.unflatten(
            recording.in_structure.unflatten(
                exported(reshape(block, (*out.shape, *x.shape))[()] for block, x in zip(row, inputs, strict=True))
            )
            for row, out in zip(mode(recording, outputs) if outputs else [], outputs, strict=True)
        )
        return (result, exported_tree(recording.aux)) if has_aux else result

    return matrix


def hessian(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """Make a function that returns the Hessian of `fun`: the Jacobian of its Jacobian.

    Parameters
    ----------
    fun, argnums, has_aux, holomorphic
        As for `value_and_grad`, but `fun` may return any pytree of arrays.
    """
    first = jacobian(checked_callable(fun, "hessian"), argnums, has_aux, holomorphic)
    return jacobian(first, argnums, has_aux, holomorphic)
