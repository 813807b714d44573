"""Reverse-mode derivatives: `grad`, `value_and_grad`, `vjp` and `Tape`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Self

import numpy as np

from tracer.errors import TracerError, TracerTypeError, TracerValueError
from tracer.functions.boundary import checked_callable, differentiable, exported_tree, split_aux
from tracer.functions.calling.callbacks import (
    in_class_of,
    output_of,
    primal_of,
    returned_as,
    route_body,
    with_arguments,
)
from tracer.functions.calling.foreign import accepts_foreign
from tracer.functions.calling.wrappers import entry_point, passing_arguments_on, result_of
from tracer.functions.state.scope import scoped
from tracer.grads.cotangents import conjugated, split
from tracer.grads.families import Slot
from tracer.grads.tape import TapeContext
from tracer.ops.primitives.casts import cast, exported, number, stop_gradient_op
from tracer.ops.primitives.shapes import zeros_for
from tracer.spec import Array, shaped
from tracer.tensor import Tensor, detach
from tracer.values import trees
from tracer.values.strictness import lenient

P = ParamSpec("P")


class Recording:
    """One run of a function of a pytree, on a tape."""

    def __init__(self, function: Callable[[Any], Any], primal: Any, has_aux: bool, keep_all: bool = False) -> None:
        leaves, self.in_structure = trees.flatten(primal)
        with scoped(), TapeContext(keep_all) as self.tape:
            inputs = [self.tape.follow(primal_of(leaf, "an argument")) for leaf in leaves]
            self.slots: list[Slot] = [tensor._spec for tensor in inputs]
            result, self.aux = split_aux(
                function(self.in_structure.unflatten(map(in_class_of, leaves, inputs))), has_aux
            )
            self._leaves, self.out_structure = trees.flatten(result)
            self.outputs = list(map(output_of, self._leaves))
            is_flat = not any(map(self.tape.owns, self.outputs))
        self.tape.searches.warn_if_any(is_flat)

    def result(self) -> Any:
        values = list(map(detach, self.outputs))
        return self.out_structure.unflatten(map(returned_as, self._leaves, exported(values, held=values)))

    def gradient(self, cotangents: Sequence[Array], keep: bool) -> Any:
        return self.in_structure.unflatten(pull_back(self.tape, self.outputs, cotangents, self.slots, keep))


def pull_back(
    tape: TapeContext, outputs: Sequence[Array], cotangents: Sequence[Array], slots: Sequence[Slot], keep: bool
) -> list[Array]:
    """The public form of the backward pass: conjugated, dense, and the caller's to keep."""
    seeds = [conjugated(cotangent) for cotangent in cotangents]
    pulled = tape.backward(outputs, seeds, slots, keep)
    gradients = (
        zeros_for(slot) if c is None else conjugated(split(c)[0]) for c, slot in zip(pulled, slots, strict=True)
    )
    return exported((g[()] if type(g) is np.ndarray and not g.shape else g for g in gradients), held=seeds)


def matching(given: Any, structure: trees.Structure, likes: Sequence[Array], what: str) -> list[Array]:
    """The leaves of a tangent or a cotangent, checked against their primals and cast to their dtypes."""
    results: list[Array] = []
    for leaf, like in zip(trees.flatten_like(structure, given, what), map(shaped, likes), strict=True):
        if like.dtype.kind not in "fc" or leaf is None:
            results.append(None)
            continue
        value = number(np.stack(leaf) if isinstance(leaf, list | tuple) and leaf else leaf, what)
        if shaped(value).shape != like.shape:
            raise TracerValueError(f"{what} has shape {shaped(value).shape}, but should have shape {like.shape}.")
        if shaped(value).dtype.kind == "c" and like.dtype.kind != "c":
            raise TracerTypeError(f"{what} is complex, but belongs to a value of dtype {like.dtype}.")
        results.append(cast(value, like.dtype))
    return results


def unit_cotangent(recording: Recording, holomorphic: bool) -> Array:
    spec = shaped(recording.outputs[0]) if recording.out_structure.is_leaf() else None
    if spec is None or spec.shape:
        found = f"an array of shape {spec.shape}" if spec else trees.outline(recording.out_structure)
        raise TracerTypeError(
            f"a gradient needs a scalar result, but the function returned {found}.",
            "Reduce it with np.sum or np.mean, pass has_aux=True for a pair, or use tracer.jacobian.",
        )
    if spec.dtype.kind == "b":
        raise TracerTypeError(
            "a gradient needs a number, but the function returned a boolean.",
            "Return the quantity that is compared, or pass the boolean along with has_aux=True.",
        )
    if spec.dtype.kind == "c" and not holomorphic:
        raise TracerTypeError(
            "a gradient needs a real result, but the function returned a complex one.",
            "Take its real part or its modulus, or pass holomorphic=True.",
        )
    return spec.dtype.type(1)


def value_and_grad(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, tuple[Any, Any]]:
    """Make a function that returns both the value of `fun` and its gradient.

    Parameters
    ----------
    fun : callable
        Returns a real scalar.
    argnums : int or sequence of int
        The positional arguments to differentiate, each a pytree of floating-point or complex values.
    has_aux : bool
        `fun` returns `(scalar, aux)`, and the new function `((scalar, aux), gradient)`.
    holomorphic : bool
        Allow a complex result. The gradient is then the conjugate of the complex derivative.

    Returns
    -------
    callable
        Its gradient has the structure, shapes and dtypes of the differentiated arguments.
    """

    @passing_arguments_on
    @result_of(value_and_grad, fun, argnums, has_aux, holomorphic)
    @accepts_foreign()
    def value_and_gradient(*args: P.args, **kwargs: P.kwargs) -> tuple[Any, Any]:
        recording = Recording(*with_arguments(route_body(fun), args, kwargs, argnums), has_aux)
        seed = unit_cotangent(recording, holomorphic)
        value = recording.result()
        gradient = recording.gradient([seed], keep=False)
        return ((value, exported_tree(recording.aux)) if has_aux else value), gradient

    return value_and_gradient


def grad(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """Make a function that returns the gradient of `fun`, or `(gradient, aux)` with `has_aux`.

    Parameters
    ----------
    fun, argnums, has_aux, holomorphic
        As for `value_and_grad`.
    """
    both = value_and_grad(checked_callable(fun, "grad"), argnums, has_aux, holomorphic)

    @passing_arguments_on
    @result_of(grad, fun, argnums, has_aux, holomorphic)
    def gradient(*args: P.args, **kwargs: P.kwargs) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


@entry_point
@accepts_foreign(after=1)
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Run `fun`, and make the function that pulls a cotangent of its result back to its arguments.

    Parameters
    ----------
    fun : callable
    *primals
        Its arguments, each a pytree of floating-point or complex values.
    has_aux : bool
        `fun` returns `(result, aux)`.

    Returns
    -------
    result, pullback[, aux]
        `pullback(cotangent)` gives a tuple with one cotangent for each primal, and may be called often.
    """
    routed = route_body(checked_callable(fun, "vjp"))
    recording = Recording(lambda args: routed(*args), primals, has_aux)

    @entry_point
    @accepts_foreign()
    def pullback(cotangent: Any) -> Any:
        seeds = matching(cotangent, recording.out_structure, recording.outputs, "the cotangent")
        return recording.gradient(seeds, keep=True)

    return recording.result(), pullback, *([exported_tree(recording.aux)] if has_aux else [])


@lenient
def stop_gradient(x: Any) -> Any:
    """The pytree `x`, as a constant to every derivative."""
    return trees.map_leaves(
        lambda leaf: exported([stop_gradient_op(leaf)], [detach(leaf)])[0] if type(leaf) is Tensor else leaf, x
    )


class Tape:
    """Records the ops on watched values within a `with` block, for gradients afterwards.

    Parameters
    ----------
    persistent : bool
        Allow `gradient` to be called more than once, by keeping the recorded values.

    Examples
    --------
    >>> with Tape() as tape:
    ...     x = tape.watch(np.array([1.0, 2.0]))
    ...     y = np.sum(x**2)
    >>> tape.gradient(y, x)
    array([2., 4.])
    """

    def __init__(self, persistent: bool = False) -> None:
        self.persistent = persistent
        self._context: TapeContext | None = None
        self._spent = False

    def __enter__(self) -> Self:
        if self._context is not None:
            raise TracerError("a Tape records one block.", "Make a new Tape.")
        self._context = TapeContext().__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._context is not None
        self._context.__exit__(kind, error, traceback)

    @lenient
    def watch(self, value: Any) -> Any:
        """Return a stand-in for the pytree `value`. Compute with the stand-in: an ndarray cannot be followed."""
        context = self._context
        if context is None or context.closed:
            raise TracerError("this Tape is not recording.", "Call watch inside `with tracer.Tape() as tape:`.")
        return trees.map_leaves(
            lambda leaf: leaf if context.owns(leaf) else context.follow(differentiable(leaf, "a watched value")), value
        )

    @lenient
    def gradient(self, target: Any, sources: Any, output_gradients: Any = None) -> Any:
        """The gradient of `target` with respect to the pytree `sources`.

        Parameters
        ----------
        target
            A real scalar, or any pytree if `output_gradients` is given.
        sources
            What `watch` returned, or values computed from that.
        output_gradients
            The cotangent of `target`.
        """
        context = self._context
        if self._spent:
            raise TracerError("this Tape has already given its gradient.", "Make it with Tape(persistent=True).")
        inputs, structure = trees.flatten(sources)
        if context is None or not all(map(context.owns, inputs)):
            raise TracerError(
                "a source of the gradient is not on this Tape.", "Use what watch returns: `x = tape.watch(x)`."
            )
        outputs, out_structure = trees.flatten(target)
        if output_gradients is not None:
            seeds = matching(output_gradients, out_structure, outputs, "the output gradient")
        elif len(outputs) == 1 and not shaped(outputs[0]).shape and shaped(outputs[0]).dtype.kind != "c":
            seeds = [shaped(outputs[0]).dtype.type(1)]
        else:
            raise TracerTypeError("the target is not a real scalar.", "Reduce it, or pass output_gradients.")
        if not any(map(context.owns, outputs)):
            raise TracerError(
                "the target was not computed on this Tape, so its gradient is unknown.",
                "Compute it inside the `with` block, from what watch returns.",
            )
        self._spent = not self.persistent
        return structure.unflatten(pull_back(context, outputs, seeds, [x._spec for x in inputs], self.persistent))
