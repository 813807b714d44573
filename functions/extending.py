"""Users' own ops and gradients: `define_op` and `register_gradient`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer import trees
from tracer.context import Attrs, dispatch
from tracer.errors import TracerError, TracerTypeError, TracerValueError
from tracer.functions.boundary import exported, name_of, number
from tracer.functions.capture.routing import route
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import GRADIENTS, define, replacements
from tracer.op import OPS, Op, op_named
from tracer.ops.casts import operand
from tracer.ops.families import batch_elementwise
from tracer.ops.reductions import reduce_to
from tracer.ops.shapes import zeros_for
from tracer.passes.common_subexpressions import key_of
from tracer.settings import config
from tracer.spec import PYTHON_TYPES, Array, Shaped, Spec, shaped
from tracer.tensor import detach, is_traced
from tracer.tracing import innermost_trace, stand_ins


class UserOp(Op):
    """An op around a user's function. Underneath, its result is always a flat tuple."""

    def __init__(self, name: str, function: Callable[..., Any], infer: Any, xla: Any, batch: Any) -> None:
        self.structure: trees.Structure | None = None
        self._function, self._infer = function, infer
        self._seen: dict[Any, tuple[Spec, ...]] = {}
        self.__doc__, self.__name__ = function.__doc__, name
        super().__init__(
            name,
            self._run,
            infer=self._specs,
            xla=xla and (lambda *args, **attrs: trees.leaves(xla(*args, **attrs))),
            batch=batch and (lambda _, batched, *args, **attrs: trees.leaves(route(batch)(batched, *args, **attrs))),
            multiple=True,
            raises=True,
            fresh=True,
        )

    def __call__(self, *args: Array, **attrs: Any) -> Any:
        if any(map(is_traced, trees.leaves(attrs))):
            raise TracerTypeError(
                f"the keywords of `{self.name}` are static, but one is traced.", "Pass it by position."
            )
        inputs = list(map(operand, args))
        if (context := innermost_trace()) and inputs and not any(map(is_traced, inputs)):
            inputs[0] = context.constant(detach(inputs[0]))  # so that every replay runs it
        results = exported(dispatch(self, inputs, attrs))
        assert self.structure is not None
        return self.structure.unflatten(results)

    def _run(self, *args: Array, **attrs: Any) -> tuple[Array, ...]:
        # Copies both ways: the function may overwrite its arguments, or return a buffer that it reuses.
        result = self._function(*(np.array(x) if isinstance(x, np.ndarray) else x for x in args), **attrs)
        leaves, self.structure = trees.flatten(np.asarray(result) if isinstance(result, list) else result)
        results = tuple(np.array(number(leaf, f"the result of `{self.name}`"))[()] for leaf in leaves)
        found = tuple(shaped(x).spec for x in results)
        expected = self._known(list(map(shaped, args)), attrs, found)
        if found != expected:
            raise TracerValueError(
                f"`{self.name}` returned {', '.join(map(str, found))}, but was known to return "
                f"{', '.join(map(str, expected))} for arguments of these shapes.",
                "The shapes and dtypes of an op's results must follow from those of its arguments.",
            )
        return results

    def _specs(self, *specs: Shaped, **attrs: Any) -> tuple[Spec, ...]:
        return self._known(specs, attrs, None)

    def _known(self, specs: Sequence[Shaped], attrs: Attrs, found: tuple[Spec, ...] | None) -> tuple[Spec, ...]:
        key = tuple(spec.spec for spec in specs), key_of(list(attrs.items()))
        if (known := self._seen.get(key)) is not None:
            return known
        if self._infer is not None:
            leaves, self.structure = trees.flatten(self._infer(*key[0], **attrs))
            found = tuple(Spec(leaf.shape, leaf.dtype) for leaf in leaves)
        elif found is None:
            found = self._probe(specs, attrs)
        if len(self._seen) >= 4 * config.cache_size:
            self._seen.clear()
        return self._seen.setdefault(key, found)

    def _probe(self, specs: Sequence[Shaped], attrs: Attrs) -> tuple[Spec, ...]:
        try:
            ones = [PYTHON_TYPES[s.dtype.kind](1) if s.weak else np.ones(s.shape, s.dtype)[()] for s in specs]
            with np.errstate(all="ignore"):
                return tuple(shaped(x).spec for x in self._run(*ones, **attrs))
        except Exception as error:
            raise TracerError(
                f"the shape of the result of `{self.name}` is needed without values, and trying it on ones failed.",
                "Give define_op an `infer` function, from the Specs of the arguments to the Spec of the result.",
            ) from error


def define_op(
    function: Any = None,
    kernel: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    infer: Callable[..., Any] | None = None,
    xla: Callable[..., Any] | None = None,
    batch: Callable[..., Any] | None = None,
) -> Any:
    """Make a NumPy-in, NumPy-out function into an op that works on every engine and under `vmap`.

    Use it as `define_op(f)`, `define_op("name", f)` or a decorator. Positional arguments are arrays,
    keywords are static, and the result is an array or a tuple of them. Give the op a derivative with
    `register_gradient`.

    Parameters
    ----------
    function : callable
        It always gets real arrays, and must give the same result for the same arguments.
    name : str, optional
    infer : callable, optional
        From the `Spec`s of the arguments to that of the result. Without it, where there are no
        values, `function` is tried on arrays of ones.
    xla : callable, optional
        The same function in `jax.numpy`. Without it, XLA calls back to the host.
    batch : callable, optional
        `(batched, *args)`: the result with a leading batch axis, given which args have one.
        Without it, `vmap` loops.
    """
    if isinstance(function, str):
        name, function = function, kernel
    if function is None:
        return functools.partial(define_op, name=name, infer=infer, xla=xla, batch=batch)
    if not callable(function):
        raise TracerTypeError(f"define_op takes a function, not {type(function).__name__}.")
    return UserOp(name or name_of(function), function, infer, xla, batch)


def conjugated(value: Array) -> Array:
    """Between users' convention for complex cotangents and that of the built-in rules."""
    return np.conjugate(value) if value is not None and shaped(value).dtype.kind == "c" else value


def fitted(cotangent: Any, primal: Shaped, what: str) -> Array:
    """A cotangent that a user's rule returned, checked."""
    if cotangent is None:
        return None
    value = number(operand(cotangent), what)
    if shaped(value).shape != primal.shape:
        raise TracerValueError(f"{what} has shape {shaped(value).shape}, but should have shape {primal.shape}.")
    return conjugated(np.asarray(value)[()] if not hasattr(value, "shape") else value)


def lent(values: Sequence[Array]) -> list[Array]:
    """Values as users' rules get them: free to be written to, and real arrays where they are not traced."""
    return [np.array(x) if isinstance(x, np.ndarray) else x for x in map(detach, values)]


@dataclasses.dataclass(unsafe_hash=True)
class _UserGradient(Gradient):
    op: Op
    rule: Callable[..., Any]

    def __post_init__(self) -> None:
        super().__init__(joint=lambda g, out, *inputs: None)

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        if not self.op.multiple:
            g, slot, out = (g,), (slot,), (out,)
        full = lent([zeros_for(s) if c is None else conjugated(dense(c, s)) for c, s in zip(g, slot, strict=True)])
        structure = getattr(self.op, "structure", None)
        pack = structure.unflatten if structure else tuple if self.op.multiple else lambda parts: parts[0]
        results = route(self.rule)(pack(full), pack(lent(out)), *lent(inputs), **attrs)
        results = results if isinstance(results, tuple | list) else (results,)
        who = f"the gradient rule `{name_of(self.rule)}` of `{self.op.name}`"
        if len(results) != len(inputs):
            raise TracerValueError(
                f"{who} returned {len(results)} cotangents, but the op has {len(inputs)} inputs.",
                "Return a tuple with one for each input, and None for an input that has none.",
            )
        pulled = []
        for i, parent in parents:
            broadcasts = self.op.batch is batch_elementwise and np.shape(results[i]) == slot[0].shape
            pulled.append(
                fitted(
                    reduce_to(results[i], parent.shape) if broadcasts else results[i], parent, f"cotangent {i} of {who}"
                )
            )
        return pulled


def register_gradient(
    op: Any, rule: Callable[..., Any] | None = None, *, replace: bool = False, scoped: bool = False
) -> Any:
    """Give an op its derivative, or replace the one that it has. Without `rule`, a decorator.

    Parameters
    ----------
    op
        What `define_op` returned, the name of a built-in op, or the NumPy function of that name.
    rule : callable
        `(g, out, *inputs, **attrs)`, which returns one cotangent for each input, or `None` for zero.
        Written in NumPy calls, it serves forward mode and higher orders too.
    replace : bool
        Allow the op to have a gradient already. Every cached trace is made again.
    scoped : bool
        Change nothing yet, and return a context manager within which `rule` applies, in this thread or task.
    """
    target = _op_for(op)
    if rule is None:
        return functools.partial(register_gradient, target, replace=replace, scoped=scoped)
    if not callable(rule):
        raise TracerTypeError(f"a gradient rule must be a function, not {type(rule).__name__}.")
    gradient = _UserGradient(target, rule)
    if scoped:
        return _within_block(gradient)
    if replace and target in GRADIENTS:
        del GRADIENTS[target]
        config.invalidate()
    define(target, gradient)
    return rule


def _op_for(target: Any) -> Op:
    if isinstance(target, Op):
        return target
    if isinstance(target, str):
        return op_named(target)
    from_library = isinstance(target, np.ufunc) or getattr(target, "__module__", "").startswith("numpy")
    if not from_library or name_of(target) not in OPS:
        raise TracerTypeError(
            f"`{name_of(target)}` is not an op of its own, so it has no gradient to register.",
            "Wrap it with tracer.custom_vjp, or make it an op with tracer.define_op.",
        )
    return OPS[name_of(target)]


@contextlib.contextmanager
def _within_block(gradient: _UserGradient) -> Iterator[None]:
    scope = replacements.set((*replacements.get(), (gradient.op, gradient)))
    # A graph that is being traced may be differentiated after this block has ended.
    recording = stand_ins.set(stand_ins.get() | {gradient.op: _twin(gradient)}) if innermost_trace() else None
    try:
        yield
    finally:
        replacements.reset(scope)
        if recording is not None:
            stand_ins.reset(recording)


@functools.cache
def _twin(gradient: _UserGradient) -> Op:
    """A copy of an op that has this gradient for good."""
    twin = copy.copy(gradient.op)
    define(twin, gradient)
    return twin
