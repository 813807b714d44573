"""`register_gradient`, and how values pass to and from the rules that users write."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

import tracer.grads.rules.control  # noqa: F401
from tracer.context import Attrs
from tracer.errors import TracerTypeError, TracerValueError
from tracer.functions.boundary import name_of
from tracer.functions.calling.callbacks import route_body
from tracer.functions.user_ops import UserOp
from tracer.grads.cotangents import conjugated
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import GRADIENTS, define
from tracer.op import OPS, Op, op_named
from tracer.ops.primitives.casts import number, operand
from tracer.ops.primitives.control.branching import cond_op
from tracer.ops.primitives.control.loops import loop_op
from tracer.ops.primitives.control.rewinding import rewind_op
from tracer.ops.primitives.families import batch_elementwise
from tracer.ops.primitives.reductions import reduce_to
from tracer.ops.primitives.shapes import zeros_for
from tracer.ops.primitives.subgraphs import call_op, replacements
from tracer.settings import config
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import detach
from tracer.tracing import innermost_trace, stand_ins

Replacements = tuple[tuple[Op, Gradient], ...]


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
    return [np.array(x) if type(x) is np.ndarray else x for x in map(detach, values)]


@dataclasses.dataclass(unsafe_hash=True)
class _UserGradient(Gradient):
    is_built_in = False

    op: Op
    rule: Callable[..., Any]

    def __post_init__(self) -> None:
        super().__init__(joint=lambda g, out, *inputs: None)

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        if not self.op.multiple:
            g, slot, out = (g,), (slot,), (out,)
        full = lent([zeros_for(s) if c is None else conjugated(dense(c, s)) for c, s in zip(g, slot, strict=True)])
        pack: Any = self.op.packed if isinstance(self.op, UserOp) else tuple if self.op.multiple else itemgetter(0)
        results = route_body(self.rule)(pack(full), pack(lent(out)), *lent(inputs), **attrs)
        results = results if isinstance(results, tuple | list) else (results,)
        who = f"the gradient rule `{name_of(self.rule)}` of `{self.op.name}`"
        if len(results) != len(inputs):
            raise TracerValueError(
                f"{who} returned {len(results)} cotangents, but the op has {len(inputs)} inputs.",
                "Return a tuple with one for each input, and None for an input that has none.",
            )
        pulled = []
        for i, parent in parents:
            broadcasts = (
                self.op.batch is batch_elementwise and results[i] is not None and np.shape(results[i]) == slot[0].shape
            )
            cotangent = reduce_to(results[i], parent.shape) if broadcasts else results[i]
            pulled.append(fitted(cotangent, parent, f"cotangent {i} of {who}"))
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


@dataclasses.dataclass(unsafe_hash=True)
class _InBlock(Gradient):
    """The gradient of an op with subgraphs, which differentiates them under the replacements
    of the block where it ran, even if that block has ended."""

    op: Op
    replaced: Replacements

    def __post_init__(self) -> None:
        self.own = GRADIENTS[self.op]
        super().__init__(joint=self.own.joint)
        self.fragile, self.run, self.reaches = self.own.fragile, self.own.run, self.own.reaches
        self.accumulates = self.own.accumulates

    def pull(self, *args: Any) -> list[Any]:
        with _replacing(self.replaced):
            return self.own.pull(*args)

    def push(self, *args: Any) -> Any:
        with _replacing(self.replaced):
            return self.own.push(*args)


@contextlib.contextmanager
def _within_block(gradient: _UserGradient) -> Iterator[None]:
    with _replacing((*replacements.get(), (gradient.op, gradient))):
        yield


@contextlib.contextmanager
def _replacing(replaced: Replacements) -> Iterator[None]:
    replaced = tuple(pair for pair in replaced if type(pair[1]) is _UserGradient)
    nesting = tuple((op, _InBlock(op, replaced)) for op in (call_op, cond_op, loop_op, rewind_op))
    scope = replacements.set(replaced + nesting)
    # A graph that is being traced may be differentiated after this block has ended.
    twins = {op: _twin(op, gradient) for op, gradient in replaced + nesting} if innermost_trace() else {}
    recording = stand_ins.set(stand_ins.get() | twins)
    try:
        yield
    finally:
        stand_ins.reset(recording)
        replacements.reset(scope)


@functools.cache
def _twin(op: Op, gradient: Gradient) -> Op:
    """A copy of an op that has this gradient for good."""
    twin = copy.copy(op)
    define(twin, gradient)
    return twin
