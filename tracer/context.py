"""One dispatch, through stacked contexts.

A context is one way to treat an op: record it, put it on a tape, push a tangent, batch it.
Each tensor belongs to one context and wraps a value of the contexts below. An op goes to the
innermost context among its inputs, which unwraps its own tensors and dispatches again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, Self

from numpy import ndarray

from tracer.errors import TracerError, user_source, witnesses
from tracer.spec import Array, Shaped
from tracer.values.strictness import is_strict, leniently

if TYPE_CHECKING:
    from tracer.op import Op

Attrs = dict[str, Any]

next_level = itertools.count(1).__next__

active: ContextVar[tuple[Context, ...]] = ContextVar("active", default=())
"""The contexts that this thread or task has entered, outermost first."""

floor: ContextVar[Context | None] = ContextVar("floor", default=None)
"""While a control-flow body is traced, its context: it also takes ops on outer tensors alone,
which would otherwise run whether or not their branch is taken."""


class Alias(Protocol):
    """What ties a view to the tensor whose memory it shares. `handles/views.py` makes them."""

    root: Handle
    parent: Alias | None
    step: Any

    def refresh(self, tensor: Handle) -> None:
        """Bring `tensor` up to date with the writes to its root."""


class Handle:
    """The state of a tensor: a mutable handle on an immutable value of one context."""

    __slots__ = ("__weakref__", "_context", "_data", "_spec", "_view")

    def __init__(self, context: Context, data: Array, spec: Shaped) -> None:
        self._context = context
        self._data = data
        self._spec: Any = spec  # each context has its own subclass of `Shaped`
        self._view: Alias | None = None


class Context:
    """Base of the contexts. A later one has a higher level, and so sees an op first."""

    differentiates = False
    """Whether its tensors carry a derivative."""
    keeps_values = False
    """Whether its tensors stand for plain values once it has closed."""

    def __init__(self) -> None:
        self.level: float = next_level()
        self.closed = False
        self.refusals: list[TracerError] = []

    def __enter__(self) -> Self:
        self._set_active((*active.get(), self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._set_active(tuple([context for context in active.get() if context is not self]))
        self.close()
        # The user's code may have swallowed a refusal, and NumPy or a compiled solver turns it into another error.
        if self.refusals and (error is None or isinstance(error, Exception)):
            refusal = next((refusal for refusal in self.refusals if refusal.stands), error)
            self.refusals.clear()
            if refusal is not error:
                raise refusal from None  # type: ignore[misc]

    @staticmethod
    def _set_active(contexts: tuple[Context, ...]) -> None:
        active.set(contexts)
        witnesses.set(tuple([context.refusals for context in contexts]))

    def close(self) -> None:
        # At the top level, its tensors are unwrapped before any open context meets them.
        self.closed, self.level = True, math.inf
        self.refusals = self.refusals.copy()  # later ones are not its concern

    def owns(self, value: object) -> bool:
        return isinstance(value, Handle) and value._context is self

    def process(self, op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
        """Treat one op, at least one of whose args is a tensor of this context."""
        raise NotImplementedError

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        """Hand Python the value beneath a tensor, or refuse.

        `escape` names where the value is going. It is `None` for a decision (`if`, `int()`),
        through which no derivative could flow.
        """
        raise NotImplementedError

    def release(self, tensor: Handle) -> Array:
        """What a tensor stands for after this context has closed."""
        return tensor._data

    def example(self, tensor: Handle) -> Array:
        """The value of a tensor that had none when it was made, if it has been computed since."""
        return None

    def before_write(self, tensor: Handle) -> None:
        """Raise if `tensor` must not be written to."""

    def on_print(self) -> None:
        """Learn that one of this context's tensors was turned into text."""

    def on_layout_use(self, has_example: bool = True) -> None:
        """Learn that the result depends on how a tensor lies in memory."""


def dispatch(op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
    """Apply `op` in the innermost context among `args`, or with NumPy if there is none."""
    if is_strict():
        return leniently(dispatch, op, args, attrs)
    top = None
    for arg in args:
        if type(arg) is not ndarray and isinstance(arg, Handle):  # `isinstance` is slow to say no
            if arg._view is not None:
                arg._view.refresh(arg)
            if top is None or arg._context.level > top.level:
                top = arg._context
    if top is None:
        return op.kernel(*args, **attrs)
    if top.closed:
        return dispatch(op, [top.release(arg) if top.owns(arg) else arg for arg in args], attrs)
    body = floor.get()
    if body is not None and 0 < top.level < body.level and not all(map(_is_python_int, args)):
        top = body
    return top.process(op, args, attrs)


def _is_python_int(value: object) -> bool:
    """Arithmetic on those with a value stays outside a body, where it can still size a range or an array."""
    if isinstance(value, Handle):
        return bool(value._spec.weak and value._spec.dtype.kind in "bi" and value._data is not None)
    return type(value) is int


def outlived(what: str) -> TracerError:
    return TracerError(
        f"a value from inside {what} is used after it ended, and has no value out here.",
        "Return it from the function instead of storing it elsewhere.",
        user_source(),
    )
